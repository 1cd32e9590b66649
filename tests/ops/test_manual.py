from pathlib import Path

from ipuc.ops import OPS
from ipuc.ops.manual import manual
from ipuc.ops.optimizers import OPTIMIZERS

PAGE = Path(__file__).parents[2] / "docs" / "ops.md"


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == manual(), (
        "run python -m ipuc.ops.manual > docs/ops.md"
    )


def test_every_op_has_one_entry():
    text = manual()
    assert [name for name in (*OPS, *OPTIMIZERS) if text.count(f"### `{name}(") != 1] == []
