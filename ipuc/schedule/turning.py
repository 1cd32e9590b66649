"""Rewrites `transpose(transpose(a) @ b)` as `transpose(b) @ a`.

That is the gradient of a weight which is stored as `[outputs, inputs]`. Its update can then be the
product's epilogue.
"""

from collections.abc import Iterator, Sequence

from ipuc.ir.graph import Node, Region, Value
from ipuc.ops.linear import batch_matmul, flipped, flips
from ipuc.schedule.hoisting import is_held
from ipuc.schedule.vectors import LINE_ELEMENTS
from ipuc.transforms.prune import prune
from ipuc.transforms.rewriter import Rewriter, tensors


def with_products_turned(entry: Region) -> Region:
    found = dict(_turned_products(entry))
    return prune(_Turner(found).region(entry)) if found else entry


def _turned_products(region: Region) -> Iterator[tuple[Node, tuple[Value, Value]]]:
    """Each transpose that is the only use of such a product, with its `a` and `b`."""
    for node in region.nodes:
        for inner in node.regions:
            yield from _turned_products(inner)
        is_matrix = flips(node) and node.inputs[0].type.rank == 2
        product = region.makers.get(node.inputs[0]) if is_matrix else None
        if not product or product.op is not batch_matmul or region.use_counts[node.inputs[0]] > 1:
            continue
        (rows, columns), left = node.inputs[0].type.shape, region.makers.get(product.inputs[0])
        may_move = product.marks == node.marks and not is_held(product)
        if left and flips(left) and may_move and rows >= min(columns, LINE_ELEMENTS):
            yield node, (left.inputs[0], product.inputs[1])


class _Turner(Rewriter):
    def __init__(self, found: dict[Node, tuple[Value, Value]]) -> None:
        super().__init__()
        self._found = found

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node not in self._found:
            return super().node(node, inputs)
        a, b = tensors(self.builder, (self[each] for each in self._found[node]))
        return [batch_matmul(flipped(b), a).value]
