"""Views, which only map positions, and the ops that cut and join tensors."""

import itertools
import math

import numpy as np

from ipuc.dtypes import Array, Shape, TensorType
from ipuc.errors import Error
from ipuc.loops import index
from ipuc.loops.index import Indices
from ipuc.loops.instructions import Expr
from ipuc.ops.checks import (
    ANYTHING,
    NUMBERS,
    axes_of,
    axis_of,
    listed,
    one_for_each,
    replaced,
    require,
    stretches_to,
)
from ipuc.ops.creation import filled
from ipuc.ops.definition import Gradients, Standardised, composite, primitive
from ipuc.ops.elementwise import stretched, widened
from ipuc.ops.lowering import Element, Scatter, Source
from ipuc.ops.parameters import Axes, Ints
from ipuc.ops.tensor import Tensor

Bound = int | None

_MOST_PARTS = 1 << 16


@primitive("reshape(f32[4, 6], [2, -1, 3])")
def reshape(x: Tensor, shape: Ints | int) -> Standardised:
    """The elements of `x`, in row-major order, in another shape. One extent may be -1."""
    given = shape = listed(shape)
    known = -math.prod(shape)
    if shape.count(-1) == 1 and known > 0:
        shape = replaced(shape, shape.index(-1), x.size // known)
    if min(shape, default=0) < 0 or math.prod(shape) != x.size:
        raise Error(f"cannot put the {x.size} elements of {x} in the shape {list(given)}")
    return Standardised(TensorType(x.dtype, shape), shape=shape)


reshape.evaluate = np.reshape
reshape.gradient = lambda g, y, x, shape: reshaped(g, x.shape)


@reshape.lowers
def _(_: TensorType, x: Source, shape: Ints) -> Element:
    return Element(lambda _, at: x[index.unflatten(index.flatten(at, shape), x.type.shape)], 0)


def reshaped(x: Tensor, shape: Shape) -> Tensor:
    """A reshape, where one is needed."""
    return x if x.shape == shape else reshape(x, shape)


def with_rank(x: Tensor, rank: int) -> Tensor:
    """`x` with the leading axes of length 1 that broadcasting would give it."""
    return reshaped(x, (1,) * (rank - x.rank) + x.shape)


@primitive("transpose(f32[5, 9])", "transpose(f32[2, 3, 4], [1, 2, 0])")
def transpose(x: Tensor, axes: Ints | None = None) -> Standardised:
    """`x` with its axes in this order; by default, reversed."""
    order = tuple(range(x.rank))[::-1] if axes is None else tuple(axis_of(x, a) for a in axes)
    if sorted(order) != list(range(x.rank)):
        raise Error(f"needs each axis of {x} once, but was given {list(axes or ())}")
    return Standardised(TensorType(x.dtype, tuple(x.shape[axis] for axis in order)), axes=order)


def inverse(axes: Ints) -> Ints:
    return tuple(axes.index(axis) for axis in range(len(axes)))


transpose.evaluate = np.transpose
transpose.gradient = lambda g, y, x, axes: transpose(g, inverse(axes))
transpose.lower = lambda _, x, axes: Element(
    lambda _, at: x[tuple(at[axis] for axis in inverse(axes))], 0
)


@primitive("channels_first(f32[2, 4, 5, 3])")
def channels_first(x: Tensor) -> TensorType:
    """`x` with its last axis moved to second place, as from NHWC to NCHW.

    Unlike `transpose`, it asks that what is computed from it stay channels-last in memory.
    """
    if x.rank < 2:
        raise Error(f"needs axes for a batch and for channels, but was given {x}")
    return TensorType(x.dtype, tuple(x.shape[axis] for axis in channels_first_axes(x.rank)))


def channels_first_axes(rank: int) -> Ints:
    return (0, rank - 1, *range(1, rank - 1))


def channels_last(x: Tensor) -> Tensor:
    return transpose(x, inverse(channels_first_axes(x.rank)))


channels_first.evaluate = lambda x: np.moveaxis(x, -1, 1)
channels_first.gradient = lambda g, y, x: channels_last(g)
channels_first.lower = lambda type, x: transpose.lower(type, x, channels_first_axes(type.rank))


@primitive("broadcast_to(f32[3, 1], [2, 3, 5])")
def broadcast_to(x: Tensor, shape: Ints) -> TensorType:
    """`x`, repeated as broadcasting would to give this shape."""
    if min(shape, default=0) < 0 or not stretches_to(x.shape, shape):
        raise Error(f"cannot broadcast {x} to the shape {list(shape)}")
    return TensorType(x.dtype, shape)


broadcast_to.evaluate = np.broadcast_to
broadcast_to.gradient = lambda g, y, x, shape: g
broadcast_to.lower = lambda _, x, shape: Element(lambda _, at: stretched(x, at), 0)


def expanded(x: Tensor, shape: Shape) -> Tensor:
    """A broadcast, where one is needed."""
    return x if x.shape == shape else broadcast_to(x, shape)


@primitive("slice(f32[3, 9], 2, 8, 2, axis=1)", "slice(f32[9], step=-1)", name="slice")
def slice_(
    x: Tensor, start: Bound = None, stop: Bound = None, step: int = 1, axis: int = 0
) -> Standardised:
    """`x[start:stop:step]` along one axis."""
    axis = axis_of(x, axis)
    return Standardised(_sliced(x, start, stop, step, axis), axis=axis)


def _sliced(x: Tensor, start: Bound, stop: Bound, step: int, axis: int) -> TensorType:
    if step == 0:
        raise Error("needs a step that is not 0")
    return TensorType(x.dtype, replaced(x.shape, axis, len(range(x.shape[axis])[start:stop:step])))


def _key(start: Bound, stop: Bound, step: int, axis: int) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop, step))


def _within(x: Source, at: Indices, start: Bound, stop: Bound, step: int, axis: int) -> Indices:
    """The position in `x` of a position in its slice."""
    chosen = range(x.type.shape[axis])[start:stop:step]
    step = step if len(chosen) > 1 else 0  # A step that is never taken may be of any size.
    return (*at[:axis], at[axis] * step + chosen.start, *at[axis + 1 :])


slice_.evaluate = lambda x, *where: x[_key(*where)]
slice_.lower = lambda _, x, *where: Element(lambda _, at: x[_within(x, at, *where)], 0)


@primitive(
    "update_slice(f32[3, 9], f32[3, 3], 2, 8, 2, axis=1)",
    "update_slice(f32[9], f32[4], 5, add=true)",
)
def update_slice(
    x: Tensor,
    update: Tensor,
    start: Bound = None,
    stop: Bound = None,
    step: int = 1,
    axis: int = 0,
    add: bool = False,
) -> Standardised:
    """`x`, with `update` in the place of `x[start:stop:step]` along one axis, or added to it."""
    require(NUMBERS if add else ANYTHING, x, update)
    axis = axis_of(x, axis)
    if update.type != (part := _sliced(x, start, stop, step, axis)):
        raise Error(f"needs {part} for that part of {x}, but was given {update}")
    return Standardised(x.type, axis=axis)


slice_.gradient = lambda g, y, x, *where: update_slice(filled(x, 0), g, *where, add=True)


@update_slice.evaluates
def _(x: Array, update: Array, start: Bound, stop: Bound, step: int, axis: int, add: bool) -> Array:
    result, key = np.array(x), _key(start, stop, step, axis)
    result[key] = widened(x[key]) + widened(update) if add else update
    return result


@update_slice.differentiates
def _(g: Tensor, y: Tensor, x: Tensor, update: Tensor, *attributes: int) -> Gradients:
    *where, add = attributes
    return g if add else update_slice(g, filled(update, 0), *where), slice_(g, *where)


@update_slice.lowers
def _(_: TensorType, x: Source, update: Source, *attributes: int) -> Scatter:
    *where, add = attributes
    return Scatter(
        update, lambda at: _within(x, at, *where), range(0), Expr.__add__ if add else None
    )


@composite("flatten(f32[2, 3, 4])")
def flatten(x: Tensor) -> Tensor:
    """`x` with one axis."""
    return reshape(x, (x.size,))


@composite("squeeze(f32[1, 3, 1])", "squeeze(f32[1, 3, 1], axis=-1)")
def squeeze(x: Tensor, axis: Axes = None) -> Tensor:
    """`x` without these axes of length 1; by default, without any."""
    axes = axes_of(x, axis)
    if axis is not None and any(x.shape[each] != 1 for each in axes):
        longer = next(each for each in axes if x.shape[each] != 1)
        raise Error(f"can only remove axes of length 1, not axis {longer} of {x}")
    return reshape(x, [n for each, n in enumerate(x.shape) if n != 1 or each not in axes])


@composite("expand_dims(f32[3, 4], 1)")
def expand_dims(x: Tensor, axis: int | Ints) -> Tensor:
    """`x` with new axes of length 1, at these places in the result."""
    shape = list(x.shape)
    for each in axes_of(x, axis, x.rank + len(listed(axis))):
        shape.insert(each, 1)
    return reshape(x, shape)


@composite("swapaxes(f32[2, 3, 4], 0, -1)")
def swapaxes(x: Tensor, axis1: int, axis2: int) -> Tensor:
    """`x` with two axes exchanged."""
    first, second = axis_of(x, axis1), axis_of(x, axis2)
    swap = {first: second, second: first}
    return transpose(x, [swap.get(axis, axis) for axis in range(x.rank)])


@composite("flip(f32[3, 11])", "flip(f32[3, 11], axis=0)")
def flip(x: Tensor, axis: Axes = None) -> Tensor:
    """`x` reversed along these axes; by default, along all."""
    for each in axes_of(x, axis):
        x = slice_(x, step=-1, axis=each)
    return x


@composite("tile(f32[2, 3], [2, 3])")
def tile(x: Tensor, reps: Ints | int) -> Tensor:
    """`x`, laid end to end this many times along each of its last axes."""
    if min(listed(reps), default=0) < 0:
        raise Error(f"needs counts that are not negative, but was given {list(listed(reps))}")
    rank = max(x.rank, len(listed(reps)))
    shape, counts = ((1,) * (rank - len(each)) + each for each in (x.shape, listed(reps)))
    spaced = reshape(x, [n for extent in shape for n in (1, extent)])
    pairs = list(zip(counts, shape, strict=True))
    return reshape(
        broadcast_to(spaced, [n for pair in pairs for n in pair]), [a * b for a, b in pairs]
    )


@composite("split(f32[4, 6], 3, axis=-1)", "split(f32[9], [2, 5])", gives_list=True)
def split(x: Tensor, indices_or_sections: int | Ints, axis: int = 0) -> list[Tensor]:
    """`x` cut along an axis: into this many equal parts, or before each of a list of indices."""
    extent, cuts = x.shape[axis_of(x, axis)], indices_or_sections
    if isinstance(cuts, int):
        if cuts < 1 or extent % cuts:
            raise Error(f"cannot cut axis {axis} of {x} into {cuts} equal parts")
        if cuts > _MOST_PARTS:
            raise Error(f"can give {_MOST_PARTS:,} parts, but was asked for {cuts:,}")
        cuts = tuple(extent // cuts * part for part in range(1, cuts))
    return [slice_(x, a, b, axis=axis) for a, b in itertools.pairwise((0, *cuts, extent))]


@composite("concat([f32[2, 3], f32[2, 9], f32[2, 1]], axis=1)")
def concat(tensors: tuple[Tensor, ...], axis: int = 0) -> Tensor:
    """The tensors, joined along an axis that they have."""
    if not tensors:
        raise Error("needs at least one tensor")
    require(ANYTHING, *tensors)
    first, axis = tensors[0], axis_of(tensors[0], axis)
    for other in tensors:
        if other.rank != first.rank or replaced(other.shape, axis) != replaced(first.shape, axis):
            raise Error(f"cannot join {first} and {other} along axis {axis}")
    ends = list(itertools.accumulate(tensor.shape[axis] for tensor in tensors))
    whole = filled(first, 0, TensorType(first.dtype, replaced(first.shape, axis, ends[-1])))
    for tensor, end in zip(tensors, ends, strict=True):
        whole = update_slice(whole, tensor, end - tensor.shape[axis], end, axis=axis)
    return whole


@concat.differentiates
def _(g: Tensor, y: Tensor, tensors: tuple[Tensor, ...], axis: int) -> Gradients:
    ends = list(itertools.accumulate(tensor.shape[axis] for tensor in tensors))
    return split.apply(g.builder, g, ends[:-1], axis)


@composite("roll(f32[3, 11], 4, axis=1)", "roll(f32[3, 4], [-1, 6], [0, 1])", "roll(f32[3, 4], 5)")
def roll(x: Tensor, shift: Ints | int, axis: Axes = None) -> Tensor:
    """`x` moved along these axes, with what leaves at the end coming in at the start.

    Without an axis, the elements move in row-major order.
    """
    if axis is None:
        return reshaped(roll(flatten(x), shift, 0), x.shape)
    axes = [axis_of(x, each) for each in listed(axis)]
    for each, steps in zip(axes, one_for_each(axes, shift, "shift"), strict=True):
        if cut := -steps % max(x.shape[each], 1):
            x = concat([slice_(x, cut, axis=each), slice_(x, 0, cut, axis=each)], each)
    return x


@composite("stack([f32[2, 3], f32[2, 3]], axis=1)")
def stack(tensors: tuple[Tensor, ...], axis: int = 0) -> Tensor:
    """The tensors, joined along a new axis."""
    if not tensors:
        raise Error("needs at least one tensor")
    for other in tensors:
        if other.shape != tensors[0].shape:
            raise Error(f"needs one shape, but was given {tensors[0]} and {other}")
    return concat([expand_dims(tensor, axis) for tensor in tensors], axis)


VIEWS = (reshape, transpose, channels_first, broadcast_to, slice_)
"""The primitives that only rearrange their operand's elements."""
