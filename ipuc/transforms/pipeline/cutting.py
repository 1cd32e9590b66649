"""Cuts a program that has no placement into stages of about equal time and memory."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from ipuc.errors import Error, Remark, counted
from ipuc.ir.declarations import Variable
from ipuc.ir.graph import Mark, Module, Node, Region, Value
from ipuc.ops import control, state
from ipuc.ops.linear import batch_matmul
from ipuc.ops.marks import MOST_IPUS
from ipuc.ops.placement import Place
from ipuc.ops.training import grad, train
from ipuc.ops.views import VIEWS
from ipuc.transforms.effects import parts_of
from ipuc.transforms.pipeline.layers import Opener, some_trips
from ipuc.transforms.pipeline.placement import ipus_used, without_placement
from ipuc.transforms.rewriter import Rewriter, tensors, values_of
from ipuc.transforms.variables import variables_under

_SHARE_OF_MEMORY = 1 / 3
_PRODUCTS_PER_ELEMENT = 8
"""How many multiply-adds of a product take as long as one element of another op."""
_FINENESS = 8
"""A call or a loop is opened if it is more than this part of a stage."""
_MOST_PIECES = 256
_WIDTH_PENALTY = 0.25
"""The part of a stage by which a cut may miss its place, to go where little data passes."""


def on_ipus(module: Module, count: int) -> Module:
    if not 1 <= count <= MOST_IPUS:
        raise Error(f"the number of IPUs must be from 1 to {MOST_IPUS}, not {count}")
    if count == 1:
        return without_placement(module)
    if (used := ipus_used(module)) > count:
        message = f"the program places its ops on {used} IPUs, so it cannot run on {count}"
        raise Error(message, hint="`--ipus 1` removes its placement")
    if used:
        kept = Remark(f"the program keeps its own placement, on {counted(used, 'IPU')}", None)
        return replace(module, remarks=(*module.remarks, kept)) if used < count else module
    cutter = _Cutter(count)
    cut = module.map_entries(cutter.cut)
    return replace(cut, remarks=(*module.remarks, *cutter.remarks))


class _Piece(NamedTuple):
    """A node, or some trips of a loop."""

    node: Node
    trips: range
    time: float
    memory: float


class _Cutter:
    def __init__(self, count: int) -> None:
        self._count, self._time = count, cache(self._estimate)
        self.remarks: list[Remark] = []

    def _estimate(self, node: Node) -> float:
        if node.op is batch_matmul:
            depth = node.inputs[0].type.shape[-1]
            return node.outputs[0].type.size * depth / _PRODUCTS_PER_ELEMENT
        if parts := parts_of(node):
            return sum(map(self._time, parts)) * (_trips_of(node) if node.regions else 1)
        is_view = node.op in VIEWS or not node.inputs
        return 0 if is_view else sum(value.type.size for value in node.outputs)

    def cut(self, region: Region, trips: int = 1) -> Region:
        """Stages overlap only within a loop over data, so that is what is cut, if there is one."""
        total = sum(map(self._time, region.nodes))
        least = total / (_FINENESS * self._count)
        region = Opener(lambda node: self._time(node) > least).region(region)
        loops = {node for node in region.nodes if node.regions and _goes_over_data(node)}
        if not loops or 2 * sum(map(self._time, loops)) < total:
            return self._cut_here(region, least, trips)
        nodes = (self._cut_inside(node) if node in loops else node for node in region.nodes)
        return replace(region, nodes=tuple(nodes))

    def _cut_inside(self, node: Node) -> Node:
        schedule = {"schedule": "grouped"} if node.op is control.repeat else {}
        regions = tuple(self.cut(region, _trips_of(node)) for region in node.regions)
        return replace(node, regions=regions, attributes={**schedule, **node.attributes})

    def _cut_here(self, region: Region, least: float, trips: int) -> Region:
        # What comes after a gradient follows that.
        nodes = list(itertools.takewhile(lambda node: node.op is not grad, region.nodes))
        pieces = list(self._pieces(nodes, least))
        if not any(piece.time for piece in pieces):
            return region
        starts = self._choose(pieces, _widths(pieces, region))
        placer = _Placer()
        for ipu, (start, stop) in enumerate(itertools.pairwise([*starts, len(pieces)])):
            placer.assign(pieces[start:stop], Place(ipu))
            self.remarks.append(_describe(ipu, pieces[start:stop], pieces))
        if len(starts) < self._count:
            message = f"this has work for only {counted(len(starts), 'IPU')} of the {self._count}"
            self.remarks.append(Remark(message, nodes[0].span))
        if len(starts) > 1 and trips < 2:
            message = (
                "the stages take turns: only micro-batches, or the trips of a `repeat`, overlap"
            )
            self.remarks.append(Remark(message, None))
        return placer.region(region)

    def _pieces(self, nodes: Sequence[Node], least: float) -> Iterator[_Piece]:
        seen: set[Variable] = set()
        for node in nodes:
            new = {*variables_under(Region((), (node,), ()), state.read, state.read_const)} - seen
            seen |= new
            time, memory = self._time(node), sum(variable.type.nbytes for variable in new)
            trips = node.attributes["count"] if node.op is control.repeat else 0
            if trips < 2 or time <= least:
                yield _Piece(node, range(0), time, memory)
                continue
            for start in range(0, trips, step := math.ceil(trips / _MOST_PIECES)):
                own = range(start, min(start + step, trips))
                yield _Piece(node, own, time * len(own) / trips, memory * len(own) / trips)

    def _choose(self, pieces: list[_Piece], widths: list[int]) -> list[int]:
        """The first piece of each stage."""
        time, memory = sum(each.time for each in pieces), sum(each.memory for each in pieces)
        part = _SHARE_OF_MEMORY if memory else 0
        shares = (p.time / time * (1 - part) + p.memory / (memory or 1) * part for p in pieces)
        before = [0, *itertools.accumulate(shares)]
        # A stage starts just after some work, with the variables that its first op reads.
        working = [number for number, piece in enumerate(pieces) if piece.time]
        options, starts = [number + 1 for number in working[:-1]], [0]
        for left in range(min(self._count, len(working)), 1, -1):
            done = before[starts[-1]]
            size, later = (1 - done) / left, [each for each in options if each > starts[-1]]
            later = later[: len(later) - left + 2]
            misses = {each: abs(before[each] - done - size) / size for each in later}
            near = [each for each in later if misses[each] <= min(misses.values()) + _WIDTH_PENALTY]
            widest = max(widths[each] for each in near) or 1
            starts.append(min(near, key=lambda n: misses[n] + _WIDTH_PENALTY * widths[n] / widest))
        return starts


def _trips_of(block: Node) -> int:
    return int(block.attributes.get("count", block.attributes.get("micro_batches", 1)))


def _goes_over_data(node: Node) -> bool:
    return any(each.op in (train, state.host_load) for each in Region((), (node,), ()).reach())


def _widths(pieces: list[_Piece], region: Region) -> list[int]:
    """How many bytes would cross a cut before each piece."""
    changes, made = [0] * (len(pieces) + 1), dict[Value, int]()
    last_uses = {value: n for n, piece in enumerate(pieces) for value in piece.node.uses()}
    for number, piece in enumerate(pieces):
        if piece.node.op not in (state.read, state.read_const):
            made.update(dict.fromkeys(piece.node.outputs, number))
    for value, number in made.items():
        changes[number + 1] += value.type.nbytes
        changes[last_uses.get(value, number) + 1] -= value.type.nbytes
    return list(itertools.accumulate(changes))


def _describe(ipu: int, own: Sequence[_Piece], pieces: Sequence[_Piece]) -> Remark:
    first = next(piece for piece in own if piece.time)
    name = next((value.name for value in first.node.outputs if value.name), None)
    what = f"trip {first.trips.start} of this loop" if first.trips else f"`{name or first.node.op}`"
    share = sum(piece.time for piece in own) / sum(piece.time for piece in pieces)
    memory = f"{round(sum(piece.memory for piece in own)):,} bytes of weights"
    return Remark(f"IPU {ipu} starts at {what}: {share:.0%} of the work, {memory}", first.node.span)


class _Placer(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._shares: dict[Node, list[tuple[Mark, range]]] = {}

    def assign(self, pieces: Sequence[_Piece], place: Place) -> None:
        mark = place.mark()
        for node, group in itertools.groupby(pieces, lambda piece: piece.node):
            trips = [piece.trips for piece in group]
            self._shares.setdefault(node, []).append((mark, range(trips[0].start, trips[-1].stop)))

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        shares, marks = self._shares.get(node, []), self.builder.marks
        if len(shares) < 2:
            self.builder.marks = (*(mark for mark, _ in shares), *marks)
            return super().node(node, inputs)
        carried = tensors(self.builder, inputs)
        for mark, trips in shares:
            self.builder.marks = (mark, *marks)
            carried = some_trips(self, node, trips, carried)
        return values_of(carried)
