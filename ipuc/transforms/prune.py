"""Removes the nodes, and the carried values, that nothing needs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ipuc.ir.graph import Node, Region, Value
from ipuc.ops import control, state
from ipuc.transforms.dependence import Dependence, Sources


class _Needs(Dependence):
    """All that a pruned node still uses. A call stays whole, and so needs every argument."""

    def find_sources(self, node: Node) -> Sources:
        if not node.regions:
            return Sources([node.inputs] * len(node.outputs), node.inputs if _acts(node) else ())
        leading = node.inputs[: len(node.inputs) - len(node.outputs)]

        def needs(*wanted: int) -> set[Value]:
            return self.behind_slots(node, self.needed_slots(node, wanted)).union(leading)

        return Sources([*map(needs, range(len(node.outputs)))], needs() if _acts(node) else ())

    def needed_slots(self, node: Node, wanted: Iterable[int]) -> list[int]:
        condition = [0] if node.op is control.while_ else []
        return super().needed_slots(node, [*wanted, *condition])


class _NeedsOnceInlined(_Needs):
    def find_sources(self, node: Node) -> Sources:
        return self.through_once(node) if node.callee else super().find_sources(node)


def live_inputs(region: Region) -> set[Value]:
    """The parameters and captures that it will still read, when its calls have been inlined."""
    of_results, of_effects = _NeedsOnceInlined().of_region(region)
    return set(of_effects).union(*of_results)


def _acts(node: Node) -> bool:
    """Whether a node matters even if its outputs don't. A read only needs its place kept."""
    return node.effectful and node.op is not state.read


def prune(region: Region) -> Region:
    return _pruned(region, _Needs())


def _pruned(region: Region, needs: _Needs) -> Region:
    live, kept = set(region.results), []
    for node in reversed(region.nodes):
        if _acts(node) or not live.isdisjoint(node.outputs):
            if node.regions:
                wanted = [slot for slot, output in enumerate(node.outputs) if output in live]
                node = _narrowed(node, needs.needed_slots(node, wanted))
                node = replace(node, regions=tuple(_pruned(r, needs) for r in node.regions))
            live.update(node.uses())
            kept.append(node)
    return replace(region, nodes=tuple(reversed(kept)))


def _narrowed(node: Node, slots: list[int]) -> Node:
    """A block that carries only some of its values."""
    if len(slots) == len(node.outputs):
        return node

    def chosen[Item](items: Sequence[Item]) -> tuple[Item, ...]:
        start = len(items) - len(node.outputs)
        return (*items[:start], *(items[start + slot] for slot in slots))

    regions = tuple(Region(chosen(r.parameters), r.nodes, chosen(r.results)) for r in node.regions)
    return replace(node, inputs=chosen(node.inputs), outputs=chosen(node.outputs), regions=regions)
