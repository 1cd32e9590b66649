"""Softmax. That of `f16` and `bf16` is computed in `f32`."""

from ipuc.ops.arithmetic import cast, detach, to_dtype, where, widen
from ipuc.ops.checks import axis_of
from ipuc.ops.definition import composite
from ipuc.ops.logic import equal
from ipuc.ops.maths import exp, log1p
from ipuc.ops.reductions import max_, sum_
from ipuc.ops.tensor import Tensor


def below_peak(x: Tensor, axis: int) -> Tensor:
    """`x`, shifted so that its exponential cannot overflow."""
    x = widen(x)
    return x - detach(max_(x, axis, keepdims=True)) if x.shape[axis_of(x, axis)] else x


@composite("softmax(f32[5, 11])", "softmax(f32[3, 5, 9], axis=1)")
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along an axis."""
    weights = exp(below_peak(x, axis))
    return to_dtype(weights * (1 / sum_(weights, axis, keepdims=True)), x.dtype)


@softmax.differentiates
def _(g: Tensor, y: Tensor, x: Tensor, axis: int) -> Tensor:
    g, y = widen(g), widen(y)
    return to_dtype(y * (g - sum_(g * y, axis, keepdims=True)), x.dtype)


@composite("log_softmax(f32[5, 11])")
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """`log(softmax(x))`, without underflow."""
    shifted = below_peak(x, axis)
    # The peak's own 1 stays out of the sum, in which it would swamp the rest.
    is_peak = equal(shifted, 0)
    ties = sum_(cast(is_peak, shifted.dtype), axis, keepdims=True) - 1
    rest = sum_(where(is_peak, 0, exp(shifted)), axis, keepdims=True) + ties
    return to_dtype(shifted - log1p(rest), x.dtype)


@log_softmax.differentiates
def _(g: Tensor, y: Tensor, x: Tensor, axis: int) -> Tensor:
    g = widen(g)
    weights = exp(y) if y.dtype is g.dtype else softmax(widen(x), axis)
    return to_dtype(g - weights * sum_(g, axis, keepdims=True), x.dtype)
