"""Finds where nodes read, by building their code once for a symbolic position."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ipuc.dtypes import DType, Shape
from ipuc.ir.graph import Node, Value
from ipuc.loops.code import Code
from ipuc.loops.index import Index, Indices, flatten, unflatten
from ipuc.loops.instructions import Expr
from ipuc.loops.memory import Memory
from ipuc.loops.target import Target
from ipuc.ops.lowering import Check, Contraction, Element, Lowering, Procedure, Reduction, Scatter
from ipuc.schedule.elements import Elements, lowering_of
from ipuc.schedule.steps import Read


def shape_of(node: Node, lowering: Lowering) -> Shape:
    """What the loops for a node go over, apart from the axes that it reduces."""
    match lowering:
        case Reduction(source, axes):
            return tuple(n for axis, n in enumerate(source.type.shape) if axis not in axes)
        case Scatter(updates=source) | Check(valid=source):
            return source.type.shape
        case Procedure(shape):
            return shape
    return node.outputs[0].type.shape


def reduced_shape(lowering: Lowering) -> Shape:
    match lowering:
        case Reduction(source, axes):
            return tuple(source.type.shape[axis] for axis in axes)
        case Contraction(left):
            return left.type.shape[-1:]
    return ()


def interleaved(reduction: Reduction, kept: Indices, reduced: Indices) -> Indices:
    """A position in a reduction's source."""
    parts = iter(kept), iter(reduced)
    return tuple(next(parts[axis in reduction.axes]) for axis in range(reduction.source.type.rank))


def prefixes(shape: Shape) -> frozenset[int]:
    """The numbers of rows that a shape can be cut into between two axes."""
    return frozenset(math.prod(shape[:axis]) for axis in range(len(shape) + 1))


class Probe(NamedTuple):
    shape: Shape
    position: Indices
    reduced: Indices
    accesses: list[tuple[Value, Index]]
    instructions: int
    stores: list[Index]
    """The offsets that a procedure writes at."""
    loads: Mapping[tuple[Value, Index], Expr]
    """The instruction of each access that reads."""

    def reads(self) -> list[Read]:
        own = flatten(self.position, self.shape)
        size = math.prod(self.shape)
        rows = {
            math.prod(self.shape[:axis]): flatten(self.position[:axis], self.shape[:axis])
            for axis in range(len(self.shape) + 1)
        }
        found = []
        for value, offset in self.accesses:
            splits = {count for count, row in rows.items() if _stays(value, offset, row, count)}
            in_step = offset == own and value.type.size == size
            slab = size if self._is_whole_slabs(offset - own, size) else 0
            found.append(Read(value, offset, in_step, frozenset(splits), slab))
        return found

    def _is_whole_slabs(self, shift: Index, size: int) -> bool:
        is_steady = all(shift.stride(term) == 0 for index in self.position for term in index.terms)
        return is_steady and not any(n % size for n in (shift.constant, *shift.terms.values()))

    def lookups(self) -> dict[Value, int]:
        """The tables whose rows loaded indices pick, and the nest's elements for each index."""
        found = {}
        for (value, offset), load in self.loads.items():
            if not value.type.dtype.is_integer:
                continue
            moving = [axis for axis, at in enumerate(self.position) if _stride(offset, at) != 0]
            for table, place in self.loads if moving else ():
                has_rows = any(_stride(place, at) == 1 for at in (*self.position, *self.reduced))
                if has_rows and place.follows_from(load):
                    found[table] = math.prod(self.shape[moving[-1] + 1 :])
        return found

    def strides(self, index: Index) -> list[int | None]:
        """How far each access moves along the axis that has this index."""
        (term,) = index.terms
        offsets = [*(offset for _, offset in self.accesses), *self.stores]
        return [offset.stride(term) for offset in offsets]

    def reduces_along_lanes(self) -> bool:
        """Whether the last reduced axis suits the loads at least as well as the last other."""

        def ease(position: Indices) -> tuple[float, int]:
            for index in [index for index in position if index.terms][-1:]:
                strides = self.strides(index)
                return strides.count(0) + strides.count(1), strides.count(1)
            return -math.inf, 0

        reduced = ease(self.reduced)
        return reduced[0] >= 0 and reduced >= ease(self.position)

    def merged(self, position: Indices) -> Shape:
        """The extents of these axes, with neighbours joined where every access allows it."""
        extents: list[int] = []
        before: list[int | None] = []
        for index in position:
            if index.terms:
                extent, strides = index.high + 1, self.strides(index)
                if extents and before == [s if s is None else s * extent for s in strides]:
                    extent *= extents.pop() if None not in strides else 1
                extents.append(extent)
                before = strides
        return tuple(extents)


def _stride(offset: Index, index: Index) -> int | None:
    return offset.stride(*index.terms) if index.terms else 0


def _stays(value: Value, offset: Index, row: Index, rows: int) -> bool:
    length, rest = divmod(value.type.size, rows)
    within = offset - row * length
    return rows == 1 or (not rest and within.low >= 0 and within.high < length)


class _Rehearsal(NamedTuple):
    """A workshop in which only the offsets of the stores are kept."""

    code: Code
    outputs: Sequence[Value]
    stores: list[Index]

    def scratch(self, dtype: DType, count: int) -> Memory:
        return Memory(self.code.parameter(), dtype)

    def store(self, position: Indices, element: Expr, output: int = 0) -> None:
        self.stores.append(flatten(position, self.outputs[output].type.shape))


def probe(target: Target, inlined: Mapping[Value, Node], nodes: Sequence[Node]) -> Probe:
    """Probe the nodes of one nest, whose shape must not be empty."""
    code = Code(target)
    accesses: dict[tuple[Value, Index], Expr] = {}
    stores: list[Index] = []

    def load(value: Value, offset: Index) -> Expr:
        if (value, offset) not in accesses or not accesses[value, offset].home.is_open:
            accesses[value, offset] = code.effect(
                "load", offset.value(code), dtype=value.type.dtype.wide, lanes=offset.width
            )
        return accesses[value, offset]

    def symbols(shape: Shape) -> Indices:
        return tuple(Index.below(max(extent, 1), code.parameter()) for extent in shape)

    elements = Elements(code, inlined, load)
    root = lowering_of(nodes[0], elements)
    assert root
    shape = shape_of(nodes[0], root)
    position, reduced, written = symbols(shape), symbols(reduced_shape(root)), []
    match root:
        case Reduction(source):
            source[interleaved(root, position, reduced)]
        case Contraction(left, right):
            left[(*position[:-1], *reduced)]
            right[(*position[:-2], *reduced, position[-1])]
        case Check(valid, value):
            valid[position], value[position]
        case Procedure(run=run):
            run(_Rehearsal(code, nodes[0].outputs, stores), position)
    for node in nodes[not isinstance(root, Element | Scatter) :]:
        offset = flatten(position, shape)
        if isinstance(scatter := lowering_of(node, elements), Scatter):
            own = position if node is nodes[0] else unflatten(offset, scatter.updates.type.shape)
            scatter.updates[own]
            table = node.inputs[0]
            written.append((table, flatten(scatter.destination(own), table.type.shape)))
        else:
            elements.compute(node, unflatten(offset, node.outputs[0].type.shape))
    is_work = [each.dtype.name != "i64" for each in code.body.walk()]
    return Probe(shape, position, reduced, [*accesses, *written], sum(is_work), stores, accesses)
