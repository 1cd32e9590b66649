"""Softmax and the norms. The losses and attention go through the standard's functions."""

import math
from collections.abc import Callable
from typing import Literal

from ipuc.dtypes import DType
from ipuc.onnx.rule import Site, UseFunction, rule
from ipuc.onnx.rules.reductions import first_greatest
from ipuc.ops import ops
from ipuc.ops.arithmetic import to_dtype
from ipuc.ops.checks import axis_of
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import reshaped


def _along_rows(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @rule(name)
    def _(site: Site, x: Tensor, axis: int) -> Tensor:
        if site.opset >= 13:
            return function(x, axis)
        axis = axis_of(x, axis)  # Before that, a row took in all later axes too.
        return reshaped(
            function(reshaped(x, (*x.shape[:axis], math.prod(x.shape[axis:]))), -1), x.shape
        )


_along_rows("Softmax", ops.softmax)
_along_rows("LogSoftmax", ops.log_softmax)
_along_rows("Hardmax", first_greatest)


def _are_plain(x: Tensor, axis: int, stash_type: int, *weights: Tensor | None) -> bool:
    row = x.type._replace(shape=x.shape[axis:])
    is_wide_enough = stash_type == 1 or x.dtype is DType.f64
    return is_wide_enough and all(each is None or each.type == row for each in weights)


@rule("LayerNormalization")
def _(
    site: Site,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    if site.outputs > 1 or not _are_plain(x, axis, stash_type, scale, bias):
        raise UseFunction
    return ops.layer_norm(x, scale, bias, epsilon, axis)


@rule("RMSNormalization")
def _(x: Tensor, scale: Tensor, axis: int, epsilon: float, stash_type: int) -> Tensor:
    if not _are_plain(x, axis, stash_type, scale):
        raise UseFunction
    return ops.rms_norm(x, scale, epsilon, axis)


@rule("BatchNormalization")
def _(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
) -> list[Tensor]:
    weights = [to_dtype(each, x.dtype) for each in (scale, bias, mean, variance)]
    y = ops.batch_norm.apply(x.builder, x, *weights, bool(training_mode), eps=epsilon)[0]
    if not training_mode:
        return [y]
    axes = [0, *range(2, x.rank)]  # Unlike PyTorch's, its running variance is the biased one.
    pairs = (mean, ops.mean(x, axes)), (variance, ops.variance(x, axes))
    return [y, *(old * momentum + to_dtype(new, old.dtype) * (1 - momentum) for old, new in pairs)]


@rule("InstanceNormalization")
def _(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    return ops.instance_norm(x, scale, bias, epsilon)


@rule("GroupNormalization")
def _(
    site: Site, x: Tensor, scale: Tensor, bias: Tensor, num_groups: int, epsilon: float
) -> Tensor:
    if site.opset < 21:  # It then had a weight for each group.
        raise UseFunction
    return ops.group_norm(x, scale, bias, num_groups, epsilon)


@rule("LpNormalization")
def _(x: Tensor, axis: int, p: Literal[1, 2]) -> Tensor:
    norm = (ops.l1 if p == 1 else ops.l2)(x, axis, keepdims=True)
    return x / ops.where(ops.equal(norm, 0), 1, norm)
