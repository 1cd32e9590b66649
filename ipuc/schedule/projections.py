"""Multiplies all of a sequence by a loop's weights at once, before the loop goes through it.

Those are a recurrent network's input weights. Each trip then waits for one product less, and has
more room on the chip for the weights that it cannot do without.
"""

from collections.abc import Iterator, Sequence

from ipuc.ir.graph import Node, Region, Value
from ipuc.loops.target import Target
from ipuc.ops import control, views
from ipuc.ops.indexing import take
from ipuc.ops.linear import batch_matmul, stacked_rows
from ipuc.ops.tensor import Tensor
from ipuc.schedule.hoisting import is_held, is_long_loop
from ipuc.schedule.panels import picks_layer
from ipuc.transforms.prune import prune
from ipuc.transforms.rewriter import Rewriter, tensors

_MOST_BYTES = 32 << 20
"""Of all the trips' products."""
_MOST_ROWS_ON_A_CPU = 8
"""A taller product runs at full speed in the loop, where its result stays in the cache."""


def with_sequences_projected(entry: Region, target: Target) -> Region:
    loops = [node for node in entry.walk() if node.op is control.repeat and is_long_loop(node)]
    found = {loop: products for loop in loops if (products := dict(_projections(loop, target)))}
    return prune(_Projector(found).region(entry)) if found else entry


def _projections(loop: Node, target: Target) -> Iterator[tuple[Node, Node]]:
    """Each `sequence[index] @ weights` in which only the index changes, and its `take`."""
    (body,) = loop.regions
    takes = {n.outputs[0]: n for n in body.nodes if picks_layer(n)}
    for node in body.nodes:
        if node.op is not batch_matmul or not (taken := takes.get(node.inputs[0])):
            continue
        sequence, weights, (result,) = taken.inputs[0], node.inputs[1], node.outputs
        is_plain = weights.type.rank == result.type.rank == 2
        is_steady = sequence in body.captures and weights in body.captures
        length = sequence.type.shape[0]
        is_cheap = length <= loop.attributes["count"] and length * result.type.nbytes <= _MOST_BYTES
        is_thin = target.gpu or result.type.shape[-2] <= _MOST_ROWS_ON_A_CPU
        if is_plain and is_steady and is_cheap and is_thin and not is_held(node):
            yield node, taken


class _Projector(Rewriter):
    def __init__(self, found: dict[Node, dict[Node, Node]]) -> None:
        super().__init__()
        self._found = found
        self._ready: dict[Node, tuple[Value, Value]] = {}
        """For a product, those of the whole sequence, and its index among them."""

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        for product, taken in self._found.get(node, {}).items():
            operands = self[taken.inputs[0]], self[product.inputs[1]]
            self._ready[product] = _projected(*tensors(self.builder, operands)), taken.inputs[1]
        if node not in self._ready:
            return super().node(node, inputs)
        whole, index = self._ready[node]
        return [take(*tensors(self.builder, (whole, self[index]))).value]


def _projected(sequence: Tensor, weights: Tensor) -> Value:
    product = batch_matmul(stacked_rows(sequence), weights)
    return views.reshape(product, (*sequence.shape[:2], weights.shape[1])).value
