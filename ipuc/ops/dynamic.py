"""Windows that start at run-time indices. `axis` is one axis or a list of them, and `start` has an
index for each. A negative one counts from the end.
"""

import numpy as np

from ipuc.dtypes import Array, Shape, TensorType
from ipuc.errors import Error
from ipuc.loops.index import Index, Indices, unflatten
from ipuc.loops.instructions import Expr
from ipuc.ops.checks import (
    ANYTHING,
    INTEGERS,
    NUMBERS,
    axes_of,
    axis_of,
    listed,
    one_for_each,
    require,
)
from ipuc.ops.creation import filled
from ipuc.ops.definition import Gradients, Standardised, composite, primitive
from ipuc.ops.elementwise import widened
from ipuc.ops.indexing import clamped_array, clamped_index, in_range
from ipuc.ops.logic import demand
from ipuc.ops.lowering import Element, Scatter, Source
from ipuc.ops.parameters import Apart, Ints
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import flatten, reshaped, slice_


def _axes(x: Tensor, start: Tensor, axis: int | Ints) -> Ints:
    """The axes, in the order of their starts."""
    require(INTEGERS, start, role="start")
    if start.size != (wanted := len(axes_of(x, axis))):
        indices = "one index" if wanted == 1 else f"{wanted} indices"
        raise Error(f"needs {indices} for `start`, but was given {start}")
    return tuple(axis_of(x, each) for each in listed(axis))


def _window_shape(x: Tensor, axes: Ints, sizes: Ints) -> Shape:
    shape = list(x.shape)
    for axis, size in zip(axes, sizes, strict=True):
        if not 0 <= size <= shape[axis]:
            raise Error(f"cannot fit {size} elements along axis {axis} of {x}")
        shape[axis] = size
    return tuple(shape)


def _key(x: Array, start: Array, axes: Ints, sizes: Ints) -> tuple[slice, ...]:
    key = [slice(None)] * x.ndim
    for index, axis, size in zip(start.reshape(-1), axes, sizes, strict=True):
        extent = x.shape[axis]
        first = min(int(clamped_array(np.asarray(index), extent)), extent - size)
        key[axis] = slice(first, first + size)
    return tuple(key)


def _within(x: Source, start: Source, axes: Ints, window: Shape, at: Indices) -> Indices:
    """The position in `x` of a position in its window."""
    position = list(at)
    for number, axis in enumerate(axes):
        index = start[unflatten(Index(number), start.type.shape)]
        position[axis] += clamped_index(index, x.type.shape[axis], window[axis])
    return tuple(position)


@primitive("take_window(f32[6, 5], [9, -4], axis=[0, 1], size=[3, 2])")
def take_window(x: Tensor, start: Apart, axis: int | Ints, size: int | Ints) -> Standardised:
    """`dynamic_slice`, but a window that does not fit moves to the nearer end."""
    axes = _axes(x, start, axis)
    sizes = one_for_each(axes, size, "size")
    return Standardised(TensorType(x.dtype, _window_shape(x, axes, sizes)), axis=axes, size=sizes)


take_window.evaluate = lambda x, start, axes, sizes: x[_key(x, start, axes, sizes)]


@take_window.differentiates
def _(g: Tensor, y: Tensor, x: Tensor, start: Tensor, axes: Ints, sizes: Ints) -> Gradients:
    return put_window(filled(x, 0), g, start, axes, add=True), None


@take_window.lowers
def _(type: TensorType, x: Source, start: Source, axes: Ints, sizes: Ints) -> Element:
    return Element(lambda _, at: x[_within(x, start, axes, type.shape, at)], 0)


@primitive(
    "put_window(f32[6, 3], f32[2, 3], 5, axis=0)",
    "put_window(f32[4, 5], f32[2, 3], [-4, 1], axis=[1, 0], add=true)",
)
def put_window(
    x: Tensor, update: Tensor, start: Apart, axis: int | Ints, add: bool = False
) -> Standardised:
    """`x`, with `update` in the place that `take_window` reads, or added there."""
    require(NUMBERS if add else ANYTHING, x, update)
    axes = _axes(x, start, axis)
    if update.rank != x.rank or update.shape != _window_shape(x, axes, _sizes(update.shape, axes)):
        named = f"axis {axes[0]}" if len(axes) == 1 else f"axes {list(axes)}"
        raise Error(f"needs an update that differs from {x} only on {named}, not {update}")
    return Standardised(x.type, axis=axes)


def _sizes(window: Shape, axes: Ints) -> Ints:
    return tuple(window[axis] for axis in axes)


@put_window.evaluates
def _(x: Array, update: Array, start: Array, axes: Ints, add: bool) -> Array:
    result, key = np.array(x), _key(x, start, axes, _sizes(update.shape, axes))
    result[key] = widened(x[key]) + widened(update) if add else update
    return result


@put_window.differentiates
def _(
    g: Tensor, y: Tensor, x: Tensor, update: Tensor, start: Tensor, axes: Ints, add: bool
) -> Gradients:
    by_x = g if add else put_window(g, filled(update, 0), start, axes)
    return by_x, take_window(g, start, axes, _sizes(update.shape, axes)), None


@put_window.lowers
def _(_: TensorType, x: Source, update: Source, start: Source, axes: Ints, add: bool) -> Scatter:
    window, combine = update.type.shape, Expr.__add__ if add else None
    return Scatter(update, lambda at: _within(x, start, axes, window, at), range(0), combine)


def _check_fit(x: Tensor, start: Tensor, axes: Ints, sizes: Ints) -> None:
    for number, (axis, size) in enumerate(zip(axes, sizes, strict=True)):
        index = start if len(axes) == 1 else slice_(flatten(start), number, number + 1)
        index, extent = reshaped(index, ()), x.shape[axis]
        valid = in_range(index, 0, extent - size) | in_range(index, -extent, -size)
        demand(valid, index, f"{size} elements from index {{}} do not fit along axis {axis} of {x}")


@composite(
    "dynamic_slice(f32[6, 3], 2, size=3)",
    "dynamic_slice(f32[2, 9], -7, axis=1, size=5, step=2)",
    "dynamic_slice(f32[4, 9], [5, 1], axis=[1, 0], size=[4, 2])",
)
def dynamic_slice(
    x: Tensor, start: Apart, axis: int | Ints = 0, size: int | Ints = 1, step: int | Ints = 1
) -> Tensor:
    """`x[start : start + size : step]` along each axis. If it does not fit, the run stops."""
    axes = _axes(x, start, axis)
    _check_fit(x, start, axes, one_for_each(axes, size, "size"))
    window = take_window(x, start, axes, size)
    for each, stride in zip(axes, one_for_each(axes, step, "step"), strict=True):
        if stride < 1:
            raise Error(f"needs a step of at least 1, but was given {stride}")
        window = window if stride == 1 else slice_(window, step=stride, axis=each)
    return window


@composite(
    "dynamic_update(f32[6, 3], f32[2, 3], 3)",
    "dynamic_update(f32[4, 9], f32[2, 3], [1, -3], axis=[0, 1])",
)
def dynamic_update(x: Tensor, update: Tensor, start: Apart, axis: int | Ints = 0) -> Tensor:
    """`x`, with `update` in the place that `dynamic_slice` reads."""
    axes = _axes(x, start, axis)
    if update.rank == x.rank:  # Or else `put_window` refuses it.
        _check_fit(x, start, axes, _sizes(update.shape, axes))
    return put_window(x, update, start, axes)
