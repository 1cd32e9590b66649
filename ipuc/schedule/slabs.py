"""Cuts a small product into slabs of its depth, and adds their results up.

Cut by its few rows, each worker would read all that the others have made. That is so for the
gradient of a convolution's kernel, which is very deep, and for the narrow layer that follows one
whose columns the workers have split. The number of slabs follows from the shapes alone.
"""

import math
from collections.abc import Mapping, Sequence, Set

from ipuc.ir.graph import Node, Region, Value
from ipuc.loops.target import Target
from ipuc.ops import views
from ipuc.ops.definition import is_elementwise
from ipuc.ops.linear import batch_matmul
from ipuc.ops.reductions import sum_
from ipuc.schedule.fusion import SHARED_FROM, single
from ipuc.schedule.hoisting import Levels, is_held
from ipuc.schedule.inlining import choose_inlined
from ipuc.schedule.tiling import problem_of
from ipuc.schedule.vectors import widest_step
from ipuc.transforms.rewriter import Rewriter, tensors

_ENOUGH_SLABS = 32
_SHALLOWEST = 512
_MOST_ELEMENTS = 1 << 14
"""Of the result."""
_NARROW = 4
"""The depth is so many times the columns. Less then passes between workers as partial sums."""


def with_deep_products_cut(entry: Region, target: Target) -> Region:
    products = [node for node in entry.walk() if _is_small(node)]
    deep = set(filter(_is_deep, products))
    narrow = {node for node in products if _follows_split_columns(node, entry.makers, target)}
    return _Cutter(entry, target, deep, narrow).region(entry) if deep or narrow else entry


def _is_small(node: Node) -> bool:
    if node.op is not batch_matmul or is_held(node):
        return False
    result = node.outputs[0].type
    return (
        result.rank == 2 and 0 < result.size <= _MOST_ELEMENTS and result.dtype is result.dtype.wide
    )


def _is_deep(product: Node) -> bool:
    depth = product.inputs[0].type.shape[-1]
    return depth >= max(4 * _SHALLOWEST, 8 * max(product.outputs[0].type.shape))


def _follows_split_columns(product: Node, makers: Mapping[Value, Node], target: Target) -> bool:
    """Whether each half of a narrow product's depth is what one worker has just made."""
    left, right = product.inputs
    (rows, depth), columns = left.type.shape, right.type.shape[1]
    halves_evenly = depth % (2 * widest_step(target)) == 0
    if not halves_evenly or columns * _NARROW > depth or not 1 < rows <= depth:
        return False
    while (maker := makers.get(left)) and maker.op is not batch_matmul:
        operands = [each for each in maker.inputs if each.type.shape == left.type.shape]
        if not (operands and is_elementwise(maker)):
            return False
        left = operands[0]
    return maker is not None and single(maker, {}, target).cycles >= SHARED_FROM


class _Cutter(Rewriter):
    def __init__(self, entry: Region, target: Target, deep: Set[Node], narrow: Set[Node]) -> None:
        super().__init__()
        self._target, self._inlined, self._levels = target, choose_inlined(entry), Levels(entry)
        self._deep, self._narrow = deep, narrow

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        slabs = self._slabs(node) if node in self._deep else 2 if node in self._narrow else 1
        if slabs == 1 or self._levels.outlasts(node.inputs[1], node):  # See `panels`.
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
        fitting = _ENOUGH_SLABS * _MOST_ELEMENTS // product.outputs[0].type.size
        most = min(problem.depth // _SHALLOWEST, fitting)
        counts = [n for n in range(2, most + 1) if problem.depth % (n * run) == 0]
        # A prime number of images may leave only more than enough.
        return max((n for n in counts if n <= _ENOUGH_SLABS), default=min(counts, default=1))
