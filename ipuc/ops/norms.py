"""Normalisation. Channels lie along axis 1, and `f16` and `bf16` are computed in `f32`."""

import math
from collections.abc import Callable
from functools import partial

from ipuc.errors import Error
from ipuc.ops.arithmetic import abs_, clip, to_dtype, widen
from ipuc.ops.checks import FLOATS, axes_of, axis_of, require, stretches_to
from ipuc.ops.definition import Gradients, composite
from ipuc.ops.maths import rsqrt
from ipuc.ops.parameters import Axes, Ints, Ref
from ipuc.ops.reductions import l1, l2, mean, sum_, variance
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import expanded, reshaped

Weight = Tensor | None
Average = Callable[[Tensor], Tensor]
"""The mean of each set of elements that are normalised together, in a shape that broadcasts."""


def _check(x: Tensor, eps: float, *weights: Weight) -> None:
    require(FLOATS, x, *(each for each in weights if each is not None))
    if not eps >= 0:
        raise Error(f"needs an `eps` that is not negative, but was given {eps}")


def _uniform_axes(x: Tensor, axes: Ints, *weights: Weight) -> Ints:
    """Those of the axes along which no weight varies."""
    shapes = [(1,) * (x.rank - each.rank) + each.shape for each in weights if each is not None]
    return tuple(axis for axis in axes if all(shape[axis] == 1 for shape in shapes))


def _centred(x: Tensor, average: Average, eps: float, center: bool) -> tuple[Tensor, Tensor]:
    """`x` less its mean, and the factor that gives that a mean square of 1."""
    centred = widen(x) - average(widen(x)) if center else widen(x)
    return centred, rsqrt(average(centred * centred) + eps)


def _affine(centred: Tensor, factor: Tensor, weight: Weight, bias: Weight, axes: Ints) -> Tensor:
    if weight is None:
        y = centred * factor
    elif _uniform_axes(centred, axes, weight):
        y = centred * (factor * widen(weight))
    else:
        y = centred * factor * widen(weight)
    return y if bias is None else y + widen(bias)


def _gradients(
    g: Tensor,
    x: Tensor,
    weight: Weight,
    bias: Weight,
    eps: float,
    center: bool,
    average: Average,
    axes: Ints,
) -> list[Tensor]:
    def weighted(each: Tensor) -> Tensor:
        return each if weight is None else each * widen(weight)

    centred, factor = _centred(x, average, eps, center)
    g, standard = widen(g), centred * factor
    if uniform := _uniform_axes(x, axes, weight, bias):
        # Two sums over the whole tensor serve all three gradients.
        by_bias = sum_(g, uniform, keepdims=True)
        by_weight = sum_(g * centred, uniform, keepdims=True) * factor
        count = math.prod(x.shape[axis] for axis in uniform)
        shift, slope = (average(weighted(each)) / count for each in (by_bias, by_weight))
    else:
        by_bias, by_weight = g, g * standard
        shift, slope = average(weighted(g)), average(weighted(g) * standard)
    by_x = ((weighted(g) - shift if center else weighted(g)) - centred * (factor * slope)) * factor
    found = [(x, by_x), (weight, by_weight), (bias, by_bias)]
    return [to_dtype(gradient, x.dtype) for operand, gradient in found if operand is not None]


@composite(
    "standardize(f32[3, 4, 5], f32[4, 1], f32[4, 1], axis=[0, 2])",
    "standardize(f32[3, 4, 5], f32[4, 1], axis=[1, 2], center=false)",
)
def standardize(
    x: Tensor,
    weight: Weight = None,
    bias: Weight = None,
    axis: Axes = -1,
    eps: float = 1e-5,
    center: bool = True,
) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, with the statistics of these axes.

    The weight and the bias broadcast. With `center=false`, the mean is taken to be 0.
    """
    _check(x, eps, weight, bias)
    for each in (weight, bias):
        if each is not None and not stretches_to(each.shape, x.shape):
            raise Error(f"cannot broadcast {each} to {x}")
    axes = axes_of(x, axis)
    parts = _centred(x, partial(mean, axis=axes, keepdims=True), eps, center)
    return to_dtype(_affine(*parts, weight, bias, axes), x.dtype)


@standardize.differentiates
def _(
    g: Tensor,
    y: Tensor,
    x: Tensor,
    weight: Weight,
    bias: Weight,
    axis: Axes,
    eps: float,
    center: bool,
) -> Gradients:
    axes = axes_of(x, axis)
    return _gradients(
        g, x, weight, bias, eps, center, partial(mean, axis=axes, keepdims=True), axes
    )


def _row_axes(x: Tensor, axis: int, *weights: Weight) -> Ints:
    require(FLOATS, x)
    if not x.rank:
        raise Error(f"needs at least one axis, but was given {x}")
    first = axis_of(x, axis)
    for each in weights:
        if each is not None and each.shape not in ((), x.shape[first:]):
            raise Error(f"needs a weight and a bias as long as a row of {x}, but was given {each}")
    return tuple(range(first, x.rank))


@composite(
    "layer_norm(f32[5, 11], f32[11], f32[11])",
    "layer_norm(f32[2, 3, 9])",
    "layer_norm(f32[2, 3, 4], f32[3, 4], axis=1)",
)
def layer_norm(
    x: Tensor, weight: Weight = None, bias: Weight = None, eps: float = 1e-5, axis: int = -1
) -> Tensor:
    """`x` with mean 0 and variance 1 in each row, times `weight`, plus `bias`.

    A row takes in `axis` and all later axes.
    """
    return standardize(x, weight, bias, _row_axes(x, axis, weight, bias), eps)


@composite("rms_norm(f32[5, 11], f32[11])")
def rms_norm(x: Tensor, weight: Weight = None, eps: float = 1e-5, axis: int = -1) -> Tensor:
    """`x / sqrt(mean(x * x) + eps) * weight`, in the rows that `layer_norm` has."""
    return standardize(x, weight, None, _row_axes(x, axis, weight), eps, center=False)


def _spatial_axes(x: Tensor) -> Ints:
    if x.rank < 2:
        raise Error(f"needs [batch, channels, ...], but was given {x}")
    return tuple(range(2, x.rank))


def _along_channels(x: Tensor, values: Tensor) -> Tensor:
    if values.shape != x.shape[1:2]:
        raise Error(f"needs one value for each channel of {x}, but was given {values}")
    return reshaped(values, values.shape + (1,) * (x.rank - 2))


def _channel_weights(x: Tensor, *weights: Weight) -> list[Weight]:
    return [None if each is None else _along_channels(x, each) for each in weights]


@composite(
    "batch_norm(f32[4, 3, 5], f32[3], f32[3], f32[3], f32[3])",
    "batch_norm(f32[6, 3], none, none, f32[3], f32[3], momentum=0.5)",
    "batch_norm(f32[2, 3, 2, 5], f32[3], f32[3], f32[3], exp(f32[3]), training=false)",
)
def batch_norm(
    x: Tensor,
    weight: Weight,
    bias: Weight,
    mean: Ref,
    variance: Ref,
    training: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> list[Tensor]:
    """Each channel of `x` with mean 0 and variance 1, times `weight`, plus `bias`.

    In training it uses the batch's statistics, and moves `mean` and `variance` toward the batch's
    mean and unbiased variance by the fraction `momentum`. Pass those two by `ref`, or take their
    new values as two more results. With `training=false` it uses them, and has one result. They
    may be of a wider type than `x`.
    """
    _check(x, eps, weight, bias)
    require(FLOATS, mean, variance)
    axes = (0, *_spatial_axes(x))
    weight, bias = _channel_weights(x, weight, bias)
    centre, spread = (to_dtype(_along_channels(x, each), x.dtype.wide) for each in (mean, variance))
    if not training:
        y = _affine(widen(x) - centre, rsqrt(spread + eps), weight, bias, axes)
        return [to_dtype(y, x.dtype)]
    if not 0 <= momentum <= 1:
        raise Error(f"needs a `momentum` from 0 to 1, but was given {momentum}")
    moved = [
        to_dtype(widen(old) * (1 - momentum) + to_dtype(new, old.dtype.wide) * momentum, old.dtype)
        for old, new in zip((mean, variance), _batch_statistics(widen(x), axes), strict=True)
    ]
    return [standardize(x, weight, bias, axes, eps), *moved]


def _batch_statistics(x: Tensor, axes: Ints) -> list[Tensor]:
    """Written as `standardize` computes them, so that the two merge."""
    count = math.prod(x.shape[axis] for axis in axes)
    if count < 2:
        raise Error(f"needs more than one value in each channel to train, but was given {x}")
    unbiased = variance(x, axes, keepdims=True) * (count / (count - 1))
    return [reshaped(each, x.shape[1:2]) for each in (mean(x, axes, keepdims=True), unbiased)]


@composite("instance_norm(f32[2, 3, 9], f32[3], f32[3])", "instance_norm(f32[2, 2, 3, 4])")
def instance_norm(
    x: Tensor, weight: Weight = None, bias: Weight = None, eps: float = 1e-5
) -> Tensor:
    """Each channel of each example with mean 0 and variance 1, times `weight`, plus `bias`."""
    if x.rank < 3:
        raise Error(f"needs [batch, channels] and at least one more axis, but was given {x}")
    return standardize(x, *_channel_weights(x, weight, bias), _spatial_axes(x), eps)


def _group_mean(x: Tensor, groups: int) -> Tensor:
    """Only the channels' means are reshaped, so `x` may lie in memory in any order."""
    channels = mean(x, _spatial_axes(x), keepdims=True)
    grouped = reshaped(channels, (x.shape[0], groups, x.shape[1] // groups))
    return reshaped(expanded(mean(grouped, -1, keepdims=True), grouped.shape), channels.shape)


@composite(
    "group_norm(f32[2, 6, 5], f32[6], f32[6], num_groups=3)", "group_norm(f32[3, 8], num_groups=2)"
)
def group_norm(
    x: Tensor,
    weight: Weight = None,
    bias: Weight = None,
    num_groups: int | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`instance_norm`, with the channels cut into `num_groups` runs that share their statistics."""
    _check(x, eps, weight, bias)
    axes = _spatial_axes(x)
    if num_groups is None:
        raise Error("needs the argument `num_groups`")
    if num_groups < 1 or x.shape[1] % num_groups:
        raise Error(f"cannot cut the {x.shape[1]} channels of {x} into {num_groups} equal groups")
    weight, bias = _channel_weights(x, weight, bias)
    parts = _centred(x, partial(_group_mean, groups=num_groups), eps, center=True)
    return to_dtype(_affine(*parts, weight, bias, axes), x.dtype)


@group_norm.differentiates
def _(
    g: Tensor, y: Tensor, x: Tensor, weight: Weight, bias: Weight, groups: int, eps: float
) -> Gradients:
    weight, bias = _channel_weights(x, weight, bias)
    axes, average = _spatial_axes(x), partial(_group_mean, groups=groups)
    by_x, *others = _gradients(g, x, weight, bias, eps, True, average, axes)
    return [by_x, *(reshaped(each, x.shape[:2]) for each in others)]


@composite("normalize(f32[5, 11])", "normalize(f32[3, 5, 2], p=1, axis=1)")
def normalize(x: Tensor, p: float = 2, axis: Axes = -1, eps: float = 1e-12) -> Tensor:
    """`x` over its `p`-norm along these axes, or over `eps` if that is greater."""
    _check(x, eps)
    if not 0 < p < math.inf:
        raise Error(f"needs a finite `p` above 0, but was given {p}")
    wide = widen(x)
    if p in (1, 2):
        norm = (l1 if p == 1 else l2)(wide, axis, keepdims=True)
    else:
        norm = sum_(abs_(wide) ** p, axis, keepdims=True) ** (1 / p)
    return to_dtype(wide * (1 / clip(norm, eps)), x.dtype)
