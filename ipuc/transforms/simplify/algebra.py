"""Identities that hold for every input, NaN and infinity among them."""

import math
from typing import Any

from ipuc.dtypes import DType
from ipuc.ir.builder import Builder
from ipuc.ir.graph import Node, Value
from ipuc.ops import arithmetic, linear, logic, maths, reductions, views
from ipuc.ops.creation import filled, full
from ipuc.ops.einsum import Term, arranged, product_of
from ipuc.ops.tensor import Tensor
from ipuc.transforms.rewriter import tensors

_SHORTEST_SIDE = 8
"""Of a product that gains from tiles."""


class InformedBuilder(Builder):
    """A builder that knows which node made each value."""

    def __init__(self) -> None:
        super().__init__()
        self.definitions: dict[Value, Node] = {}

    def append(self, node: Node) -> None:
        super().append(node)
        self.definitions.update(dict.fromkeys(node.outputs, node))

    def uniform(self, value: Value) -> Any:
        """The number in every element, if that is known; or else None."""
        node = self.definitions.get(value)
        return node.attributes["value"] if node and node.op is full else None


def rewritten(builder: InformedBuilder, node: Node) -> Value | None:
    """Build something cheaper than a node with one output, if there is such a thing."""
    found = _cheaper(builder, node)
    return None if found is None else views.expanded(found, node.outputs[0].type.shape).value


def _cheaper(builder: InformedBuilder, node: Node) -> Tensor | None:
    operands, type = tensors(builder, node.inputs), node.outputs[0].type
    numbers = [builder.uniform(value) for value in node.inputs]
    match node.op, operands, numbers:
        case ((views.reshape | views.broadcast_to | arithmetic.cast), [x], _) if x.type == type:
            return x
        case views.slice_, [x], _ if x.type == type and node.attributes["step"] > 0:
            return x
        case views.update_slice, [_, part], _ if part.type == type and node.attributes["step"] > 0:
            return None if node.attributes["add"] else part
        case ((views.reshape | views.transpose), [x], _) if found := _one_view(builder, node, x):
            return found
        case reductions.sum_, [x], _ if found := (
            _as_matrix_product(builder, node, x) or _summed_as_it_lies(builder, node, x)
        ):
            return views.reshaped(found, type.shape)
        case ((reductions.sum_ | reductions.prod | reductions.max_ | reductions.min_), [x], _):
            return views.reshaped(x, type.shape) if x.size == type.size else None
        case ((arithmetic.mul | arithmetic.div), [x, _], [_, 1]) | (arithmetic.mul, [_, x], [1, _]):
            return x
        case arithmetic.div, [x, _], [_, float(number)] if _is_small_power_of_two(number):
            return x * (1 / number)
        case (logic.bitwise_or, [x, _], [_, False]) | (logic.bitwise_or, [_, x], [False, _]):
            return x
        case arithmetic.where, [_, x, y], [bool(condition), _, _]:
            return x if condition else y
        case maths.float_power, [x, _], [_, float(exponent)]:
            return _power(x, exponent)
        case linear.batch_matmul, [x, _], _ if x.shape[-1] == 0:
            return filled(x, 0, type)
        case arithmetic.add, [a, b], _ if a.type == b.type:
            return _added_in_place(builder, a, b) or _added_in_place(builder, b, a)
    return None


def _one_view(builder: InformedBuilder, node: Node, x: Tensor) -> Tensor | None:
    """Two reshapes are one, as are two transposes. Moving axes of length 1 is a reshape."""
    before, shape = builder.definitions.get(x.value), node.outputs[0].type.shape
    source = Tensor(builder, before.inputs[0]) if before and before.op is node.op else None
    if node.op is views.reshape:
        return source and views.reshaped(source, shape)
    axes = node.attributes["axes"]
    if before and source:
        return views.transpose(source, [before.attributes["axes"][axis] for axis in axes])
    if axes == tuple(range(x.rank)):
        return x
    longer = [axis for axis in axes if x.shape[axis] != 1]
    is_image = before and before.op is views.channels_first
    return views.reshaped(x, shape) if longer == sorted(longer) and not is_image else None


def _as_matrix_product(builder: InformedBuilder, node: Node, x: Tensor) -> Tensor | None:
    """A sum of products, where each factor is repeated along axes of the other."""
    product = builder.definitions.get(x.value)
    if not product or product.op is not arithmetic.mul or x.dtype not in (DType.f32, DType.f64):
        return None  # A narrow float rounds each product.
    a, b = (_factor(builder, value, x.rank) for value in product.inputs)
    left, right, summed = set(a[1]), set(b[1]), set(map(str, node.attributes["axis"]))
    shared = left & right
    batch, *sides = (
        math.prod(x.shape[int(axis)] for axis in axes)
        for axes in (shared - summed, left - right - summed, right - left - summed, shared & summed)
    )
    if min(sides) < _SHORTEST_SIDE or batch * math.prod(sides) != x.size:
        return None  # Along any other axis, one factor would be summed first, hiding `0 * inf`.
    if max(left | right, key=int) in shared - summed:
        return None  # A batch that lies last fills vectors as it is.
    kept = sorted((left | right) - summed, key=int)
    return arranged(product_of(a, b, set(kept)), kept)


def _factor(builder: InformedBuilder, value: Value, rank: int) -> Term:
    """Without the axes that it is broadcast along. The others are named by their numbers."""
    maker = builder.definitions.get(value)
    x = Tensor(builder, maker.inputs[0] if maker and maker.op is views.broadcast_to else value)
    extents = {str(axis): n for axis, n in enumerate(x.shape, rank - x.rank) if n != 1}
    return views.reshaped(x, tuple(extents.values())), list(extents)


def _summed_as_it_lies(builder: InformedBuilder, node: Node, x: Tensor) -> Tensor | None:
    """Of a transposed matrix times a vector, as for a vector of weights, turn only the vector."""
    product = builder.definitions.get(x.value)
    if not product or product.op is not arithmetic.mul:
        return None
    turned, factor = tensors(builder, product.inputs)
    turn = builder.definitions.get(turned.value)
    if turn and turn.op is arithmetic.cast:
        turn = builder.definitions.get(turn.inputs[0])
    if (
        not turn
        or turn.op is not views.transpose
        or turned.shape != x.shape
        or factor.size >= x.size
    ):
        return None
    axes = turn.attributes["axes"]
    factor = views.with_rank(factor, x.rank)
    matrix = arithmetic.to_dtype(Tensor(builder, turn.inputs[0]), x.dtype)
    terms = matrix * views.transpose(factor, views.inverse(axes))
    summed = [axes[axis] for axis in node.attributes["axis"]]
    return views.transpose(reductions.sum_(terms, summed, keepdims=True), axes)


def _is_small_power_of_two(number: float) -> bool:
    fraction, exponent = math.frexp(number)
    return abs(fraction) == 0.5 and abs(exponent) < 14


def _power(x: Tensor, exponent: float) -> Tensor | None:
    if exponent not in (-2, -1, -0.5, 0, 0.5, 1, 2, 3, 4):
        return None
    wide = arithmetic.widen(x)
    if exponent % 1:  # Unlike a root, this power is positive at -0 and at -inf.
        is_least = logic.equal(wide, -math.inf)
        wide = arithmetic.where(is_least, math.inf, arithmetic.abs_(maths.sqrt(wide)))
        exponent *= 2
    factor, product = wide if exponent > 0 else 1 / wide, filled(wide, 1)
    for _ in range(abs(int(exponent))):
        product = product * factor
    return arithmetic.to_dtype(product, x.dtype)


def _added_in_place(builder: InformedBuilder, total: Tensor, part: Tensor) -> Tensor | None:
    """A sum with zeros that had a few elements added is those few elements added."""
    node = builder.definitions.get(part.value)
    # Every op that takes `add` adds its updates to its first operand.
    if node is None or not node.attributes.get("add") or builder.uniform(node.inputs[0]) != 0:
        return None
    (output,) = builder.add(node.op, (total.value, *node.inputs[1:]), node.attributes)
    return Tensor(builder, output)
