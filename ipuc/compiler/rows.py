"""Follows an input's rows through a program, to learn whether padding them would be harmless."""

import math
from typing import NamedTuple

from ipuc.dtypes import Shape
from ipuc.ir.declarations import Stream
from ipuc.ir.graph import Node, Region, Value
from ipuc.ops import control, indexing, state, views
from ipuc.ops.definition import Primitive
from ipuc.ops.lowering import Contraction, Reduction
from ipuc.schedule.elements import lowering_of


class _Rows(NamedTuple):
    """Where the rows are in a value that depends on them."""

    stride: int | None = None
    """The elements from one row to the next, or None if they can no longer be told apart."""
    summed_at: Node | None = None


def spoiled_by_padding(entry: Region, stream: Stream) -> str | None:
    """What padded rows of an input would reach and spoil, if anything."""
    if not stream.type.rank or not stream.type.size:
        return None
    tracker = _Tracker(stream)
    tracker.visit(entry)
    return tracker.spoiled


class _Tracker:
    def __init__(self, stream: Stream) -> None:
        self._stream, self._count = stream, stream.type.shape[0]
        self._rows: dict[Value, _Rows] = {}
        self._changes = 0
        self.spoiled: str | None = None

    def visit(self, region: Region, deciders: tuple[Value, ...] = ()) -> None:
        """`deciders` are the conditions on which the region runs."""
        for node in region.nodes:
            found = [self._rows[v] for v in (*node.inputs, *deciders) if v in self._rows]
            sums = [rows.summed_at for rows in found if rows.summed_at]
            if node.regions:
                self._block(node, deciders)
            elif node.op is state.host_load and node.attributes["stream"] is self._stream:
                self._join(node.outputs[0], _Rows(self._stream.type.size // self._count))
            elif found and node.op is state.write:
                self.spoiled = f"the variable `{node.attributes['variable'].name}`"
            elif sums and node.op is state.host_store:
                self.spoiled = self.spoiled or f"a sum or mean over the rows, at {sums[0].span}"
            elif found and node.outputs:
                for position, value in enumerate(node.inputs):
                    if value in self._rows:
                        self._join(node.outputs[0], self._through(node, position))

    def _block(self, node: Node, deciders: tuple[Value, ...]) -> None:
        conditions = node.inputs[:1] if node.op is control.if_ else ()
        if node.op is control.while_:
            conditions = node.regions[0].parameters[:1]
        changes = None
        while changes != self._changes:
            changes = self._changes
            for region in node.regions:
                parameters = control.carried(region.parameters, node)
                self._pass(control.carried(node.inputs, node), parameters)
                self.visit(region, (*deciders, *conditions))
                self._pass(region.results, parameters)
                self._pass(parameters, node.outputs)
        for condition in conditions:
            if (rows := self._rows.get(condition)) and rows.summed_at:
                for output in node.outputs:
                    self._join(output, rows)

    def _pass(self, sources: tuple[Value, ...], targets: tuple[Value, ...]) -> None:
        for source, target in zip(sources, targets, strict=True):
            if source in self._rows:
                self._join(target, self._rows[source])

    def _join(self, value: Value, rows: _Rows) -> None:
        old = self._rows.get(value, rows)
        new = _Rows(
            old.stride if old.stride == rows.stride else None, old.summed_at or rows.summed_at
        )
        self._changes += self._rows.get(value) != new
        self._rows[value] = new

    def _through(self, node: Node, position: int) -> _Rows:
        rows, shape = self._rows[node.inputs[position]], node.inputs[position].type.shape
        if rows.summed_at or node.op is views.reshape:
            return rows
        summed, places = _axes(node, position)
        for axis, stride in enumerate(_strides(shape)):
            if rows.stride and stride <= rows.stride <= stride * shape[axis] // self._count:
                if axis in summed:
                    return _Rows(None, node)
                if axis in places:
                    after = _strides(node.outputs[0].type.shape)[places[axis]]
                    return _Rows(rows.stride // stride * after)
                return _Rows()
        return _Rows(None, node if summed else None)


def _strides(shape: Shape) -> list[int]:
    return [max(1, math.prod(shape[axis + 1 :])) for axis in range(len(shape))]


def _axes(node: Node, position: int) -> tuple[set[int], dict[int, int]]:
    """The axes of an operand that a node sums over, and where its whole axes are in the output."""
    rank, lowering = node.inputs[position].type.rank, lowering_of(node)
    growth, axes, cut = node.outputs[0].type.rank - rank, range(rank), node.attributes.get("axis")
    if isinstance(lowering, Reduction):
        kept = [axis for axis in axes if axis not in lowering.axes]
        return set(lowering.axes), {axis: n if growth else axis for n, axis in enumerate(kept)}
    if isinstance(lowering, Contraction):
        return {rank - 1 - position}, {axis: axis for axis in axes}
    if node.op is views.transpose:
        return set(), {axis: place for place, axis in enumerate(node.attributes["axes"])}
    if node.op is views.broadcast_to or (isinstance(node.op, Primitive) and node.op.is_elementwise):
        return set(), {axis: axis + growth for axis in axes}
    assert isinstance(cut, int)
    if node.op is indexing.take and position == 1:
        return set(), {axis: cut + axis for axis in axes}
    if node.op is indexing.put and position == 1:
        return set(axes if node.attributes["add"] else ()), {}
    span = range(cut, cut + (node.inputs[1].type.rank if position == 2 else 1))
    summed = set(span if position == 2 and node.attributes["add"] else ())
    return summed, {a: a if a < cut else a + growth for a in axes if a not in span}
