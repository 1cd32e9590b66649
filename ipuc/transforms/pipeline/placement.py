"""Gives every op an IPU, and adds the copies between them.

An op outside any `virtual_graph` goes where its largest operand is, or else to its first user. So
gradients and the optimiser's arithmetic follow their weights. Variables are read where they lie, as
are values from outside a block that uses several IPUs.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from ipuc.ir.graph import Module, Node, Region, Value
from ipuc.ops import control, state
from ipuc.ops.arithmetic import identity
from ipuc.ops.placement import Place, ipu_copy, place_of, unplaced
from ipuc.ops.tensor import Tensor
from ipuc.transforms.rewriter import Rewriter, ThroughCalls

_NOWHERE = (state.read, state.read_const, state.write)


def own_place(node: Node) -> Place | None:
    """The place that the program gives to a node. A copy is at its destination."""
    place = place_of(node.marks)
    if node.op is ipu_copy and (not place or place.ipu != node.attributes["destination"]):
        return Place(node.attributes["destination"])
    return place


def is_placed(region: Region) -> bool:
    return any(own_place(node) or "schedule" in node.attributes for node in region.reach())


def ipus_used(module: Module) -> int:
    places = (own_place(node) for entry in module.entries for node in entry.body.reach())
    return max((place.ipu + 1 for place in places if place), default=0)


def exposed(region: Region) -> Region:
    """The region, with the body of each graph that places ops in the place of its call."""
    return _Exposer().region(region)


class _Exposer(Rewriter):
    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.callee and is_placed(node.callee.body):
            return self.inline(node.callee.body, inputs)
        return super().node(node, inputs)


def without_placement(module: Module) -> Module:
    return module.map_entries(_Stripper().region)


class _Stripper(ThroughCalls):
    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        self.builder.marks = unplaced(self.builder.marks)
        if node.op is ipu_copy:
            return [identity(Tensor(self.builder, inputs[0])).value]
        if node.op is control.repeat:
            node = replace(node, attributes={"count": node.attributes["count"]})
        return super().node(node, inputs)


def place(entry: Region) -> Region:
    entry, chooser = exposed(entry), _Chooser()
    chooser.visit(entry, None)
    return _Copier(chooser).region(entry)


class _Chooser:
    def __init__(self) -> None:
        self.places: dict[Node, Place] = {}
        """A block that uses several IPUs has none."""
        self.homes: dict[Value, Place] = {}

    def visit(self, region: Region, around: Place | None) -> None:
        waiting = []
        for node in region.nodes:
            given = own_place(node) or around
            if any(map(is_placed, node.regions)):
                self._spread_block(node, given)
            elif node.op not in _NOWHERE:
                if place := given or self._follow(node):
                    self._settle(node, place)
                else:
                    waiting.append(node)
        first_users: dict[Value, Place] = {}
        undecided = set(waiting)
        for node in reversed(region.nodes):
            if node in undecided:
                users = (first_users[value] for value in node.outputs if value in first_users)
                self._settle(node, next(users, Place(0)))
            if node in self.places:
                first_users.update(dict.fromkeys(node.uses(), self.places[node]))

    def _spread_block(self, node: Node, around: Place | None) -> None:
        for region in node.regions:
            self.visit(region, around)
            for output, result in zip(node.outputs, region.results, strict=True):
                if result in self.homes:
                    self.homes.setdefault(output, self.homes[result])

    def _follow(self, node: Node) -> Place | None:
        known = [value for value in reversed(node.uses()) if value in self.homes]
        return self.homes[max(known, key=lambda value: value.type.nbytes)] if known else None

    def _settle(self, node: Node, place: Place) -> None:
        self.places[node] = place
        if node.uses() or node.effectful:  # A constant is as good on one IPU as on another.
            self.homes.update(dict.fromkeys(node.outputs, place))


class _Copier(Rewriter):
    def __init__(self, chosen: _Chooser) -> None:
        super().__init__()
        self._places, self._homes = chosen.places, chosen.homes
        self._mark = cache(Place.mark)
        self._local: frozenset[Value] = frozenset()
        self._copies: dict[tuple[Value, int], Value] = {}

    def region(self, region: Region) -> Region:
        outer, self._local = self._local, region.defined
        copied = super().region(region)
        self._local = outer
        return copied

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        others = unplaced(self.builder.marks)
        if not (place := self._places.get(node)):
            self.builder.marks = others
            return super().node(node, inputs)
        self.builder.marks = (self._mark(place), *others)
        far = [
            each for each in node.uses() if self._is_far(each, place) and node.op is not ipu_copy
        ]
        originals = {value: self[value] for value in far}
        self.values.update({value: self._copy(value, place.ipu) for value in originals})
        outputs = super().node(node, [self[value] for value in node.inputs])
        self.values.update(originals)
        return outputs

    def _is_far(self, value: Value, place: Place) -> bool:
        return value in self._local and self._homes.get(value, place).ipu != place.ipu

    def _copy(self, value: Value, ipu: int) -> Value:
        if (value, ipu) not in self._copies:
            self._copies[value, ipu] = ipu_copy(Tensor(self.builder, self[value]), ipu).value
            self._copies[value, ipu].name = value.name
        return self._copies[value, ipu]
