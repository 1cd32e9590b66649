"""Virtual graphs. [parallel.md](parallel.md#virtual-graphs) shows them in use."""

from collections.abc import Sequence
from typing import NamedTuple

from ipuc.errors import Error
from ipuc.ir.graph import Mark, innermost
from ipuc.ops.arithmetic import nop
from ipuc.ops.definition import composite
from ipuc.ops.marks import MOST_IPUS, VIRTUAL_GRAPH
from ipuc.ops.tensor import Tensor


class Place(NamedTuple):
    """What a `virtual_graph` block says."""

    ipu: int
    stage: int | None = None
    backward: bool = False

    def mark(self) -> Mark:
        return Mark(VIRTUAL_GRAPH, self._asdict())


def place_of(marks: Sequence[Mark]) -> Place | None:
    mark = innermost(marks, VIRTUAL_GRAPH)
    return Place(**mark.attributes) if mark else None


def ipu_of(marks: Sequence[Mark]) -> int | None:
    mark = innermost(marks, VIRTUAL_GRAPH)
    return mark.attributes["ipu"] if mark else None


def unplaced(marks: Sequence[Mark]) -> tuple[Mark, ...]:
    return tuple(mark for mark in marks if mark.kind != VIRTUAL_GRAPH)


@composite("ipu_copy(f32[3, 7], 1)")
def ipu_copy(x: Tensor, destination: int) -> Tensor:
    """`x`, in the memory of another IPU. The compiler adds each copy that a program leaves out."""
    if not 0 <= destination < MOST_IPUS:
        raise Error(f"needs an IPU from 0 to {MOST_IPUS - 1}, not {destination}")
    return nop(x)


ipu_copy.gradient = lambda g, y, x, destination: g
