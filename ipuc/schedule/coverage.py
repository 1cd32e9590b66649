"""Finds tensors that are overwritten whole, part by part, so that their first value is not made."""

from collections import Counter

from ipuc.ir.graph import Node, Region, Value
from ipuc.ops import control, views
from ipuc.ops.indexing import put


def overwritten_whole(entry: Region) -> set[tuple[Node, int]]:
    """Each such input of a node, by its position: what a `concat` or a loop's stash starts from."""
    nodes = list(entry.walk())
    uses = Counter(value for node in nodes for value in node.inputs)
    uses.update(value for node in nodes for region in node.regions for value in region.results)
    found: set[tuple[Node, int]] = set()
    chains: dict[Value, tuple[Node, int]] = {}
    """For what slices have been put in, the first such node, and how far they now reach."""
    for node in nodes:
        if node.op is control.repeat:
            found.update((node, slot) for slot in _stashes(node, uses))
        elif node.op is views.update_slice:
            start, stop, step, axis, add = list(node.attributes.values())[2:]
            whole, (result,) = node.inputs[0], node.outputs
            part = range(whole.type.shape[axis])[start:stop:step]
            first, reach = chains[whole] if whole in chains and uses[whole] == 1 else (node, 0)
            if not add and (part.start, part.step, axis) == (reach, 1, first.attributes["axis"]):
                chains[result] = first, part.stop
                if len(part) + reach == whole.type.shape[axis]:
                    found.add((first, 0))
    return found


def _stashes(loop: Node, uses: Counter[Value]) -> list[int]:
    """The slots that each trip puts its own entry in, and that nothing else in the loop reads."""
    (body,) = loop.regions
    counter, *parameters = body.parameters
    filled = {
        (node.inputs[0], node.outputs[0])
        for node in body.nodes
        if node.op is put and node.inputs[1] is counter and not node.attributes["add"]
        if node.inputs[0].type.shape[node.attributes["axis"]] == loop.attributes["count"]
    }
    pairs = enumerate(zip(parameters, body.results, strict=True))
    return [slot for slot, pair in pairs if pair in filled and all(uses[v] == 1 for v in pair)]
