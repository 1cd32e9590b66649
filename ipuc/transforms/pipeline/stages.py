"""Divides the body of a `pipeline` into stages, each of which needs only those before it."""

import bisect
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from ipuc.errors import Error
from ipuc.ir.graph import Node, Region, Value
from ipuc.ops.arithmetic import detach, identity
from ipuc.ops.definition import HostCall
from ipuc.ops.placement import Place, ipu_copy, place_of, unplaced
from ipuc.transforms.effects import parts_of
from ipuc.transforms.pipeline.placement import own_place
from ipuc.transforms.rewriter import Rewriter
from ipuc.transforms.trivial import trivial_nodes

_COPIES = (ipu_copy, detach, identity)
"""Once gradients are taken, these change nothing."""


class Stage(NamedTuple):
    place: Place
    nodes: list[Node]
    """In order. One that is trivial may be in several stages."""
    needs: list[Value]
    """What it takes from other stages, from the loop, and from outside."""


class Stages(NamedTuple):
    counter: Value
    firsts: dict[Value, Value]
    """For each value that the loop carries."""
    nexts: dict[Value, Value]
    """For each of those that changes. The stages read the first value of any other."""
    stages: list[Stage]
    homes: dict[Value, int]
    """The stage that makes each value, or that makes the next of one that is carried."""


def find_stages(original: Region, firsts: Sequence[Value]) -> Stages:
    numbers, places = _number(original.nodes)
    stripper = _Stripper(numbers)
    body = stripper.body(original, firsts)
    counter, *carried = body.parameters
    free = set(trivial_nodes(body, [counter], list(body.defined)))
    busy = sorted({n for node, n in stripper.numbers.items() if node not in free}) or [0]
    members: list[list[Node]] = [[] for _ in busy]
    for node in body.nodes:
        if node not in free or node.effectful or not set(body.results).isdisjoint(node.outputs):
            number = stripper.numbers[node]
            members[min(bisect.bisect_left(busy, number), len(busy) - 1)].append(node)
    homes = {v: n for n, nodes in enumerate(members) for node in nodes for v in node.outputs}
    nexts = dict(zip(carried, body.results, strict=True))
    used = {*body.results, *(value for node in body.nodes for value in node.uses())}
    for value, first in zip(carried, firsts, strict=True):
        if nexts[value] is first and value not in used:
            del nexts[value]
    homes |= {value: homes.get(result, len(busy) - 1) for value, result in nexts.items()}
    stages = []
    for number, nodes in enumerate(members):
        given = [result for value, result in nexts.items() if homes[value] == number]
        needed = [*(value for node in nodes for value in node.uses()), *given]
        chosen = {*nodes, *trivial_nodes(body, [counter], needed)}
        whole = Region((), tuple(node for node in body.nodes if node in chosen), tuple(given))
        stages.append(Stage(places[busy[number]], list(whole.nodes), list(whole.captures)))
    return Stages(counter, dict(zip(carried, firsts, strict=True)), nexts, stages, homes)


def resources(node: Node) -> Iterator[str]:
    """What a node's effects are on. Those on one resource must keep their order."""
    if isinstance(node.op, HostCall):
        yield "the host"
    elif declared := node.attributes.get("stream") or node.attributes.get("buffer"):
        yield f"the {declared.kind} `{declared.name}`"
    elif node.effectful:
        for part in parts_of(node):
            yield from resources(part)


def _number(nodes: Sequence[Node]) -> tuple[dict[Node, int], list[Place]]:
    """Each node's stage, and each stage's place. A place that comes round again is a new stage."""
    earlier = _predecessors(nodes)
    numbers: dict[Node, int] = {}
    places: list[Place] = []
    for place, group in itertools.groupby(nodes, own_place):
        run = list(group)
        if place is None:
            for node in run:
                if known := [numbers[each] for each in earlier[node] if each in numbers]:
                    numbers[node] = max(known)
            continue
        _check(place, run, earlier, places)
        least = max((numbers.get(each, 0) for node in run for each in earlier[node]), default=0)
        fitting = (n for n in range(least, len(places)) if _key(places[n]) == _key(place))
        numbers.update(dict.fromkeys(run, number := next(fitting, len(places))))
        places += [place] * (number == len(places))
    soonest: dict[Node, int] = {}
    for node in reversed(nodes):  # What follows from no stage goes to the first that needs it.
        number = numbers.setdefault(node, soonest.get(node, 0))
        soonest.update({each: min(number, soonest.get(each, number)) for each in earlier[node]})
    return numbers, places or [Place(0)]


def _key(place: Place) -> Place:
    return place._replace(stage=place.ipu) if place.stage is None else place


def _predecessors(nodes: Sequence[Node]) -> dict[Node, list[Node]]:
    latest: dict[Hashable, Node] = {}
    found = {}
    for node in nodes:
        touched = list(resources(node))
        found[node] = [latest[each] for each in (*node.uses(), *touched) if each in latest]
        latest.update(dict.fromkeys((*node.outputs, *touched), node))
    return found


def _check(
    place: Place, run: list[Node], earlier: dict[Node, list[Node]], places: list[Place]
) -> None:
    """Stages that a program numbers itself must be possible."""
    if place.stage is None or place.backward:
        return
    for other in places:
        if other.stage == place.stage and other.ipu != place.ipu:
            message = f"stage {place.stage} cannot be on both IPU {other.ipu} and IPU {place.ipu}"
            raise Error(message, run[0].span, hint="give each IPU stages of its own")
    for node in run:
        for source in earlier[node]:
            given = place_of(source.marks)
            if given and not given.backward and (stage := _key(given).stage or 0) > place.stage:
                message = f"stage {place.stage} cannot come after the later stage {stage}"
                hint = f"to come back to IPU {place.ipu}, say `stage={stage + 1}`"
                raise Error(message, node.span, hint=hint).note("it needs this", source.span)


class _Stripper(Rewriter):
    def __init__(self, numbers: dict[Node, int]) -> None:
        super().__init__()
        self._old = numbers
        self.numbers: dict[Node, int] = {}

    def body(self, original: Region, firsts: Sequence[Value]) -> Region:
        parameters = [value.fresh() for value in original.parameters]
        slots = zip(original.parameters[1:], original.results, firsts, parameters[1:], strict=True)
        same: dict[Value, Value] = {}
        for node in (node for node in original.nodes if node.op in _COPIES):
            same[node.outputs[0]] = same.get(node.inputs[0], node.inputs[0])
        given = [first if old is same.get(end, end) else new for old, end, first, new in slots]
        return self.builder.region(
            parameters, lambda: self.inline(original, [parameters[0], *given])
        )

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node not in self._old:
            return super().node(node, inputs)
        if node.op in _COPIES:
            return inputs
        self.builder.marks = unplaced(self.builder.marks)
        outputs = super().node(node, inputs)
        self.numbers[self.builder.nodes[-1]] = self._old[node]
        return outputs
