"""The programs in docs/language.md are valid."""

import re
from pathlib import Path

import pytest

from ipuc.ir.verify import verify
from ipuc.text.loader import parse

MANUAL = Path(__file__).parents[2] / "docs" / "language.md"
PROGRAMS = re.findall(r"```ipuir\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("text", PROGRAMS, ids=range(len(PROGRAMS)))
def test_program(text):
    module = parse(text)
    verify(module)
    assert [entry.name for entry in module.entries] == ["main"]
