"""Matrix products."""

import math

import numpy as np

from ipuc.dtypes import Array, TensorType
from ipuc.errors import Error
from ipuc.ir.graph import Node
from ipuc.ops.arithmetic import to_dtype
from ipuc.ops.checks import NUMBERS, broadcast, require
from ipuc.ops.definition import Gradients, composite, primitive
from ipuc.ops.elementwise import widened
from ipuc.ops.lowering import Contraction
from ipuc.ops.reductions import sum_, sum_to
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import expanded, reshaped, transpose


@primitive("batch_matmul(f32[2, 7, 5], f32[2, 5, 19])")
def batch_matmul(a: Tensor, b: Tensor) -> TensorType:
    """`matmul` of `[*batch, m, k]` and `[*batch, k, n]`, without broadcasting."""
    require(NUMBERS, a, b)
    if min(a.rank, b.rank) < 2 or (*a.shape[:-2], a.shape[-1]) != b.shape[:-1]:
        raise Error(f"cannot multiply {a} by {b}")
    return TensorType(a.dtype, (*a.shape[:-1], b.shape[-1]))


batch_matmul.lower = lambda _, a, b: Contraction(a, b)


@batch_matmul.evaluates
def _(a: Array, b: Array) -> Array:
    return np.asarray(widened(a) @ widened(b))


@composite(
    "matmul(f32[7, 5], f32[5, 19])",
    "matmul(f32[2, 3, 5], f32[5, 4])",
    "matmul(f32[2, 1, 3, 5], f32[3, 5, 4])",
    "matmul(f32[5], f32[2, 5, 4])",
    "matmul(f32[4, 11], f32[11])",
    "matmul(i32[3, 5], i32[5, 9])",
    symbol="@",
)
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """The matrix product. Leading axes broadcast, and a vector stands for a row or a column."""
    require(NUMBERS, a, b)
    if not a.rank or not b.rank:
        raise Error(f"cannot multiply {a} by {b}", hint="use `*` with a scalar")
    left, right = _as_matrices(a, b)
    (rows, depth), (other_depth, columns) = left.shape[-2:], right.shape[-2:]
    if depth != other_depth:
        raise Error(f"cannot multiply {a} by {b}: the inner sizes {depth} and {other_depth} differ")
    batch = broadcast([left.shape[:-2], right.shape[:-2]], [a, b])
    if columns == 1:  # A tile would be one lane wide; a sum runs along the rows instead.
        wide = [to_dtype(each, a.dtype.wide) for each in (left, flipped(right))]
        product = to_dtype(sum_(wide[0] * wide[1], -1), a.dtype)
    elif right.rank == 2:
        product = batch_matmul(stacked_rows(left), right)
    else:
        product = batch_matmul(*(expanded(x, batch + x.shape[-2:]) for x in (left, right)))
    return reshaped(product, batch + (rows,) * (a.rank > 1) + (columns,) * (b.rank > 1))


@matmul.differentiates
@batch_matmul.differentiates
def _(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Gradients:
    left, right = _as_matrices(a, b)
    batch = y.shape[: max(left.rank, right.rank) - 2]
    g = reshaped(g, (*batch, left.shape[-2], right.shape[-1]))
    # `a` comes first: `b` is usually a weight, which may be updated once nothing else reads it.
    by_left = sum_to(g @ flipped(right), left.shape)
    if right.rank == 2:
        by_right = flipped(stacked_rows(left)) @ stacked_rows(g)
    else:
        by_right = sum_to(flipped(left) @ g, right.shape)
    return reshaped(by_left, a.shape), reshaped(by_right, b.shape)


def _as_matrices(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    left = a if a.rank > 1 else reshaped(a, (1, *a.shape))
    return left, b if b.rank > 1 else reshaped(b, (*b.shape, 1))


def stacked_rows(x: Tensor) -> Tensor:
    """The rows of a batch of matrices, as one matrix."""
    return reshaped(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def flipped(x: Tensor) -> Tensor:
    """Each matrix transposed."""
    return transpose(x, _flipped_axes(x.rank))


def flips(node: Node) -> bool:
    """Whether it is what `flipped` makes."""
    axes = node.attributes["axes"] if node.op is transpose else ()
    return axes == _flipped_axes(len(axes))


def _flipped_axes(rank: int) -> tuple[int, ...]:
    return *range(rank - 2), rank - 1, rank - 2
