"""What a primitive tells the back end: one of six kinds of computation.

None of them says anything of vectors or threads, and only a procedure has loops of its own.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from ipuc.dtypes import DType, Shape, TensorType
from ipuc.loops.code import Code
from ipuc.loops.index import Indices
from ipuc.loops.instructions import Expr
from ipuc.loops.memory import Memory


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
    together: tuple[int, ...] = ()
    """Short axes, other than the last, along which elements share most of their work.

    Its loops do those on one trip, so it is never computed in the place of a use.
    """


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
    """The first operand, with each update put in, or combined with what is there, in order."""

    updates: Source
    destination: Callable[[Indices], Indices]
    colliding: range
    """The axes of `updates` along which two of them may have one destination."""
    combine: Callable[[Expr, Expr], Expr] | None


def is_pointwise(lowering: Lowering | None) -> bool:
    """Whether each position can be done by itself, in any order, on the trip of another's loop."""
    return isinstance(lowering, Element) or (
        isinstance(lowering, Scatter) and not lowering.colliding
    )


class Check(NamedTuple):
    """Stops the run at the first position where `valid` is false, and reports `value` there."""

    valid: Source
    value: Source
    message: str


class Workshop(Protocol):
    """What a procedure works with."""

    @property
    def code(self) -> Code: ...

    def scratch(self, dtype: DType, count: int) -> Memory:
        """Memory of the worker's own, which holds anything at first."""

    def store(self, position: Indices, element: Expr, output: int = 0) -> None: ...


class Procedure(NamedTuple):
    """An algorithm, such as a sort, that runs by itself for each position of a shape.

    Together those runs store every element of every output. Nothing is fused into them but views.
    """

    shape: Shape
    run: Callable[[Workshop, Indices], None]
    cycles: float
    """Roughly how long one run takes."""
    across_lanes: bool = False
    """Whether its code also works for a vector of positions, as it does if it never branches."""


Lowering = Element | Reduction | Contraction | Scatter | Check | Procedure
