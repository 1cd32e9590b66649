"""Removes the nodes, and the carried values, that nothing needs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from ipuc.ir.graph import Node, Region
from ipuc.transforms.dependence import Dependence, acts

Item = TypeVar("Item")


def prune(region: Region, dependence: Dependence | None = None) -> Region:
    dependence = dependence or Dependence(gradients=False)
    live, kept = set(region.results), []
    for node in reversed(region.nodes):
        if acts(node) or not live.isdisjoint(node.outputs):
            if node.regions:
                wanted = [slot for slot, output in enumerate(node.outputs) if output in live]
                node = _narrowed(node, dependence.needed_slots(node, wanted))
                node = replace(node, regions=tuple(prune(r, dependence) for r in node.regions))
            live.update(node.uses())
            kept.append(node)
    return replace(region, nodes=tuple(reversed(kept)))


def _narrowed(node: Node, slots: list[int]) -> Node:
    """A block that carries only some of its values."""
    if len(slots) == len(node.outputs):
        return node

    def chosen(items: Sequence[Item]) -> tuple[Item, ...]:
        start = len(items) - len(node.outputs)
        return (*items[:start], *(items[start + slot] for slot in slots))

    regions = tuple(Region(chosen(r.parameters), r.nodes, chosen(r.results)) for r in node.regions)
    return replace(node, inputs=chosen(node.inputs), outputs=chosen(node.outputs), regions=regions)
