"""Padding."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ipuc.dtypes import Array, DType, TensorType
from ipuc.errors import Error
from ipuc.loops.code import Code
from ipuc.loops.index import Index, Indices
from ipuc.loops.instructions import Expr
from ipuc.ops.arithmetic import where
from ipuc.ops.checks import ANYTHING, replaced, require
from ipuc.ops.creation import filled
from ipuc.ops.definition import Gradients, as_tensor, composite, primitive
from ipuc.ops.indexing import take
from ipuc.ops.lowering import Element, Source
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import broadcast_to, concat, reshaped, slice_

Pair = tuple[int, int]

_SHORT_ROW = 8


@primitive("border(f32[2, 3, 4], f32[], [[0, 1], [2, 2], [0, 0]])")
def border(x: Tensor, fill: Tensor, widths: tuple[Pair, ...]) -> TensorType:
    """`x` inside a border of one scalar, which is `[before, after]` wide along each axis."""
    require(ANYTHING, x, fill)
    if fill.rank:
        raise Error(f"needs a scalar to fill with, but was given {fill}")
    if len(widths) != x.rank or any(min(pair) < 0 for pair in widths):
        raise Error(f"needs two widths that are not negative for each axis of {x}")
    extents = zip(x.shape, widths, strict=True)
    return TensorType(x.dtype, tuple(extent + sum(pair) for extent, pair in extents))


border.evaluate = lambda x, fill, widths: np.pad(x, widths, constant_values=fill) if widths else x


@border.differentiates
def _(g: Tensor, y: Tensor, x: Tensor, fill: Tensor, widths: tuple[Pair, ...]) -> Gradients:
    inside = filled(x, True, TensorType(DType.bool, x.shape))
    by_x = bordered(g, [(-before, -after) for before, after in widths], 0)
    return by_x, where(border(inside, False, widths), 0, g)


@border.lowers
def _(_: TensorType, x: Source, fill: Source, widths: tuple[Pair, ...]) -> Element:
    def at(code: Code, position: Indices) -> Expr:
        inside, nearest = code.constant(bool(x.type.size), DType.bool), []
        for index, extent, (before, after) in zip(position, x.type.shape, widths, strict=True):
            if (before or after) and extent:
                # As an unsigned word, a position before the start lies past the end.
                shifted = (index - before).value(code).to(DType.u64)
                inside &= shifted < extent
                index = Index.below(extent, shifted.at_most(extent - 1))
            nearest.append(index)
        return inside.select(x[tuple(nearest)], fill[()])

    return Element(at, 1)


def bordered(x: Tensor, widths: Sequence[Pair], fill: Tensor | float) -> Tensor:
    """`x` with a border where one is needed. A negative width cuts that much off instead."""
    for axis, (before, after) in enumerate(widths):
        if before < 0 or after < 0:
            start, stop = max(-before, 0), x.shape[axis] + min(after, 0)
            if stop < start:  # The cut goes on into the other side's border.
                shape = [n + sum(pair) for n, pair in zip(x.shape, widths, strict=True)]
                return broadcast_to(as_tensor(x.builder, fill, x.dtype), shape)
            x = slice_(x, start, stop, axis=axis)
            widths = [*widths[:axis], (max(before, 0), max(after, 0)), *widths[axis + 1 :]]
    fill = as_tensor(x.builder, fill, x.dtype)
    for axis, (before, after) in enumerate(widths):
        # Vectors run along the innermost axis, where a test for each lane would be slow.
        if (before or after) and math.prod(x.shape[axis + 1 :]) == 1:
            x = bordered(x, [*widths[:axis], (0, 0), *widths[axis + 1 :]], fill)
            left, right = (broadcast_to(fill, replaced(x.shape, axis, n)) for n in (before, after))
            return _between(left, x, right, axis)
    return border(x, fill, widths) if any(map(any, widths)) else x


def _between(left: Tensor, x: Tensor, right: Tensor, axis: int) -> Tensor:
    parts = tuple(part for part in (left, x, right) if part.shape[axis])
    joined: Tensor = concat.function(parts, axis)  # No composite may be left by now.
    return joined


@composite(
    "pad(f32[2, 3], [[0, 1], [2, 2]], constant_values=-1)",
    "pad(f32[2, 3, 2], [[1, 0], [1, 2], [0, 0]])",
    'pad(f32[2, 4], [[0, 1], [3, 2]], mode="reflect")',
)
def pad(
    x: Tensor,
    pad_width: int | Pair | tuple[Pair, ...],
    constant_values: Tensor | None = None,
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant",
) -> Tensor:
    """`x` with `[before, after]` more elements along each axis: zeros, or this scalar.

    One pair, or one number, stands for all axes. The other modes repeat elements, as NumPy's do.
    """
    given = np.array(pad_width, object)
    if given.shape not in ((), (2,), (1, 2), (x.rank, 2)) or (given < 0).any():
        raise Error(f"needs two widths that are not negative for each axis of {x}")
    widths = [(before, after) for before, after in np.broadcast_to(given, (x.rank, 2))]
    if constant_values is not None:
        require(ANYTHING, x, constant_values)
        if constant_values.rank:
            raise Error(f"needs a scalar for `constant_values`, but was given {constant_values}")
        if mode != "constant":
            raise Error(f'has no use for `constant_values` in the mode "{mode}"')
    if mode == "constant":
        return _by_long_rows(x, widths, constant_values or filled(x, 0, TensorType(x.dtype)))
    for axis, pair in enumerate(widths):
        if any(pair):
            if not x.shape[axis]:
                raise Error(f"has nothing to repeat along axis {axis} of {x}")
            sources = np.pad(np.arange(x.shape[axis], dtype=np.int32), pair, mode)
            x = _repeating(x, sources, pair, axis)
    return x


def _by_long_rows(x: Tensor, widths: Sequence[Pair], fill: Tensor) -> Tensor:
    """`bordered`, where short last axes, such as a pixel's colours, join the one before them."""
    axis = max((axis for axis, pair in enumerate(widths) if any(pair)), default=0)
    inner = math.prod(x.shape[axis + 1 :])
    if not 1 < inner < _SHORT_ROW:
        return bordered(x, widths, fill)
    rows = reshaped(x, (*x.shape[:axis], x.shape[axis] * inner))
    before, after = widths[axis]
    rows = bordered(rows, [*widths[:axis], (before * inner, after * inner)], fill)
    return reshaped(rows, tuple(n + sum(pair) for n, pair in zip(x.shape, widths, strict=True)))


def _repeating(x: Tensor, sources: Array, widths: Pair, axis: int) -> Tensor:
    """`sources` has the index in `x` of each element along the padded axis."""
    if math.prod(x.shape[axis + 1 :]) > 1:
        return take(x, sources, axis)
    left, _, right = np.split(sources, [widths[0], len(sources) - widths[1]])
    # Only the ends need a gather.
    return _between(take(x, left, axis), x, take(x, right, axis), axis)
