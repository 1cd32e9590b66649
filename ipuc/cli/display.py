"""Values as short text. Nothing here imports rich, which takes longer than a small program runs."""

from collections.abc import Sequence

import numpy as np

from ipuc.dtypes import Array, TensorType

_MOST_SHOWN = 12


def printable(name: str) -> str:
    """A user's name, with no character that a terminal would obey."""
    return name if name.isprintable() else repr(name)


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e3), ("µs", 1e6)):
        if seconds * scale >= 1:
            return f"{seconds * scale:.4g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths, strict=True)) for row in rows]
    return "\n".join(f"  {line}".rstrip() for line in lines)


def summary(array: Array) -> str:
    """All of a small array; the ends, the range and the mean of a large one."""
    if array.size == 0:
        return "[]"
    if array.size <= _MOST_SHOWN:
        return _spell(nested_lists(array))
    flat = array.reshape(-1)
    ends = f"[{_spell(nested_lists(flat[:2]))[1:-1]}, ..., {_spell(nested_lists(flat[-1, ...]))}]"
    with np.errstate(all="ignore"):
        least, greatest = (_spell(nested_lists(np.asarray(x))) for x in (flat.min(), flat.max()))
        return f"{ends}  min {least}, mean {flat.mean(dtype=np.float64):.6g}, max {greatest}"


def nested_lists(array: Array) -> object:
    """An array as Python's own lists and numbers."""
    dtype = TensorType.of(array).dtype
    return array.astype(dtype.wide.numpy, copy=False).tolist()


def _spell(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_spell, value))}]"
    return f"{value:.6g}" if isinstance(value, float) else str(value).lower()
