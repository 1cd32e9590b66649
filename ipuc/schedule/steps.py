"""A plan: the steps that an entry takes, in order. Each stage of scheduling fills in more."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import UnionType
from typing import NamedTuple

from ipuc.dtypes import Shape
from ipuc.ir.graph import Node, Value
from ipuc.loops.code import Code
from ipuc.loops.index import Index
from ipuc.ops.lowering import (
    Check,
    Contraction,
    Lowering,
    Procedure,
    Scatter,
    is_pointwise,
)
from ipuc.schedule.elements import lowering_of
from ipuc.schedule.registers import ceil_div


class Read(NamedTuple):
    """A nest's use of a value that is not computed in its place."""

    value: Value
    offset: Index
    in_step: bool
    """Each element of the nest reads only the element with its own offset."""
    splits: frozenset[int]
    """The numbers of rows that both can be cut into, so that each row reads only its own."""
    slab: int = 0
    """If it is in step with one of the equal parts of the value, as in a stash: their size."""


class Blocks(NamedTuple):
    """A matrix that lies in blocks of `width` columns, each in row-major order.

    The last block may have spare columns.
    """

    rows: int
    columns: int
    width: int
    pitch: int
    """The elements from the start of one block to the start of the next."""

    def bytes_for(self, row_major: int) -> int:
        itemsize = row_major // (self.rows * self.columns)
        return ceil_div(self.columns, self.width) * self.pitch * itemsize

    def place(self, offset: Index) -> Index:
        """Where the element at a row-major offset is."""
        row, column = divmod(offset, self.columns)
        block, within = divmod(column, self.width)
        return (block * self.pitch + row * self.width + within).rejoined()


class Rows(NamedTuple):
    """How a kernel's rows are cut into tasks."""

    total: int
    each: int
    period: int
    """No task crosses a multiple of this, where a product's next matrix starts."""

    @property
    def tasks(self) -> int:
        return self.total // self.period * ceil_div(self.period, self.each)


@dataclass(eq=False)
class Nest:
    """Nodes that one loop nest computes together. All but the first are pointwise."""

    nodes: list[Node]
    root: Lowering
    """The first node's lowering, of which only the kind and the types are to be used."""
    shape: Shape
    reads: list[Read]
    cycles: float
    """A rough guess at its time on one core."""
    is_foreign: bool = False
    """Whether a library computes it, which takes nothing else along."""
    weights: frozenset[Value] = frozenset()
    """For a product in a loop: all that its right operand is made of, if no trip changes that."""
    weights_stay: bool = False
    """Whether a core's cache holds those from trip to trip, beside all other right operands."""

    @property
    def outputs(self) -> list[Value]:
        return [output for node in self.nodes for output in node.outputs]

    @property
    def scatters(self) -> list[Node]:
        """Each changes its first operand in place."""
        return [node for node in self.nodes if isinstance(lowering_of(node), Scatter)]

    def updates_of(self, value: Value) -> list[Read]:
        """Where it writes an output, if that is a scatter's and so not simply in step."""
        makers = (node for node in self.nodes if value in node.outputs)
        tables = [node.inputs[0] for node in makers if isinstance(lowering_of(node), Scatter)]
        return [read for read in self.reads if read.value in tables]

    @property
    def takes_more(self) -> bool:
        return is_pointwise(self.root) or (
            isinstance(self.root, Contraction) and not self.is_foreign
        )


class Part(NamedTuple):
    """The same rows of some neighbouring matrices of a product."""

    first_matrix: Index
    matrices: int
    top: Index
    rows: int

    @classmethod
    def whole(cls, nest: Nest) -> Part:
        return cls(Index(), math.prod(nest.shape[:-2]), Index(), nest.shape[-2])

    @classmethod
    def of_rows(cls, code: Code, nest: Nest, rows: int, first: Index, taken: int) -> Part:
        """`taken` of `rows`, which are either some whole matrices or lie within one."""
        matrices, height = math.prod(nest.shape[:-2]), nest.shape[-2]
        if rows <= matrices:
            return cls(first * (matrices // rows), taken * (matrices // rows), Index(), height)
        matrix, top = divmod(first, height)
        if not code.target.gpu:  # There, its steps show what is aligned.
            top = Index.below(height - taken + 1, top.value(code))
        return cls(matrix, 1, top, taken)


@dataclass(eq=False)
class Kernel:
    """One function: nests that a worker runs one after the other, on a few rows at a time."""

    nests: list[Nest]
    splits: frozenset[int]
    """The numbers of rows that would do."""
    kept: list[Value] = field(default_factory=list)
    """The outputs that later steps read."""
    ipu: int | None = None
    rows: Rows | None = None
    """Its tasks, if all the kernels of its loop have the same ones."""

    @property
    def cycles(self) -> float:
        return sum(nest.cycles for nest in self.nests)

    @property
    def takes_more(self) -> bool:
        """Whether other nests can work on its rows."""
        root = self.nests[0].root
        return bool(self.splits) and (
            is_pointwise(root) or not isinstance(root, Scatter | Procedure)
        )

    @property
    def products(self) -> list[Nest]:
        return [nest for nest in self.nests if isinstance(nest.root, Contraction)]

    @property
    def is_tiled(self) -> bool:
        """Whether it is one contraction, whose tasks are then tiles and not rows."""
        return len(self.nests) == 1 and bool(self.products) and not self.rows

    @property
    def may_fault(self) -> bool:
        return any(isinstance(nest.root, Check) for nest in self.nests)

    @property
    def inputs(self) -> list[Read]:
        """The reads of what earlier steps made."""
        own = {output for nest in self.nests for output in nest.outputs}
        return [read for nest in self.nests for read in nest.reads if read.value not in own]

    def updates_of(self, value: Value) -> list[Read]:
        return [each for nest in self.nests for each in nest.updates_of(value)]


@dataclass(eq=False)
class Move:
    """Copies a value's bytes, unless the memory plan can give both one place. A `room` has none."""

    node: Node


@dataclass(eq=False)
class Claim:
    """Finds the place of a stream's next transfer: `value` lies there."""

    node: Node
    value: Value


@dataclass(eq=False)
class Visit:
    """The first worker has the host carry out a node."""

    node: Node


@dataclass(eq=False)
class Post:
    """Starts the part of an exchange that is with other processes."""

    node: Node


@dataclass(eq=False)
class Collect:
    """Replicas meet, and finish an exchange."""

    node: Node


@dataclass(eq=False)
class Concurrent:
    """The steps of several IPUs, which need nothing of each other. The workers divide up."""

    bodies: list[list[Step]]


@dataclass(eq=False)
class Nested:
    """A block, with the steps of each of its regions."""

    node: Node
    bodies: list[list[Step]]


class Barrier:
    """Every worker waits here for all the others."""


Step = Kernel | Move | Claim | Visit | Post | Collect | Nested | Concurrent | Barrier


def walk(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, Nested | Concurrent):
            for body in step.bodies:
                yield from walk(body)


def holds(step: Step, kinds: UnionType | type) -> bool:
    return any(isinstance(inner, kinds) for inner in walk([step]))


def cycles_of(steps: list[Step]) -> float:
    """A rough time on one core, with one trip for each `while`."""
    total = 0.0
    for step in steps:
        if isinstance(step, Kernel):
            total += step.cycles
        elif isinstance(step, Concurrent):
            total += sum(map(cycles_of, step.bodies))
        elif isinstance(step, Nested):
            total += max(map(cycles_of, step.bodies)) * step.node.attributes.get("count", 1)
    return total
