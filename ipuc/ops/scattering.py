"""Reading and writing with one index for each element: along axis 1, `x[i, indices[i, j]]`.

An index that is out of range stops the run, except in `take_elements` and `put_elements`, which
the others are built on.
"""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from ipuc.dtypes import Array, DType, Shape, TensorType
from ipuc.errors import Error
from ipuc.loops.index import Index, Indices
from ipuc.loops.instructions import Expr
from ipuc.ops.arithmetic import cast, greatest, least, maximum, to_dtype, where, widen
from ipuc.ops.checks import (
    ANYTHING,
    FLOATS,
    INTEGERS,
    NUMBERS,
    axis_of,
    broadcast,
    replaced,
    require,
    stretches_to,
)
from ipuc.ops.creation import counting, filled
from ipuc.ops.definition import Gradients, Standardised, composite, primitive
from ipuc.ops.elementwise import widened
from ipuc.ops.indexing import check_indices, clamped_array, clamped_index, zero_outside
from ipuc.ops.logic import equal, isnan
from ipuc.ops.lowering import Element, Scatter, Source
from ipuc.ops.parameters import Apart
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import expanded, reshaped

_COMBINING: dict[str, tuple[np.ufunc, Callable[[Expr, Expr], Expr]]] = {
    "sum": (np.add, Expr.__add__),
    "mul": (np.multiply, Expr.__mul__),
    "min": (np.minimum, least),
    "max": (np.maximum, greatest),
}


def _shared_axis(x: Tensor, indices: Tensor, axis: int) -> int:
    require(INTEGERS, indices, role="indices")
    if indices.rank != x.rank:
        raise Error(f"needs indices with the rank of {x}, but was given {indices}")
    return axis_of(x, axis)


def _require_inside(x: Tensor, indices: Tensor, axis: int, stretches: bool) -> None:
    others = zip(replaced(indices.shape, axis), replaced(x.shape, axis), strict=True)
    if any(own > extent and not (stretches and extent == 1) for own, extent in others):
        raise Error(f"needs indices that fit inside {x} on the other axes, but was given {indices}")


def _key(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    grid: tuple[Array, ...] = np.indices(indices.shape, sparse=True)
    key = [own * (extent != 1) for own, extent in zip(grid, x.shape, strict=True)]
    key[axis] = clamped_array(indices, x.shape[axis])
    return tuple(key)


def _indexed(x: Source, indices: Source, axis: int, at: Indices) -> Indices:
    shape = x.type.shape
    position = [Index() if extent == 1 else own for own, extent in zip(at, shape, strict=True)]
    position[axis] = clamped_index(indices[at], shape[axis])
    return tuple(position)


@primitive("take_elements(f32[2, 5], [[4, 0, 9], [1, -1, 2]], axis=1)")
def take_elements(x: Tensor, indices: Apart, axis: int = 0) -> Standardised:
    """One element for each index. One that is out of range means the nearer end.

    On the other axes, `x` may be longer than the indices, or have length 1.
    """
    axis = _shared_axis(x, indices, axis)
    _require_inside(x, indices, axis, stretches=True)
    return Standardised(TensorType(x.dtype, indices.shape), axis=axis)


@take_elements.evaluates
def _(x: Array, indices: Array, axis: int) -> Array:
    return x[_key(x, indices, axis)] if x.size else np.zeros(indices.shape)


@take_elements.differentiates
def _(g: Tensor, y: Tensor, x: Tensor, indices: Tensor, axis: int) -> Gradients:
    return put_elements(filled(x, 0), indices, g, axis, "sum"), None


@take_elements.lowers
def _(_: TensorType, x: Source, indices: Source, axis: int) -> Element:
    return Element(lambda _, at: x[_indexed(x, indices, axis, at)], 4)


@primitive(
    "put_elements(f32[2, 5], [[4, 0, 0], [1, -1, 9]], f32[2, 3], axis=1)",
    'put_elements(f32[3, 2], [[2, 0], [2, 1], [0, 0]], f32[3, 2], reduction="max")',
)
def put_elements(
    x: Tensor,
    indices: Apart,
    updates: Tensor,
    axis: int = 0,
    reduction: Literal["none", "sum", "mul", "min", "max"] = "none",
) -> Standardised:
    """`x`, with `updates` in the places that `take_elements` reads, or combined there in order."""
    require(NUMBERS if reduction in ("sum", "mul") else ANYTHING, x, updates)
    axis = _shared_axis(x, indices, axis)
    _require_inside(x, indices, axis, stretches=True)
    if updates.shape != indices.shape:
        raise Error(f"needs one update for each of {indices}, but was given {updates}")
    return Standardised(x.type, axis=axis)


@put_elements.evaluates
def _(x: Array, indices: Array, updates: Array, axis: int, reduction: str) -> Array:
    if not x.size:
        return x
    result = np.array(widened(x))
    # NumPy keeps the order of updates only along one axis.
    places = np.ravel_multi_index(_key(x, indices, axis), x.shape).reshape(-1)
    flat, values = result.reshape(-1), widened(updates).reshape(-1)
    if reduction == "none":
        flat[places] = values
    else:
        _COMBINING[reduction][0].at(flat, places, values)
    return flat.reshape(x.shape)


@put_elements.differentiates
def _(
    g: Tensor, y: Tensor, x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: str
) -> Gradients:
    def taken(whole: Tensor) -> Tensor:
        return take_elements(whole, indices, axis)

    def combined(whole: Tensor, parts: Tensor, how: str = "sum") -> Tensor:
        return put_elements(whole, indices, parts, axis, how)

    if reduction == "sum":
        return g, None, taken(g)
    if reduction == "none":
        turns = reshaped(counting(g, indices.size), indices.shape)
        winners = combined(filled(g, -1, TensorType(DType.i32, x.shape)), turns, "none")
        return where(winners < 0, g, 0), None, where(equal(taken(winners), turns), taken(g), 0)
    if reduction == "mul":
        # Each factor gets the product of the others, found without dividing by a zero.
        x_zero, zero = equal(x, 0), equal(updates, 0)
        zeros = combined(cast(x_zero, DType.i32), cast(zero, DType.i32))
        rest = g * combined(where(x_zero, 1, x), where(zero, 1, updates), "mul")
        by_zeros, by_others = where(equal(zeros, 1), rest, 0), g * y
        by_x = where(x_zero, by_zeros, by_others / where(x_zero, 1, x))
        return by_x, None, where(zero, taken(by_zeros), taken(by_others) / where(zero, 1, updates))
    x_won, won = equal(x, y) | isnan(x), equal(updates, taken(y)) | isnan(updates)
    ties = combined(cast(x_won, x.dtype.wide), cast(won, x.dtype.wide))
    share = to_dtype(widen(g) / ties, x.dtype)
    return where(x_won, share, 0), None, where(won, taken(share), 0)


@put_elements.lowers
def _(
    _: TensorType, x: Source, indices: Source, updates: Source, axis: int, reduction: str
) -> Scatter:
    extents = enumerate(zip(indices.type.shape, x.type.shape, strict=True))
    shared = [axis, *(other for other, (own, extent) in extents if own > extent)]
    colliding = range(min(shared), max(shared) + 1)
    combine = None if reduction == "none" else _COMBINING[reduction][1]
    return Scatter(updates, lambda at: _indexed(x, indices, axis, at), colliding, combine)


@composite("take_along_axis(f32[2, 5], [[4, 0, 0], [1, -1, 2]], axis=1)")
def take_along_axis(x: Tensor, indices: Apart, axis: int = -1) -> Tensor:
    """One element for each index. The other axes broadcast."""
    axis = _shared_axis(x, indices, axis)
    others = broadcast([replaced(each.shape, axis) for each in (x, indices)], [x, indices])
    check_indices(indices, x.shape[axis])
    shape = (*others[:axis], indices.shape[axis], *others[axis:])
    return take_elements(x, expanded(indices, shape), axis)


@composite(
    "groupedgather(f32[2, 5, 3], [[4, 0], [1, -1]])",
    "groupedgather(f32[2, 3, 4], [[4, 0], [1, -1]], axis=2, zero_OOR=true)",
)
def groupedgather(x: Tensor, indices: Apart, axis: int = 1, zero_OOR: bool = False) -> Tensor:
    """A `gather` for each group along the first axis of `x` and of `indices`."""
    axis = axis_of(x, axis)
    if axis == 0:
        raise Error("cannot gather along axis 0, which holds the groups")
    if indices.shape[:1] != x.shape[:1]:
        raise Error(f"needs indices for each group of {x}, but was given {indices}")
    count = math.prod(indices.shape[1:])
    spread = reshaped(indices, replaced((x.shape[0],) + (1,) * (x.rank - 1), axis, count))
    if zero_OOR:
        taken = take_elements(x, expanded(spread, replaced(x.shape, axis, count)), axis)
        taken = zero_outside(taken, spread, x.shape[axis], 0)
    else:
        taken = take_along_axis(x, spread, axis)
    return reshaped(taken, replaced(x.shape, axis, *indices.shape[1:]))


def _scatter(x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: str) -> Tensor:
    axis = _shared_axis(x, indices, axis)
    _require_inside(x, indices, axis, stretches=False)
    check_indices(indices, x.shape[axis])
    return put_elements(x, indices, expanded(updates, indices.shape), axis, reduction)


@composite("scatter(f32[2, 5], [[4, 0, 0], [1, -1, 2]], f32[2, 3], axis=1)")
def scatter(x: Tensor, indices: Apart, updates: Tensor, axis: int = 0) -> Tensor:
    """`x`, with one update for each index: NumPy's `put_along_axis`, and ONNX's ScatterElements.

    Of several updates for one place, the last wins. The other axes may be shorter than in `x`.
    """
    return _scatter(x, indices, updates, axis, "none")


@composite("scatter_add(f32[5], [4, 0, 0, -1], f32[4])")
def scatter_add(x: Tensor, indices: Apart, updates: Tensor, axis: int = 0) -> Tensor:
    """`x`, with `updates` added at the places that `scatter` writes."""
    return _scatter(x, indices, updates, axis, "sum")


@composite(
    "scatter_reduce(f32[5, 3], [3, 0, 3, 1, 0], axis_size=4)",
    'scatter_reduce(f32[5, 3], [3, 0, 3, 1, 0], "mean", axis_size=4)',
    'scatter_reduce(f32[2, 3, 2], [[0, 0, 2], [1, 1, 1]], "min", axis=1, axis_size=3)',
    'scatter_reduce(f32[2, 3], [[0, 0, 3], [1, -1, 1]], "mul", f32[2, 4], axis=1)',
)
def scatter_reduce(
    x: Tensor,
    indices: Apart,
    reduction: Literal["sum", "mean", "mul", "min", "max", "none"] = "sum",
    initial_values: Tensor | None = None,
    axis: int = 0,
    axis_size: int | None = None,
) -> Tensor:
    """Combines the elements of `x` that have one index along an axis. With "none", the last wins.

    Each of `initial_values` counts as one more element. Without them, the axis has `axis_size`
    places, and one that gets nothing is 0. A vector of indices lies along the axis. Others
    broadcast over the last axes of `x`, so the axes before `axis` may hold groups.
    """
    axis = axis_of(x, axis)
    own = (1,) * axis + indices.shape if indices.rank == 1 else indices.shape
    own += (1,) * (x.rank - len(own))
    if not stretches_to(own, x.shape):
        raise Error(f"cannot spread the indices {indices} over {x}")
    indices, shape = reshaped(indices, own), _result_shape(x, initial_values, axis, axis_size)
    check_indices(indices, shape[axis])
    how = "sum" if reduction == "mean" else reduction
    if initial_values is None:
        lowest, highest = x.dtype.limits
        neutral = {"mul": 1, "min": highest, "max": lowest}.get(how, 0)
        start = filled(x, neutral, TensorType(x.dtype, shape))
    else:
        start = initial_values
    if reduction == "mean":
        require(FLOATS, x, start)
        totals = put_elements(widen(start), expanded(indices, x.shape), widen(x), axis, how)
        counts = _counts(indices, x.shape, shape, axis) + int(initial_values is not None)
        return to_dtype(totals / cast(maximum(counts, 1), totals.dtype), x.dtype)
    result = put_elements(start, expanded(indices, x.shape), x, axis, how)
    if initial_values is None and how in ("mul", "min", "max"):
        return where(_counts(indices, x.shape, shape, axis) > 0, result, filled(result, 0))
    return result


def _result_shape(x: Tensor, initial: Tensor | None, axis: int, size: int | None) -> Shape:
    if initial is None:
        if size is None or size < 0:
            raise Error("needs `initial_values`, or an `axis_size` that is not negative")
        return replaced(x.shape, axis, size)
    if initial.rank != x.rank or any(
        own > extent
        for own, extent in zip(replaced(x.shape, axis), replaced(initial.shape, axis), strict=True)
    ):
        raise Error(f"needs initial values that cover {x} on the other axes, not {initial}")
    if size not in (None, initial.shape[axis]):
        raise Error(f"was given the `axis_size` {size}, but initial values of type {initial}")
    return initial.shape


def _counts(indices: Tensor, source: Shape, result: Shape, axis: int) -> Tensor:
    """How many elements each place gets, with length 1 on the axes where that cannot vary."""
    is_even = [own == 1 and a == b for own, a, b in zip(indices.shape, source, result, strict=True)]
    is_even[axis] = False
    source, result = (
        tuple(1 if even else extent for even, extent in zip(is_even, shape, strict=True))
        for shape in (source, result)
    )
    zeros, ones = (
        filled(indices, value, TensorType(DType.i32, shape))
        for value, shape in ((0, result), (1, source))
    )
    return put_elements(zeros, expanded(indices, source), ones, axis, "sum")
