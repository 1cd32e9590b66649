"""Brings the convolutions of each `multi_conv` together, so that no barrier parts them."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

from ipuc.ir.graph import Mark, Node, Region, Value, innermost
from ipuc.ops.lowering import Contraction, Reduction
from ipuc.ops.marks import IN_SEQUENCE, MULTI_CONV
from ipuc.schedule.elements import lowering_of


def phase_of(node: Node) -> Mark | None:
    """The `multi_conv` within which a node may move."""
    mark = innermost(node.marks, MULTI_CONV)
    is_fixed = node.effectful or node.regions or innermost(node.marks, IN_SEQUENCE)
    return None if not mark or is_fixed or mark.attributes["plan_type"] == "serial" else mark


def in_phases(region: Region) -> Region:
    nodes: list[Node] = []
    for phase, run in itertools.groupby(region.nodes, phase_of):
        if phase:
            nodes += _by_level(run)
        else:
            nodes += [
                replace(n, regions=(*map(in_phases, n.regions),)) if n.regions else n for n in run
            ]
    return replace(region, nodes=tuple(nodes))


def _by_level(nodes: Iterable[Node]) -> list[Node]:
    """First all that prepares the sums of products, then those, and then what follows them."""
    levels: dict[Value, int] = {}
    turns = {}
    for node in nodes:
        sums = isinstance(lowering_of(node), Contraction | Reduction)
        level = max((levels.get(value, 0) for value in node.inputs), default=0)
        turns[node] = 2 * level + sums
        levels.update(dict.fromkeys(node.outputs, level + sums))
    return sorted(turns, key=turns.__getitem__)
