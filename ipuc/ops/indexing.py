"""Reading and writing at indices that are known only at run time. A negative index counts from
the end. One that is out of range stops the run, except in `take` and `put`, which the others are
built on.
"""

import math
from typing import Any

import numpy as np

from ipuc.dtypes import Array, DType, TensorType
from ipuc.errors import Error
from ipuc.loops.index import Index, Indices
from ipuc.loops.instructions import Expr
from ipuc.ops.arithmetic import to_dtype, where
from ipuc.ops.checks import ANYTHING, INTEGERS, NUMBERS, axis_of, broadcast, replaced, require
from ipuc.ops.creation import counting, filled
from ipuc.ops.definition import Gradients, Standardised, composite, primitive
from ipuc.ops.elementwise import widened
from ipuc.ops.logic import demand, equal
from ipuc.ops.lowering import Element, Scatter, Source
from ipuc.ops.parameters import Apart
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import expanded, flatten, reshaped


@primitive("take(f32[5, 3], [4, -1, 9])", "take(f32[2, 5], [[0, 1], [1, 3]], axis=1)")
def take(x: Tensor, indices: Apart, axis: int = 0) -> Standardised:
    """`gather`, but an index that is out of range means the nearer end."""
    axis = axis_of(x, axis)
    return Standardised(_taken(x, indices, axis), axis=axis)


def _taken(x: Tensor, indices: Tensor, axis: int) -> TensorType:
    require(INTEGERS, indices, role="indices")
    return TensorType(x.dtype, replaced(x.shape, axis, *indices.shape))


def _clamped(indices: Array, extent: int) -> Array:
    if indices.dtype == np.uint64:
        indices = np.minimum(indices, extent)
    signed = indices.astype(np.int64)
    return np.asarray(np.clip(np.where(signed < 0, signed + extent, signed), 0, extent - 1))


def _indexed(x: Source, indices: Source, axis: int, at: Indices) -> Indices:
    """The position in `x` of a position in what is taken from it."""
    end, extent = axis + indices.type.rank, max(x.type.shape[axis], 1)
    index = indices[at[axis:end]]
    if index.dtype.is_signed:
        index = index.to(DType.i64)
        index = (index < 0).select(index + extent, index).at_least(0)
    clamped = index.to(DType.u64).at_most(extent - 1)
    return (*at[:axis], Index.below(extent, clamped), *at[end:])


@take.evaluates
def _(x: Array, indices: Array, axis: int) -> Array:
    if x.shape[axis] == 0:
        return np.zeros(replaced(x.shape, axis, *indices.shape))
    return np.asarray(np.take(x, _clamped(indices, x.shape[axis]), axis))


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
    key: Any = (*[slice(None)] * axis, _clamped(indices, x.shape[axis]))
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


@composite("gather(f32[5, 3], [4, -1, 0, 0])", "gather(f32[2, 5], [[0, 1], [1, 3]], axis=1)")
def gather(x: Tensor, indices: Apart, axis: int = 0) -> Tensor:
    """The slices of `x` at these indices along an axis: NumPy's `take`, and `x[indices]`."""
    check_indices(indices, x.shape[axis_of(x, axis)])
    return take(x, indices, axis)


gather.gradient = take.gradient


def _shared_axis(x: Tensor, indices: Tensor, axis: int) -> int:
    require(INTEGERS, indices, role="indices")
    if indices.rank != x.rank:
        raise Error(f"needs indices with the rank of {x}, but was given {indices}")
    return axis_of(x, axis)


def _offsets(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Where in `flatten(x)` each index points, when the other axes keep their own positions."""
    check_indices(indices, x.shape[axis])
    offsets = from_start(indices, x.shape[axis]) * math.prod(x.shape[axis + 1 :])
    for other, own in enumerate(indices.shape):
        if other != axis and x.shape[other] != 1:
            places = reshaped(counting(x, own, DType.i64), (own,) + (1,) * (x.rank - 1 - other))
            offsets = offsets + places * math.prod(x.shape[other + 1 :])
    return offsets


@composite("take_along_axis(f32[2, 5], [[4, 0, 0], [1, -1, 2]], axis=1)")
def take_along_axis(x: Tensor, indices: Apart, axis: int = -1) -> Tensor:
    """One element for each index: along axis 1, `x[i, indices[i, j]]`. Other axes broadcast."""
    axis = _shared_axis(x, indices, axis)
    others = broadcast([replaced(each.shape, axis) for each in (x, indices)], [x, indices])
    indices = expanded(indices, (*others[:axis], indices.shape[axis], *others[axis:]))
    return take(flatten(x), _offsets(x, indices, axis))


def _scatter(x: Tensor, indices: Tensor, updates: Tensor, axis: int, add: bool) -> Tensor:
    require(NUMBERS if add else ANYTHING, x, updates)
    axis = _shared_axis(x, indices, axis)
    others = zip(replaced(indices.shape, axis), replaced(x.shape, axis), strict=True)
    if any(own > extent for own, extent in others):
        raise Error(f"needs indices that fit inside {x} on the other axes, but was given {indices}")
    offsets, updates = _offsets(x, indices, axis), expanded(updates, indices.shape)
    return reshaped(put(flatten(x), offsets, updates, add=add), x.shape)


@composite("scatter(f32[2, 5], [[4, 0, 0], [1, -1, 2]], f32[2, 3], axis=1)")
def scatter(x: Tensor, indices: Apart, updates: Tensor, axis: int = 0) -> Tensor:
    """`x`, with one update for each index: along axis 1, in `x[i, indices[i, j]]`.

    Of several updates for one place, the last wins. The other axes may be shorter than in `x`.
    """
    return _scatter(x, indices, updates, axis, add=False)


@composite("scatter_add(f32[5], [4, 0, 0, -1], f32[4])")
def scatter_add(x: Tensor, indices: Apart, updates: Tensor, axis: int = 0) -> Tensor:
    """`x`, with `updates` added at the places that `scatter` writes."""
    return _scatter(x, indices, updates, axis, add=True)


def _window(x: Tensor, start: Tensor, axis: int, size: int) -> Tensor:
    extent = x.shape[axis_of(x, axis)]
    require(INTEGERS, start, role="start")
    if start.size != 1:
        raise Error(f"needs one index for `start`, but was given {start}")
    if not 0 <= size <= extent:
        raise Error(f"cannot fit {size} elements along axis {axis} of {x}")
    start = reshaped(start, ())
    valid = in_range(start, 0, extent - size) | in_range(start, -extent, -size)
    demand(valid, start, f"{size} elements from index {{}} do not fit along axis {axis} of {x}")
    return from_start(start, extent) + counting(x, size, DType.i64)


@composite("dynamic_slice(f32[6, 3], 2, size=3)", "dynamic_slice(f32[2, 9], -4, axis=1, size=2)")
def dynamic_slice(x: Tensor, start: Apart, axis: int = 0, size: int = 1) -> Tensor:
    """`size` elements along an axis, from an index that is known only at run time."""
    return take(x, _window(x, start, axis, size), axis)


@composite("dynamic_update(f32[6, 3], f32[2, 3], 3)")
def dynamic_update(x: Tensor, update: Tensor, start: Apart, axis: int = 0) -> Tensor:
    """`x`, with `update` in the place that `dynamic_slice` reads."""
    axis = axis_of(x, axis)
    if update.rank != x.rank or replaced(update.shape, axis) != replaced(x.shape, axis):
        raise Error(f"needs an update that differs from {x} only on axis {axis}, not {update}")
    return put(x, _window(x, start, axis, update.shape[axis]), update, axis)
