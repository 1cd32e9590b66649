"""Follows an input's rows through a program, to learn whether padding them would be harmless."""

import math
from itertools import product
from typing import NamedTuple

from ipuc.dtypes import Shape
from ipuc.ir.declarations import Stream
from ipuc.ir.graph import Node, Region, Value
from ipuc.loops.target import ANY_TARGET
from ipuc.ops import control, indexing, state, views
from ipuc.ops.arithmetic import nop
from ipuc.ops.collectives import exchange
from ipuc.ops.definition import is_elementwise
from ipuc.ops.host import print_tensor
from ipuc.ops.lowering import Contraction, Reduction
from ipuc.ops.remote import remote_put, remote_take
from ipuc.schedule.elements import lowering_of
from ipuc.schedule.probe import probe, shape_of


class Spoils(NamedTuple):
    """What padding would reach and spoil, if anything."""

    by_rows: str | None = None
    """Where padded rows share a transfer with real ones."""
    by_transfers: str | None = None
    """Where whole transfers are padding."""

    def __or__(self, other: Spoils) -> Spoils:
        return Spoils(self.by_rows or other.by_rows, self.by_transfers or other.by_transfers)


class _Rows(NamedTuple):
    """How a value depends on the input."""

    load: int
    """Which of the program's loads gave its transfer."""
    stride: int
    """Until rows are mixed, element `i` depends on row `i // stride % count` alone."""
    spoils: Spoils = Spoils()

    def mixed(self, node: Node, what: str = "a result that mixes or picks rows") -> _Rows:
        return self._replace(spoils=self.spoils | Spoils(f"{what}, at {node.span}"))

    def mixed_across_transfers(self, node: Node) -> _Rows:
        what = f"a result that combines transfers, at {node.span}"
        return self._replace(spoils=self.spoils | Spoils(what, what))


def spoiled_by_padding(entry: Region, stream: Stream) -> Spoils:
    """Padding is harmless only where each output keeps the input's rows, apart and in order."""
    if not stream.type.size:
        return Spoils()
    tracker = _Tracker(stream)
    tracker.visit(entry)
    return tracker.spoils


class _Tracker:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._count = stream.type.shape[0] if stream.type.rank else 1
        self._rows: dict[Value, _Rows] = {}
        self._loads: dict[Node, int] = {}
        self._loads_before: dict[Node, int] = {}
        self._stores: set[Node] = set()
        self._last_stored: dict[Stream, int] = {}
        self._changes = 0
        self.spoils = Spoils()

    def visit(self, region: Region, deciders: tuple[Value, ...] = ()) -> None:
        """`deciders` are the conditions on which the region runs."""
        for node in region.nodes:
            found = [self._rows[v] for v in (*node.inputs, *deciders) if v in self._rows]
            if node.regions:
                self._block(node, deciders)
            elif node.op is state.host_load and node.attributes["stream"] is self._stream:
                load = self._loads.setdefault(node, len(self._loads))
                stride = self._stream.type.size // self._count
                self._join(node.outputs[0], _Rows(load, stride), node)
            elif found and node.op is state.write:
                variable = f"the variable `{node.attributes['variable'].name}`"
                self.spoils = Spoils(variable, variable)
            elif found and node.op is remote_put:
                buffer = f"the remote buffer `{node.attributes['buffer'].name}`"
                self.spoils = Spoils(buffer, buffer)
            elif found and node.op is state.host_store:
                for rows in found:
                    self.spoils |= self._stored(node, rows).spoils
            elif found:
                for (position, value), output in product(enumerate(node.inputs), node.outputs):
                    if value in self._rows:
                        self._join(output, self._through(node, position, output), node)

    def _stored(self, node: Node, rows: _Rows) -> _Rows:
        """The host takes padding off the end of an output, so that is where it must be."""
        stream = node.attributes["stream"]
        if node not in self._stores:  # A loop's body is visited several times.
            if rows.load < self._last_stored.get(stream, 0):
                rows = rows.mixed_across_transfers(node)
            self._stores.add(node)
            self._last_stored[stream] = rows.load
        is_outermost = rows.stride * self._count == stream.type.size
        if self._count == 1 or (is_outermost and stream.type.shape[0] % self._count == 0):
            return rows
        return rows.mixed(node, f"the output `{stream.name}`, whose first axis is not the rows")

    def _block(self, node: Node, deciders: tuple[Value, ...]) -> None:
        conditions = node.inputs[:1] if node.op is control.if_ else ()
        if node.op is control.while_:
            conditions = node.regions[0].parameters[:1]
        self._loads_before.setdefault(node, len(self._loads))
        changes = None
        while changes != self._changes:
            changes = self._changes
            for region in node.regions:
                parameters = control.carried(region.parameters, node)
                self._carry(control.carried(node.inputs, node), parameters, node)
                self.visit(region, (*deciders, *conditions))
                if node.op is control.if_:
                    self._carry(region.results, node.outputs, node)
                else:
                    self._carry(region.results, parameters, node)
                    self._carry(parameters, node.outputs, node)
        for condition in conditions:
            self._carry((condition,) * len(node.outputs), node.outputs, node)

    def _carry(self, sources: tuple[Value, ...], targets: tuple[Value, ...], block: Node) -> None:
        for source, target in zip(sources, targets, strict=True):
            if rows := self._rows.get(source):
                # A load inside a loop stands for another transfer on each trip.
                if block.op is not control.if_ and rows.load >= self._loads_before[block]:
                    rows = rows.mixed_across_transfers(block)
                self._join(target, rows, block)

    def _join(self, value: Value, rows: _Rows, node: Node) -> None:
        old = self._rows.get(value, rows)
        new = old._replace(spoils=old.spoils | rows.spoils)
        if old.load != rows.load:
            new = new.mixed_across_transfers(node)
        if old.stride != rows.stride:
            new = new.mixed(node)
        self._changes += self._rows.get(value) != new
        self._rows[value] = new

    def _through(self, node: Node, position: int, output: Value) -> _Rows:
        rows, shape = self._rows[node.inputs[position]], node.inputs[position].type.shape
        after = output.type.shape
        if node.op is exchange:
            what = f"a result that combines replicas, at {node.span}"
            return rows._replace(spoils=rows.spoils | Spoils(what, what))
        keeps_order = node.op in (views.reshape, print_tensor) or (
            is_elementwise(node) and shape == after
        )
        if rows.spoils.by_rows or self._count == 1 or keeps_order:
            return rows
        summed, places = _axes(node, position, after)
        period = rows.stride * self._count
        for axis, stride in enumerate(_strides(shape)):
            if rows.stride % stride == 0 and stride * shape[axis] % period == 0:
                if axis in places and axis not in summed:
                    return rows._replace(
                        stride=rows.stride // stride * _strides(after)[places[axis]]
                    )
                summed &= {axis}
        return rows.mixed(node, "a sum or mean over the rows") if summed else rows.mixed(node)


def _strides(shape: Shape) -> list[int]:
    return [max(1, math.prod(shape[axis + 1 :])) for axis in range(len(shape))]


def _axes(node: Node, position: int, after: Shape) -> tuple[set[int], dict[int, int]]:
    """The axes of an operand that a node sums over, and where its whole axes are in the output."""
    rank, lowering = node.inputs[position].type.rank, lowering_of(node)
    growth, axes, cut = len(after) - rank, range(rank), node.attributes.get("axis")
    if isinstance(lowering, Reduction):
        kept = [axis for axis in axes if axis not in lowering.axes]
        return set(lowering.axes), {axis: n if growth else axis for n, axis in enumerate(kept)}
    if isinstance(lowering, Contraction):
        return {rank - 1 - position}, {axis: axis for axis in axes}
    if node.op is remote_take:
        return set(), {axis: axis for axis in axes}
    if node.op is views.transpose:
        return set(), {axis: place for place, axis in enumerate(node.attributes["axes"])}
    if node.op in (views.broadcast_to, nop) or is_elementwise(node):
        return set(), {axis: axis + growth for axis in axes}
    if node.op not in (views.slice_, views.update_slice, indexing.take, indexing.put):
        return set(), {axis: axis for axis in _leading_axes(node, position, after)}
    assert isinstance(cut, int)
    if node.op is indexing.take and position == 1:
        return set(), {axis: cut + axis for axis in axes}
    if node.op is indexing.put and position == 1:
        return set(axes if node.attributes["add"] else ()), {}
    span = range(cut, cut + (node.inputs[1].type.rank if position == 2 else 1))
    summed = set(span if position == 2 and node.attributes["add"] else ())
    return summed, {a: a if a < cut else a + growth for a in axes if a not in span}


def _leading_axes(node: Node, position: int, after: Shape) -> range:
    """The first axes of an operand, along which the output reads only at its own position."""
    operand, lowering = node.inputs[position], lowering_of(node)
    if not lowering or 0 in (*operand.type.shape, *after, *shape_of(node, lowering)):
        return range(0)
    found, shape = probe(ANY_TARGET, {}, [node]), operand.type.shape
    reads = [read for read in found.reads() if read.value is operand]
    for count in range(len(shape), 0, -1):
        rows = shape[:count]
        is_shared = found.shape[:count] == after[:count] == rows
        if is_shared and all(math.prod(rows) in read.splits for read in reads):
            return range(count)
    return range(0)
