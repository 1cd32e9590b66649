"""Which values depend on which, through calls and blocks."""

import abc
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ipuc.ir.graph import Node, Region, Value
from ipuc.ops import control
from ipuc.ops.arithmetic import detach


class Sources(NamedTuple):
    """What each output of a node or a region depends on, and what its effects do."""

    of_outputs: Sequence[Collection[Value]]
    of_effects: Collection[Value] = ()


class Dependence(abc.ABC):
    """Follows one kind of dependence, which a subclass defines a node at a time."""

    def __init__(self) -> None:
        self._regions: dict[Region, Sources] = {}
        self._nodes: dict[Node, Sources] = {}

    @abc.abstractmethod
    def find_sources(self, node: Node) -> Sources: ...

    def sources(self, node: Node) -> Sources:
        if not (node.callee or node.regions):
            return self.find_sources(node)
        if node not in self._nodes:
            self._nodes[node] = self.find_sources(node)
        return self._nodes[node]

    def of_region(self, region: Region) -> Sources:
        """In terms of its parameters and captures."""
        if region not in self._regions:
            leaves = (*region.parameters, *region.captures)
            masks = {leaf: 1 << bit for bit, leaf in enumerate(leaves)}

            def joined(values: Iterable[Value]) -> int:
                mask = 0
                for value in values:
                    mask |= masks[value]
                return mask

            def spelled(mask: int) -> set[Value]:
                return {leaf for bit, leaf in enumerate(leaves) if mask >> bit & 1}

            effects = 0
            for node in region.nodes:
                of_outputs, of_effects = self.sources(node)
                effects |= joined(of_effects)
                masks.update(zip(node.outputs, map(joined, of_outputs), strict=True))
            results = [spelled(masks[result]) for result in region.results]
            self._regions[region] = Sources(results, spelled(effects))
        return self._regions[region]

    def through_once(self, node: Node) -> Sources:
        """For a call or an `if`."""
        totals: list[set[Value]] = [set() for _ in range(len(node.outputs) + 1)]
        for region in node.regions or (node.attributes["graph"].body,):
            given = dict(zip(region.parameters[::-1], node.inputs[::-1], strict=False))
            of_outputs, of_effects = self.of_region(region)
            for total, sources in zip(totals, (*of_outputs, of_effects), strict=True):
                total.update(given.get(value, value) for value in sources)
        return Sources(totals[:-1], totals[-1])

    def needed_slots(self, node: Node, wanted: Iterable[int]) -> list[int]:
        """What a block must carry for its effects, and for its outputs at these positions."""
        inner = [self.of_region(region) for region in node.regions]
        slot_of = {
            parameter: slot
            for region in node.regions
            for slot, parameter in enumerate(control.carried(region.parameters, node))
        }
        slots: set[int] = set()
        fresh = {*wanted, *(slot_of[v] for each in inner for v in each.of_effects if v in slot_of)}
        while fresh:  # A slot that is carried for its parameter has a result too.
            slots |= fresh
            used = {value for each in inner for slot in fresh for value in each.of_outputs[slot]}
            fresh = {slot_of[value] for value in used if value in slot_of} - slots
        return sorted(slots)

    def behind_slots(self, node: Node, slots: Sequence[int]) -> set[Value]:
        """The outer values that a block needs to carry these slots, and for its effects."""
        firsts = control.carried(node.inputs, node)
        found = {firsts[slot] for slot in slots}
        for region in node.regions:
            of_outputs, of_effects = self.of_region(region)
            found |= set(of_effects).union(*(of_outputs[slot] for slot in slots)) - region.defined
        return found


def _has_gradient(value: Value) -> bool:
    return value.type.dtype.has_gradient


class GradientPaths(Dependence):
    """Only the paths that a gradient can take: through floats that are not detached."""

    def find_sources(self, node: Node) -> Sources:
        if node.op in (control.repeat, control.while_):
            # A loop may make no trip, so each output depends on its own first value too.
            slots = (self.needed_slots(node, [slot]) for slot in range(len(node.outputs)))
            return Sources([self.behind_slots(node, each) for each in slots])
        if (node.callee and not node.callee.gradient) or node.regions:
            return self.through_once(node)
        floats = [] if node.op is detach else [v for v in node.inputs if _has_gradient(v)]
        return Sources([floats if _has_gradient(v) else () for v in node.outputs])

    def downstream(self, nodes: Iterable[Node], origins: Iterable[Value]) -> set[Value]:
        """The origins, and all that depends on them."""
        found = set(origins)
        for node in nodes:
            if not found.isdisjoint(node.uses()):
                pairs = zip(node.outputs, self.sources(node).of_outputs, strict=True)
                found.update([output for output, each in pairs if not found.isdisjoint(each)])
        return found

    def upstream(
        self, nodes: Sequence[Node], ends: Iterable[Value], leaves: Collection[Value] = ()
    ) -> set[Value]:
        """The ends, and all that they depend on, as far as any leaf."""
        found = set(ends)
        for node in reversed(nodes):
            for slot, output in enumerate(node.outputs):
                if output in found and output not in leaves:
                    found.update(self.sources(node).of_outputs[slot])
        return found
