"""Reading and writing at indices that are known only at run time. A negative index counts from
the end. One that is out of range stops the run, except in `take` and `put`, which the others are
built on.
"""

from typing import Any

import numpy as np

from ipuc.dtypes import Array, DType, TensorType
from ipuc.errors import Error
from ipuc.loops.index import Index, Indices
from ipuc.loops.instructions import Expr
from ipuc.ops.arithmetic import to_dtype, where
from ipuc.ops.checks import ANYTHING, INTEGERS, NUMBERS, axis_of, replaced, require
from ipuc.ops.creation import counting, filled
from ipuc.ops.definition import Gradients, Standardised, composite, primitive
from ipuc.ops.elementwise import widened
from ipuc.ops.logic import demand, equal
from ipuc.ops.lowering import Element, Scatter, Source
from ipuc.ops.parameters import Apart
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import reshaped, slice_


@primitive("take(f32[5, 3], [4, -1, 9])", "take(f32[2, 5], [[0, 1], [1, 3]], axis=1)")
def take(x: Tensor, indices: Apart, axis: int = 0) -> Standardised:
    """`gather`, but an index that is out of range means the nearer end."""
    axis = axis_of(x, axis)
    return Standardised(_taken(x, indices, axis), axis=axis)


def _taken(x: Tensor, indices: Tensor, axis: int) -> TensorType:
    require(INTEGERS, indices, role="indices")
    return TensorType(x.dtype, replaced(x.shape, axis, *indices.shape))


def clamped_array(indices: Array, extent: int) -> Array:
    """Indices counted from the start, with the nearer end for those that are out of range."""
    if indices.dtype == np.uint64:
        indices = np.minimum(indices, extent)
    signed = indices.astype(np.int64)
    return np.asarray(np.clip(np.where(signed < 0, signed + extent, signed), 0, extent - 1))


def clamped_index(index: Expr, extent: int, size: int = 1) -> Index:
    """As `clamped_array`, in generated code, and with room for `size` elements from there."""
    last = max(extent - size, 0)
    word = DType.i32 if index.dtype.itemsize <= 4 and extent < 1 << 31 else DType.i64
    if index.dtype.is_signed:
        index = index.to(word)
        index = (index < 0).select(index + extent, index).at_least(0)
    return Index.below(last + 1, index.to(word.unsigned).at_most(last))


def _indexed(x: Source, indices: Source, axis: int, at: Indices) -> Indices:
    """The position in `x` of a position in what is taken from it."""
    end = axis + indices.type.rank
    return (*at[:axis], clamped_index(indices[at[axis:end]], x.type.shape[axis]), *at[end:])


@take.evaluates
def _(x: Array, indices: Array, axis: int) -> Array:
    if x.shape[axis] == 0:
        return np.zeros(replaced(x.shape, axis, *indices.shape))
    return np.asarray(np.take(x, clamped_array(indices, x.shape[axis]), axis))


@take.differentiates
def _(g: Tensor, y: Tensor, x: Tensor, indices: Tensor, axis: int) -> Gradients:
    return put(filled(x, 0), indices, g, axis, add=True), None


@take.lowers
def _(_: TensorType, x: Source, indices: Source, axis: int) -> Element:
    cost = 0 if indices.type.rank == 0 else 4  # One index picks a slab, which is a view.
    return Element(lambda _, at: x[_indexed(x, indices, axis, at)], cost)


@primitive(
    "put(f32[5, 3], [4, 0, 4], f32[3, 3])",
    "put(f32[2, 5], [1, 1, -2], f32[2, 3], axis=1, add=true)",
)
def put(
    x: Tensor, indices: Apart, updates: Tensor, axis: int = 0, add: bool = False
) -> Standardised:
    """`x`, with `updates` in the places that `take` reads, or added there.

    Of several updates for one place the last wins, or all are added, in order.
    """
    require(NUMBERS if add else ANYTHING, x, updates)
    axis = axis_of(x, axis)
    if updates.type != (wanted := _taken(x, indices, axis)):
        raise Error(f"needs updates of type {wanted} for {x}, but was given {updates}")
    return Standardised(x.type, axis=axis)


@put.evaluates
def _(x: Array, indices: Array, updates: Array, axis: int, add: bool) -> Array:
    if x.size == 0:
        return x
    result = np.array(widened(x))
    key: Any = (*[slice(None)] * axis, clamped_array(indices, x.shape[axis]))
    if add:
        np.add.at(result, key, widened(updates))
    else:
        result[key] = widened(updates)
    return result


@put.differentiates
def _(
    g: Tensor, y: Tensor, x: Tensor, indices: Tensor, updates: Tensor, axis: int, add: bool
) -> Gradients:
    by_updates = take(g, indices, axis)
    if add:
        return g, None, by_updates
    if indices.size > 1:
        # An update that a later one overwrote has no effect.
        turns = reshaped(counting(g, indices.size), indices.shape)
        winners = put(filled(g, 0, TensorType(DType.i32, (x.shape[axis],))), indices, turns)
        won = equal(take(winners, indices), turns)
        by_updates = where(reshaped(won, won.shape + (1,) * (x.rank - 1 - axis)), by_updates, 0)
    return put(g, indices, filled(updates, 0), axis), None, by_updates


@put.lowers
def _(_: TensorType, x: Source, indices: Source, updates: Source, axis: int, add: bool) -> Scatter:
    colliding = range(axis, axis + indices.type.rank)
    combine = Expr.__add__ if add else None
    return Scatter(updates, lambda at: _indexed(x, indices, axis, at), colliding, combine)


def in_range(indices: Tensor, low: int, high: int) -> Tensor:
    """Whether each index is from `low` to `high`, either of which its type may not hold."""
    require(INTEGERS, indices, role="indices")
    least, most = indices.dtype.limits
    if low > high or high < least or low > most:
        return filled(indices, False, TensorType(DType.bool, indices.shape))
    return (indices >= max(low, least)) & (indices <= min(high, most))


def check_indices(indices: Tensor, extent: int) -> None:
    message = f"index {{}} is out of range for an axis of length {extent}"
    demand(in_range(indices, -extent, extent - 1), indices, message)


def from_start(indices: Tensor, extent: int) -> Tensor:
    """Checked indices as `i64`, counted from the start."""
    indices = to_dtype(indices, DType.i64)
    return where(indices < 0, indices + extent, indices)


def counting_along(x: Tensor, axis: int, dtype: DType = DType.i32) -> Tensor:
    """Each element's own index along an axis, in a shape that broadcasts to that of `x`."""
    extent = x.shape[axis]
    return reshaped(counting(x, extent, dtype), (extent,) + (1,) * (x.rank - 1 - axis))


def in_blocks(x: Tensor, axis: int, block: int) -> tuple[Tensor, Tensor]:
    """The whole blocks along an axis, which becomes `[count, block]`, and what is left over."""
    count = x.shape[axis] // block
    whole = slice_(x, 0, count * block, axis=axis)
    rest = slice_(x, count * block, axis=axis)
    return reshaped(whole, replaced(x.shape, axis, count, block)), rest


def zero_outside(taken: Tensor, indices: Tensor, extent: int, later_axes: int) -> Tensor:
    """Zeros for what was taken at indices that are negative or too great."""
    inside = in_range(indices, 0, extent - 1)
    return where(reshaped(inside, inside.shape + (1,) * later_axes), taken, filled(taken, 0))


@composite(
    "gather(f32[5, 3], [4, -1, 0, 0])",
    "gather(f32[2, 5], [[0, 1], [1, 3]], axis=1)",
    "gather(f32[5, 3], [4, -1, 5], zero_OOR=true)",
)
def gather(x: Tensor, indices: Apart, axis: int = 0, zero_OOR: bool = False) -> Tensor:
    """The slices of `x` at these indices along an axis: NumPy's `take`, and `x[indices]`.

    With `zero_OOR`, an index that is negative or too great gives zeros.
    """
    axis = axis_of(x, axis)
    if zero_OOR:
        return zero_outside(take(x, indices, axis), indices, x.shape[axis], x.rank - 1 - axis)
    check_indices(indices, x.shape[axis])
    return take(x, indices, axis)


@gather.differentiates
def _(g: Tensor, y: Tensor, x: Tensor, indices: Tensor, axis: int, zero_OOR: bool) -> Gradients:
    axis = axis_of(x, axis)
    if zero_OOR:
        g = zero_outside(g, indices, x.shape[axis], x.rank - 1 - axis)
    return put(filled(x, 0), indices, g, axis, add=True), None
