"""The programs in the manual are valid."""

import re
from pathlib import Path

import pytest

from ipuc.ir.verify import verify
from ipuc.text.loader import parse
from ipuc.transforms.autodiff import autodiff

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = "".join((DOCS / f"{page}.md").read_text("utf-8") for page in ("language", "training"))
PROGRAMS = re.findall(r"```ipuir\n(.*?)```", MANUAL, re.DOTALL)


@pytest.mark.parametrize("text", PROGRAMS, ids=range(len(PROGRAMS)))
def test_program(text):
    module = autodiff(parse(text))
    verify(module)
    assert [entry.name for entry in module.entries] == ["main"]
