"""Reductions. `axis` is one axis or a list of them; by default, all."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from ipuc.dtypes import Array, DType, Shape, TensorType
from ipuc.errors import Error
from ipuc.loops.instructions import Expr
from ipuc.ops.arithmetic import (
    abs_,
    add,
    cast,
    detach,
    greatest,
    least,
    maximum,
    minimum,
    mul,
    to_dtype,
    where,
    widen,
)
from ipuc.ops.checks import ANYTHING, BOOLEANS, NUMBERS, Kinds, axes_of, axis_of, require
from ipuc.ops.creation import counting
from ipuc.ops.definition import Primitive, Standardised, composite
from ipuc.ops.elementwise import widened
from ipuc.ops.logic import equal, isfinite, isnan
from ipuc.ops.lowering import Reduction, Source
from ipuc.ops.maths import exp, log, sqrt
from ipuc.ops.parameters import Axes, Ints
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import expanded, flatten, reshaped


def _reduced(shape: Shape, axes: Ints, keepdims: bool) -> Shape:
    if keepdims:
        return tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))
    return tuple(extent for axis, extent in enumerate(shape) if axis not in axes)


def _reduction(
    name: str,
    doc: str,
    kinds: Kinds,
    ufunc: np.ufunc,
    combine: Callable[[Expr, Expr], Expr],
    neutral: Callable[[DType], float],
    gradient: Callable[[Tensor, Tensor, Tensor, Ints], Tensor],
) -> Primitive:
    """Define a reduction. Its gradient rule sees the output with the reduced axes kept."""

    def infer(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Standardised:
        require(kinds, x, hint="convert it, as in cast(x, i32)")
        axes = axes_of(x, axis)
        if ufunc.identity is None and any(x.shape[each] == 0 for each in axes):
            raise Error(f"has no value along an empty axis of {x}")
        return Standardised(TensorType(x.dtype, _reduced(x.shape, axes, keepdims)), axis=axes)

    calls = ["f32[5, 11]", "f32[3, 5, 9], axis=1", "f32[3, 5, 9], axis=[0, -1], keepdims=true"]
    examples = [f"{name}({call})" for call in (*calls, "i32[4, 19], axis=1")]
    op = Primitive(infer, *examples, name=name, doc=doc)

    @op.evaluates
    def _(x: Array, axes: Ints, keepdims: bool) -> Array:
        x = widened(x)
        accumulator = np.float64 if x.dtype.kind == "f" else x.dtype
        return np.asarray(ufunc.reduce(x, axes, dtype=accumulator, keepdims=keepdims))

    @op.differentiates
    def _(g: Tensor, y: Tensor, x: Tensor, axes: Ints, keepdims: bool) -> Tensor:
        kept = _reduced(x.shape, axes, keepdims=True)
        return gradient(reshaped(g, kept), reshaped(y, kept), x, axes)

    @op.lowers
    def _(type: TensorType, x: Source, axes: Ints, keepdims: bool) -> Reduction:
        return Reduction(x, axes, combine, neutral(type.dtype))

    return op


def _share_among_ties(g: Tensor, y: Tensor, x: Tensor, axes: Ints) -> Tensor:
    chosen = equal(x, y) | isnan(x)
    ties = sum_(cast(chosen, x.dtype.wide), axes, keepdims=True)
    return where(chosen, to_dtype(widen(g) / ties, x.dtype), 0)


def _differentiate_product(g: Tensor, y: Tensor, x: Tensor, axes: Ints) -> Tensor:
    # The product of the others, found without dividing by a zero.
    is_zero = equal(x, 0)
    nonzero = where(is_zero, 1, x)
    own_zeros = cast(is_zero, DType.i32)
    other_zeros = sum_(own_zeros, axes, keepdims=True) - own_zeros
    # Where exactly one other is zero, it stands as itself, so that this has a gradient too.
    only_zeros = where(is_zero, x, 0)
    lone_zero = sum_(only_zeros, axes, keepdims=True) - only_zeros
    others = where(other_zeros > 1, 0, prod(nonzero, axes, keepdims=True) / nonzero)  # Or inf * 0.
    return g * where(equal(other_zeros, 0), 1, lone_zero) * others


# fmt: off
sum_ = _reduction("sum", "The sum.", NUMBERS, np.add, Expr.__add__,
                  lambda _: 0, lambda g, y, x, axes: expanded(g, x.shape))
prod = _reduction("prod", "The product.", NUMBERS, np.multiply, Expr.__mul__,
                  lambda _: 1, _differentiate_product)
max_ = _reduction("max", "The greatest element; NaN if any is. Ties share the gradient.", ANYTHING,
                  np.maximum, greatest, lambda dtype: dtype.limits[0], _share_among_ties)
min_ = _reduction("min", "The least element; NaN if any is. Ties share the gradient.", ANYTHING,
                  np.minimum, least, lambda dtype: dtype.limits[1], _share_among_ties)
# fmt: on

PAIRWISE = {sum_: add, prod: mul, max_: maximum, min_: minimum}
"""The op that joins two partial results of each reduction."""


def _count(x: Tensor, axis: Axes) -> int:
    return math.prod(x.shape[each] for each in axes_of(x, axis))


@composite("mean(f32[5, 11])", "mean(f32[3, 5, 9], axis=-1, keepdims=true)")
def mean(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean."""
    return to_dtype(sum_(widen(x), axis, keepdims) / _count(x, axis), x.dtype)


@composite("variance(f32[5, 11], axis=1)", "variance(f32[5, 11], ddof=1)")
def variance(x: Tensor, axis: Axes = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The squared distances from the mean, summed, over their number less `ddof`."""
    wide = widen(x)
    centred = wide - mean(wide, axis, keepdims=True)
    count = max(_count(x, axis) - ddof, 0)
    return to_dtype(sum_(centred * centred, axis, keepdims) / count, x.dtype)


@composite("std(f32[5, 11], axis=1)")
def std(x: Tensor, axis: Axes = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The square root of `variance`."""
    return to_dtype(sqrt(variance(widen(x), axis, ddof, keepdims)), x.dtype)


@composite("sumsquare(f32[5, 11], axis=1)")
def sumsquare(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The sum of the squares."""
    require(NUMBERS, x)
    wide = to_dtype(x, x.dtype.wide)
    return to_dtype(sum_(wide * wide, axis, keepdims), x.dtype)


@composite("l1(f32[5, 11], axis=1)")
def l1(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The sum of the magnitudes."""
    return sum_(abs_(x), axis, keepdims)


@composite("l2(f32[5, 11], axis=1)")
def l2(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The square root of `sumsquare`. Where that is 0, so is the gradient."""
    return to_dtype(sqrt(sumsquare(widen(x), axis, keepdims)), x.dtype)


@l2.differentiates
def _(g: Tensor, y: Tensor, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    norm = l2(widen(x), axis, keepdims=True)
    scale = reshaped(widen(g), norm.shape) / where(equal(norm, 0), 1, norm)
    return to_dtype(widen(x) * scale, x.dtype)


@composite("logsum(exp(f32[5, 11]), axis=1)")
def logsum(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`log(sum(x))`."""
    return to_dtype(log(sum_(widen(x), axis, keepdims)), x.dtype)


@composite("logsumexp(f32[5, 11], axis=1)")
def logsumexp(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    wide = widen(x)
    peak = detach(max_(wide, axis, keepdims=True)) if x.size else sum_(wide, axis, keepdims=True)
    peak = where(isfinite(peak), peak, 0)
    result = log(sum_(exp(wide - peak), axis, keepdims=True)) + peak
    return to_dtype(reshaped(result, _reduced(x.shape, axes_of(x, axis), keepdims)), x.dtype)


@composite("any(bool[5, 3], axis=1)")
def any_(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether any element is true."""
    require(BOOLEANS, x)
    return max_(x, axis, keepdims) if x.size else sum_(cast(x, DType.i32), axis, keepdims) > 0


@composite("all(bool[5, 3], axis=1)")
def all_(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether every element is true."""
    require(BOOLEANS, x)
    return ~any_(~x, axis, keepdims)


def _first_place(extreme: Primitive, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    if axis is None:
        return reshaped(_first_place(extreme, flatten(x), 0, False), (1,) * (x.rank * keepdims))
    axis = axis_of(x, axis)
    extent = x.shape[axis]
    places = reshaped(counting(x, extent), (extent,) + (1,) * (x.rank - 1 - axis))
    chosen = equal(x, extreme(x, axis, keepdims=True)) | isnan(x)
    return min_(where(chosen, places, extent), axis, keepdims)


@composite("argmax(f32[5, 11], axis=1)", "argmax(i32[5, 11])")
def argmax(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The `i32` index of the first greatest element or NaN; with no axis, in `flatten(x)`."""
    return _first_place(max_, x, axis, keepdims)


@composite("argmin(f32[5, 11], axis=0)")
def argmin(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The `i32` index of the first least element or NaN; with no axis, in `flatten(x)`."""
    return _first_place(min_, x, axis, keepdims)


LossReduction = Literal["mean", "sum", "none"]


def reduce_loss(losses: Tensor, reduction: LossReduction) -> Tensor:
    if reduction == "none" or not losses.rank:
        return losses
    return mean(losses) if reduction == "mean" else sum_(losses)


def sum_to(x: Tensor, shape: Shape) -> Tensor:
    """The reverse of broadcasting from `shape`, which is its gradient."""
    added = x.rank - len(shape)
    axes = [axis for axis in range(x.rank) if axis < added or shape[axis - added] != x.shape[axis]]
    return reshaped(sum_(x, axes) if axes else x, shape)
