"""Cuts a small product that is very deep into slabs of its depth, and adds their results up.

That is the gradient of a convolution's kernel. Cut by its few rows, each worker would read all the
images that the others have made. The number of slabs follows from the shapes alone.
"""

import math
from collections.abc import Sequence

from ipuc.ir.graph import Node, Region, Value
from ipuc.loops.target import Target
from ipuc.ops import views
from ipuc.ops.linear import batch_matmul
from ipuc.ops.reductions import sum_
from ipuc.schedule.fusion import single
from ipuc.schedule.hoisting import Levels, is_held
from ipuc.schedule.inlining import choose_inlined
from ipuc.schedule.tiling import problem_of
from ipuc.transforms.rewriter import Rewriter, tensors

_MOST_SLABS = 32
_SHALLOWEST = 512
_MOST_ELEMENTS = 1 << 14
"""Of the result."""


def with_deep_products_cut(entry: Region, target: Target) -> Region:
    if not any(map(_is_deep, entry.walk())):
        return entry
    return _Cutter(entry, target).region(entry)


def _is_deep(node: Node) -> bool:
    if node.op is not batch_matmul or is_held(node):
        return False
    result, depth = node.outputs[0].type, node.inputs[0].type.shape[-1]
    is_small = result.rank == 2 and 0 < result.size <= _MOST_ELEMENTS
    is_deep = depth >= max(4 * _SHALLOWEST, 8 * max(result.shape))
    return is_small and is_deep and result.dtype is result.dtype.wide


class _Cutter(Rewriter):
    def __init__(self, entry: Region, target: Target) -> None:
        super().__init__()
        self._target, self._inlined, self._levels = target, choose_inlined(entry), Levels(entry)

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        is_cut = _is_deep(node) and not self._levels.outlasts(node.inputs[1], node)  # See `panels`.
        if not is_cut or (slabs := self._slabs(node)) == 1:
            return super().node(node, inputs)
        left, right = tensors(self.builder, inputs)
        (rows, depth), columns = left.shape, right.shape[1]
        left = views.transpose(views.reshape(left, (rows, slabs, depth // slabs)), (1, 0, 2))
        right = views.reshape(right, (slabs, depth // slabs, columns))
        return [sum_(batch_matmul(left, right), 0).value]

    def _slabs(self, product: Node) -> int:
        """None of them may end between two of an operand's jumps, as within an image."""
        (nest,) = single(product, self._inlined, self._target).nests
        problem = problem_of(self._target, self._inlined, nest)
        run = math.lcm(*(period for period in problem.periods if period < problem.depth))
        most = min(problem.depth // _SHALLOWEST, _MOST_SLABS)
        return max(n for n in range(1, most + 1) if n == 1 or problem.depth % (n * run) == 0)
