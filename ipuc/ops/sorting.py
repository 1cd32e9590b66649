"""Sorting and selecting. Equal elements keep their order, and NaN is greater than all numbers."""

import math
from typing import Literal

import numpy as np

from ipuc.dtypes import Array, DType, TensorType
from ipuc.errors import Error
from ipuc.loops.code import Code
from ipuc.loops.index import Index, Indices, chunks
from ipuc.loops.instructions import Expr
from ipuc.loops.ranking import place_of_rank
from ipuc.loops.sorting import Sorter, key_type, sort_key
from ipuc.ops.arithmetic import where
from ipuc.ops.checks import ANYTHING, axes_of, axis_of, replaced, require
from ipuc.ops.definition import Standardised, composite, primitive
from ipuc.ops.elementwise import widened
from ipuc.ops.indexing import counting_along, in_blocks
from ipuc.ops.logic import isnan
from ipuc.ops.lowering import Element, Procedure, Source, Workshop
from ipuc.ops.parameters import Axes
from ipuc.ops.reductions import argmax
from ipuc.ops.scattering import take_elements
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import concat, reshaped, slice_, transpose

_BLOCK = 1 << 16
"""A much longer row is searched for its top elements in blocks, which workers can share."""
_MOST_PIVOTS = 32
_LONG_ROW = 128


def _require_countable(x: Tensor, axis: int) -> None:
    if x.shape[axis] > DType.i32.limits[1]:
        raise Error(f"gives `i32` indices, which cannot count along axis {axis} of {x}")


@primitive("argsort(f32[3, 70])", "argsort(i32[9, 2], axis=0, descending=true, k=4)")
def argsort(
    x: Tensor, axis: int = -1, descending: bool = False, k: int | None = None
) -> Standardised:
    """The `i32` indices that put `x` in order along an axis, or only the first `k` of them."""
    axis = axis_of(x, axis)
    _require_countable(x, axis)
    if k is not None and not 0 <= k <= x.shape[axis]:
        raise Error(f"cannot take {k} elements along axis {axis} of {x}")
    shape = x.shape if k is None else replaced(x.shape, axis, k)
    return Standardised(TensorType(DType.i32, shape), axis=axis)


@argsort.evaluates
def _(x: Array, axis: int, descending: bool, k: int | None) -> Array:
    if descending:  # Flipped twice, ties are in their first order again.
        backward = np.argsort(np.flip(widened(x), axis), axis, stable=True)
        order = x.shape[axis] - 1 - np.flip(backward, axis)
    else:
        order = np.argsort(widened(x), axis, stable=True)
    return np.take(order, np.arange(x.shape[axis])[:k], axis)


@argsort.lowers
def _(type: TensorType, x: Source, axis: int, descending: bool, k: int | None) -> Procedure:
    total, wanted = x.type.shape[axis], type.shape[axis]

    def run(shop: Workshop, row: Indices) -> None:
        def key_at(place: Index) -> Expr:
            key = sort_key(x[(*row[:axis], place, *row[axis:])])
            return ~key if descending else key

        sorter = Sorter(shop.code, shop.scratch, x.type.dtype, total, wanted)
        sorter.run(key_at)
        for first, lanes in chunks(shop.code, wanted, shop.code.target.lanes(DType.i64)):
            rank = first + Index.lanes(lanes)
            shop.store((*row[:axis], rank, *row[axis:]), sorter[rank])

    return Procedure(replaced(type.shape, axis), run, total + 2 * wanted * total.bit_length())


@composite("sort(f32[3, 11])", "sort(f32[9, 2], axis=0, descending=true)")
def sort(x: Tensor, axis: int = -1, descending: bool = False) -> Tensor:
    """The elements in order along an axis."""
    return take_elements(x, argsort(x, axis, descending), axis)


@composite("topk(f32[3, 11], 4)", "topk(f32[9, 2], 1, axis=0, largest=false)")
def topk(
    x: Tensor, k: int, axis: int = -1, largest: bool = True, sorted: bool = True
) -> list[Tensor]:
    """The `k` greatest or least elements along an axis, and their `i32` indices.

    The most extreme comes first, even if `sorted` does not ask for that.
    """
    axis = axis_of(x, axis)
    _require_countable(x, axis)
    if x.shape[axis] >= 4 * _BLOCK and 0 < k <= _BLOCK // 256:
        candidates = _best_of_blocks(x, k, axis, largest)
        best = argsort(take_elements(x, candidates, axis), axis, largest, k)
        indices = take_elements(candidates, best, axis)
    else:
        indices = argsort(x, axis, largest, k)
    return [take_elements(x, indices, axis), indices]


def _best_of_blocks(x: Tensor, k: int, axis: int, largest: bool) -> Tensor:
    """The indices of the top `k` in each block. Those of equal elements are in order."""
    whole, rest = in_blocks(x, axis, _BLOCK)
    blocks = whole.shape[axis]
    starts = counting_along(whole, axis) * _BLOCK
    best = argsort(whole, axis + 1, largest, k) + starts
    best_of_rest = argsort(rest, axis, largest, min(k, rest.shape[axis])) + blocks * _BLOCK
    return concat([reshaped(best, replaced(x.shape, axis, blocks * k)), best_of_rest], axis)


@primitive("argkth(f32[3, 70], 20)", "argkth(i32[9, 2], 8, axis=0)")
def argkth(x: Tensor, k: int, axis: int = -1) -> Standardised:
    """The first `i32` index of the value that `sort` puts at `k` along an axis.

    That axis keeps length 1. It does not sort, and on long rows it is several times as fast.
    """
    axis = axis_of(x, axis)
    _require_countable(x, axis)
    if not 0 <= k < x.shape[axis]:
        raise Error(f"has no element {k} along axis {axis} of {x}")
    return Standardised(TensorType(DType.i32, replaced(x.shape, axis, 1)), axis=axis)


@argkth.evaluates
def _(x: Array, k: int, axis: int) -> Array:
    x = widened(x)
    value = np.take(np.sort(x, axis), [k], axis)
    return np.argmax((x == value) | np.isnan(x) & np.isnan(value), axis, keepdims=True)


@argkth.lowers
def _(type: TensorType, x: Source, k: int, axis: int) -> Procedure:
    total, dtype = x.type.shape[axis], key_type(x.type.dtype)

    def run(shop: Workshop, row: Indices) -> None:
        code, keys = shop.code, shop.scratch(dtype, total)
        for first, lanes in chunks(code, total, code.target.lanes(dtype)):
            at = first + Index.lanes(lanes)
            keys[at] = sort_key(x[(*row[:axis], at, *row[axis:])])
        shop.store((*row[:axis], Index(), *row[axis:]), place_of_rank(code, keys, total, k))

    return Procedure(replaced(type.shape, axis), run, total * dtype.itemsize**2 // 4)


@composite("median(f32[3, 10], axis=1)", "median(f32[3, 5])")
def median(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The middle element, or the lower of the two in the middle; NaN if any is."""
    axes = axes_of(x, axis)
    others = [each for each in range(x.rank) if each not in axes]
    length = math.prod(x.shape[each] for each in axes)
    if not length:
        raise Error(f"has no value along an empty axis of {x}")
    shape = tuple(x.shape[each] for each in others)
    rows = reshaped(transpose(x, [*others, *axes]), (*shape, length))
    half = (length - 1) // 2
    if length >= _LONG_ROW:
        middle, last = argkth(rows, half), argmax(rows, -1, keepdims=True)
    else:
        order = argsort(rows)
        middle, last = slice_(order, half, half + 1, axis=-1), slice_(order, -1, axis=-1)
    found = take_elements(rows, where(isnan(take_elements(rows, last, -1)), last, middle), -1)
    kept = tuple(1 if each in axes else extent for each, extent in enumerate(x.shape))
    return reshaped(found, kept if keepdims else shape)


@primitive("searchsorted([0, 1, 1, 4], f32[3, 7])", 'searchsorted([1, 5], i32[9], side="right")')
def searchsorted(levels: Tensor, x: Tensor, side: Literal["left", "right"] = "left") -> TensorType:
    """For each element, how many of the sorted `levels` are below it (or at most it), as `i32`."""
    require(ANYTHING, levels, x)
    if levels.rank != 1:
        raise Error(f"needs a vector of levels, but was given {levels}")
    _require_countable(levels, 0)
    return TensorType(DType.i32, x.shape)


searchsorted.evaluate = lambda levels, x, side: np.searchsorted(widened(levels), widened(x), side)


@searchsorted.lowers
def _(_: TensorType, levels: Source, x: Source, side: str) -> Element:
    # A gather costs as much as many comparisons, so a row of pivots stands for the first halvings.
    size = levels.type.size
    halvings = (size // (_MOST_PIVOTS + 1)).bit_length()
    pivots = range((1 << halvings) - 1, size, 1 << halvings)

    def search(code: Code, at: Indices) -> Expr:
        key = sort_key(x[at])

        def is_past(place: Index) -> Expr:
            level = sort_key(levels[(place,)])
            return level < key if side == "left" else level <= key

        found = code.constant(0, DType.u32)
        for pivot in pivots:
            found = is_past(Index(pivot)).select(pivot + 1, found)
        for level in reversed(range(halvings)):
            further = (found + (1 << level)).at_most(size)
            found = is_past(Index.below(size, further - 1)).select(further, found)
        return found.to(DType.i32)

    return Element(search, 2 * len(pivots) + 16 * halvings + 5)
