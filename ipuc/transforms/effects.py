"""Which nodes a backward pass may run a second time."""

from collections.abc import Sequence

from ipuc.ir.builder import Builder
from ipuc.ir.graph import Node, Region
from ipuc.ops.definition import Composite
from ipuc.ops.logic import check


def parts_of(node: Node) -> Sequence[Node]:
    """The nodes directly inside a composite, a call or a block."""
    if isinstance(node.op, Composite):
        scratch = Builder()
        node.op.expand_node(scratch, node, node.inputs)
        return scratch.nodes
    regions: Sequence[Region] = (node.callee.body,) if node.callee else node.regions
    return [part for region in regions for part in region.nodes]


def first_effect(node: Node) -> Node | None:
    """The first effect in a node that would show if it ran again. A check that held is none."""
    if not node.effectful or node.op is check:
        return None
    if not (parts := parts_of(node)):
        return node
    return next(filter(None, map(first_effect, parts)), None)
