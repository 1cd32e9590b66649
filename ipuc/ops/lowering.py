"""What a primitive tells the back end: one of five kinds of computation.

None of them says anything of loops, vectors or threads. Those are the scheduler's.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from ipuc.dtypes import TensorType
from ipuc.loops.code import Code
from ipuc.loops.index import Indices
from ipuc.loops.instructions import Expr


class Source(Protocol):
    """An operand, as a function from positions to elements: a load, or code fused in its place."""

    @property
    def type(self) -> TensorType: ...

    def __getitem__(self, position: Indices) -> Expr: ...


class Element(NamedTuple):
    """Each element of the output is a function of its position."""

    at: Callable[[Code, Indices], Expr]
    cost: int
    """Roughly how many instructions that takes. A view, which only maps positions, costs 0."""


class Reduction(NamedTuple):
    """Each element combines the source's along some axes, in any order."""

    source: Source
    axes: tuple[int, ...]
    combine: Callable[[Expr, Expr], Expr]
    neutral: float


class Contraction(NamedTuple):
    """The products of `[*batch, m, k]` and `[*batch, k, n]` matrices."""

    left: Source
    right: Source


class Scatter(NamedTuple):
    """The first operand, with each update put in, or added, in order."""

    updates: Source
    destination: Callable[[Indices], Indices]
    colliding: range
    """The axes of `updates` along which two of them may have one destination."""
    adds: bool


class Check(NamedTuple):
    """Stops the run at the first position where `valid` is false, and reports `value` there."""

    valid: Source
    value: Source
    message: str


Lowering = Element | Reduction | Contraction | Scatter | Check
