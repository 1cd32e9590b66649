"""Which values depend on which, through calls and blocks."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ipuc.ir.graph import Node, Region, Value
from ipuc.ops import control, state
from ipuc.ops.arithmetic import detach


class Sources(NamedTuple):
    """What each output of a node or a region depends on, and what its effects do."""

    of_outputs: Sequence[Collection[Value]]
    of_effects: Collection[Value]


class Dependence:
    """With `gradients`, only paths that a gradient can take count: floats, not detached."""

    def __init__(self, *, gradients: bool) -> None:
        self._gradients = gradients
        self._regions: dict[Region, Sources] = {}
        self._nodes: dict[Node, Sources] = {}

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
        """The ends, and all that they or the nodes' effects depend on, as far as any leaf."""
        found = set(ends)
        for node in reversed(nodes):
            of_outputs, of_effects = self.sources(node)
            found.update(of_effects)
            for output, sources in zip(node.outputs, of_outputs, strict=True):
                if output in found and output not in leaves:
                    found.update(sources)
        return found

    def sources(self, node: Node) -> Sources:
        if node.callee or node.regions:
            if node not in self._nodes:
                self._nodes[node] = self._through(node)
            return self._nodes[node]
        if not self._gradients:
            return Sources([node.inputs] * len(node.outputs), node.inputs if acts(node) else ())
        floats = [] if node.op is detach else [v for v in node.inputs if v.type.dtype.is_float]
        return Sources([floats if v.type.dtype.is_float else () for v in node.outputs], ())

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

    def needed_slots(self, node: Node, wanted: Iterable[int]) -> list[int]:
        """What a block must carry for its effects, and for its outputs at these positions."""
        slots = set(wanted) | ({0} if node.op is control.while_ and not self._gradients else set())
        for region in node.regions:
            inner = self.of_region(region)
            starts = [*inner.of_effects, *(v for slot in slots for v in inner.of_outputs[slot])]
            reached = self._across_trips(node, region, starts)
            parameters = control.carried(region.parameters, node)
            slots |= {slot for slot, each in enumerate(parameters) if each in reached}
        return sorted(slots)

    def _through(self, node: Node) -> Sources:
        outputs: list[set[Value]] = [set() for _ in node.outputs]
        effects: set[Value] = set()
        for region in node.regions or (node.attributes["graph"].body,):
            given = dict(zip(region.parameters[::-1], node.inputs[::-1], strict=False))
            is_loop = node.op in (control.repeat, control.while_)
            # A loop may make no trip, and then its outputs are its inputs.
            kept = control.carried(region.parameters, node) if is_loop else None
            deciding = self._deciding(node, region)
            inner = self.of_region(region)
            ends = [[kept[n]] if kept else each for n, each in enumerate(inner.of_outputs)]
            for total, starts in zip([*outputs, effects], [*ends, inner.of_effects], strict=True):
                if total is not effects or (region.effectful and not self._gradients):
                    reached = self._across_trips(node, region, [*starts, *deciding])
                    total |= {given[v] for v in reached if v in given} | (reached - region.defined)
        return Sources(outputs, effects)

    def _deciding(self, node: Node, region: Region) -> Sequence[Value]:
        """The condition that decides whether a region runs."""
        if self._gradients or node.op not in (control.if_, control.while_):
            return ()
        return node.inputs[:1] if node.op is control.if_ else region.parameters[:1]

    def _across_trips(self, node: Node, region: Region, starts: Iterable[Value]) -> set[Value]:
        """The starts and, in a loop, what earlier trips computed them from."""
        found = set(starts)
        if node.op in (control.repeat, control.while_):
            parameters = control.carried(region.parameters, node)
            before = dict(zip(parameters, self.of_region(region).of_outputs, strict=True))
            pending = list(found)
            while pending:
                fresh = set(before.get(pending.pop(), ())) - found
                found |= fresh
                pending += fresh
        return found


def acts(node: Node) -> bool:
    """Whether a node matters even if its outputs don't. A read only needs its place kept."""
    return node.effectful and node.op is not state.read
