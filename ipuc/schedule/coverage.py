"""Finds tensors that are overwritten whole, part by part, so that their first value is not made."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ipuc.ir.graph import Node, Region, Value
from ipuc.ops import control, views
from ipuc.ops.arithmetic import sub
from ipuc.ops.creation import full
from ipuc.ops.indexing import put
from ipuc.ops.tensor import Tensor
from ipuc.transforms.rewriter import Rewriter


def without_sums_to_zero(entry: Region) -> Region:
    """A part that is added to zeros is just put there: the gradient of a `split`, or of a layer."""
    zeros = {node: zero for node, zero in _first_writes(entry) if node.attributes["add"]}
    return _Putter(zeros).region(entry) if zeros else entry


def _first_writes(entry: Region) -> Iterator[tuple[Node, float]]:
    """Each scatter whose destinations all hold a zero, with that zero."""
    uses, fills = _uses_in(entry), fills_in(entry)
    zeros = {value: number for value, number in fills.items() if number == 0}
    written: dict[Value, tuple[int, list[range]]] = {}
    """For what started as zeros, an axis and the parts along it that are no longer so."""
    for node in entry.walk():
        if node.op is control.repeat:
            for slot, each in _entries_put(node, uses, fills).items():
                if fills.get(node.inputs[slot]) == 0:
                    yield each, zeros[node.inputs[slot]]
        elif node.op is views.update_slice and (whole := node.inputs[0]) in zeros:
            axis, part = node.attributes["axis"], _part(node)
            before, parts = written.get(whole, (axis, []))
            are_apart = all(each.stop <= part.start or part.stop <= each.start for each in parts)
            if before == axis and part.step > 0 and are_apart:
                (result,) = node.outputs
                zeros[result], written[result] = zeros[whole], (axis, [*parts, part])
                yield node, zeros[whole]


class _Putter(Rewriter):
    def __init__(self, zeros: Mapping[Node, float]) -> None:
        super().__init__()
        self._zeros = zeros

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node not in self._zeros:
            return super().node(node, inputs)
        if inputs[-1].type.dtype.is_float:  # The sum of 0 and -0 is 0.
            inputs[-1] = (Tensor(self.builder, inputs[-1]) + self._zeros[node]).value
        return self.builder.add(node.op, inputs, {**node.attributes, "add": False})


def _part(node: Node) -> range:
    start, stop, step, axis, _ = list(node.attributes.values())[2:]
    return range(node.inputs[0].type.shape[axis])[start:stop:step]


def overwritten_whole(entry: Region) -> set[tuple[Node, int]]:
    """Each such input of a node, by its position: what a `concat` or a loop's stash starts from."""
    uses, fills = _uses_in(entry), fills_in(entry)
    found: set[tuple[Node, int]] = set()
    chains: dict[Value, tuple[Node, tuple[range, ...]]] = {}
    """For what slices have been put in, the first such node, and all the slices."""
    for node in entry.walk():
        if node.op is control.repeat:
            entries = _entries_put(node, uses, fills).items()
            found.update((node, slot) for slot, each in entries if not each.attributes["add"])
        elif node.op is views.update_slice:
            whole, axis, part = node.inputs[0], node.attributes["axis"], _part(node)
            first, done = chains[whole] if whole in chains and uses[whole] == 1 else (node, ())
            if not node.attributes["add"] and part.step == 1 and axis == first.attributes["axis"]:
                chains[node.outputs[0]] = first, (parts := (*done, part))
                if _cover(parts, whole.type.shape[axis]):
                    found.add((first, 0))
    return found


def _uses_in(entry: Region) -> Counter[Value]:
    nodes = list(entry.walk())
    uses = Counter(value for node in nodes for value in node.inputs)
    uses.update(value for node in nodes for region in node.regions for value in region.results)
    return uses


def fills_in(entry: Region) -> dict[Value, float]:
    """The number in each tensor that holds only one."""
    return {node.outputs[0]: node.attributes["value"] for node in entry.walk() if node.op is full}


def each_trip_once(loop: Node, fills: Mapping[Value, float]) -> set[Value]:
    """A loop's counter, and what counts down through the same numbers."""
    (body,), last = loop.regions, loop.attributes["count"] - 1
    counter = body.parameters[0]
    downs = (
        n
        for n in body.nodes
        if n.op is sub and fills.get(n.inputs[0]) == last and n.inputs[1] is counter
    )
    return {counter, *(node.outputs[0] for node in downs if not node.outputs[0].type.rank)}


def _cover(parts: tuple[range, ...], extent: int) -> bool:
    reach = 0
    for part in sorted(parts, key=lambda each: each.start):
        reach = max(reach, part.stop) if part.start <= reach else reach
    return reach == extent


def _entries_put(loop: Node, uses: Counter[Value], fills: Mapping[Value, float]) -> dict[int, Node]:
    """The `put` of each slot that each trip has its own entry in, and that the loop never reads."""
    (body,) = loop.regions
    turns, parameters = each_trip_once(loop, fills), body.parameters[1:]
    puts = {
        (node.inputs[0], node.outputs[0]): node
        for node in body.nodes
        if node.op is put and node.inputs[1] in turns
        if node.inputs[0].type.shape[node.attributes["axis"]] == loop.attributes["count"]
    }
    pairs = enumerate(zip(parameters, body.results, strict=True))
    return {
        slot: puts[pair] for slot, pair in pairs if pair in puts and all(uses[v] == 1 for v in pair)
    }
