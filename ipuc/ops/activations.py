"""Activation functions.

A gradient rule here may compute again what its op did: equal computations are merged later.
"""

import math

from ipuc.errors import Error
from ipuc.ops.arithmetic import abs_, clip, maximum, minimum, to_dtype, where, widen
from ipuc.ops.checks import FLOATS, NUMBERS, require
from ipuc.ops.definition import composite
from ipuc.ops.maths import erf, exp, expm1, log1p, tanh
from ipuc.ops.tensor import Tensor


@composite("relu(f32[3, 7])", "relu(i32[9])")
def relu(x: Tensor) -> Tensor:
    """`maximum(x, 0)`, with a gradient of 0 at 0."""
    require(NUMBERS, x)
    return maximum(x, 0)


relu.gradient = lambda g, y, x: where(y <= 0, 0, g)


@composite("leaky_relu(f32[3, 7])")
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return where(x > 0, x, to_dtype(widen(x) * negative_slope, x.dtype))


@composite("prelu(f32[3, 7], f32[7])")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    """`leaky_relu` with a slope that is a tensor, and broadcasts."""
    require(NUMBERS, x, slope)
    return where(x > 0, x, x * slope)


def _exponential_unit(x: Tensor, floor: float, rate: float = 1) -> Tensor:
    # The branch that is not taken must stay finite, or its gradient would be 0 * inf.
    return where(x > 0, x, expm1(clip(x, max=0) * rate) * floor)


@composite("elu(f32[3, 7], alpha=2)")
def elu(x: Tensor, alpha: float = 1) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return to_dtype(_exponential_unit(widen(x), alpha), x.dtype)


@composite("selu(f32[3, 7])")
def selu(x: Tensor, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    """`gamma * elu(x, alpha)`."""
    return to_dtype(_exponential_unit(widen(x), alpha) * gamma, x.dtype)


@composite("celu(f32[3, 7], alpha=2)")
def celu(x: Tensor, alpha: float = 1) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    if not alpha:
        raise Error("needs an `alpha` that is not 0")
    return to_dtype(_exponential_unit(widen(x), alpha, 1 / alpha), x.dtype)


@composite("hardsigmoid(f32[3, 7], alpha=0.5)")
def hardsigmoid(x: Tensor, alpha: float = 1 / 6, beta: float = 0.5) -> Tensor:
    """`clip(alpha * x + beta, 0, 1)`, with a gradient of 0 at the bounds."""
    line = widen(x) * alpha + beta
    return to_dtype(where(line <= 0, 0, where(line >= 1, 1, line)), x.dtype)


@composite("hardswish(f32[3, 7])")
def hardswish(x: Tensor) -> Tensor:
    """`x * hardsigmoid(x)`."""
    wide = widen(x)
    return to_dtype(wide * hardsigmoid(wide), x.dtype)


@composite("softsign(f32[3, 7])")
def softsign(x: Tensor) -> Tensor:
    """`x / (1 + abs(x))`."""
    wide = widen(x)
    return to_dtype(wide / (1 + abs_(wide)), x.dtype)


softsign.gradient = lambda g, y, x: g / (1 + abs_(x)) / (1 + abs_(x))


@composite("sigmoid(f32[3, 7])")
def sigmoid(x: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return to_dtype(1 / (1 + exp(-widen(x))), x.dtype)


sigmoid.gradient = lambda g, y, x: g * (y * (1 - y))


@composite("swish(f32[3, 7])")
def swish(x: Tensor) -> Tensor:
    """`x * sigmoid(x)`, which PyTorch calls SiLU."""
    wide = widen(x)
    return to_dtype(wide * sigmoid(wide), x.dtype)


@composite("softplus(f32[3, 7])")
def softplus(x: Tensor) -> Tensor:
    """`log(1 + exp(x))`, without overflow."""
    wide = widen(x)
    return to_dtype(maximum(wide, 0) + log1p(exp(-abs_(wide))), x.dtype)


softplus.gradient = lambda g, y, x: g * sigmoid(x)


@composite("log_sigmoid(f32[3, 7])")
def log_sigmoid(x: Tensor) -> Tensor:
    """`log(sigmoid(x))`, without underflow."""
    require(FLOATS, x)
    return -softplus(-x)


@composite("mish(f32[3, 7])")
def mish(x: Tensor) -> Tensor:
    """`x * tanh(softplus(x))`."""
    wide = widen(x)
    grown = exp(clip(wide, max=20))  # From there on the gate is 1.
    rise = grown * (grown + 2)
    return to_dtype(wide * (rise / (rise + 2)), x.dtype)


_LINEAR = math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def _gate(x: Tensor, approximate: bool) -> Tensor:
    """The normal distribution's cumulative function, or the tanh form of it."""
    signed = tanh(x * (x * x * _CUBIC + _LINEAR)) if approximate else erf(x * math.sqrt(0.5))
    return signed * 0.5 + 0.5


@composite("gelu(f32[3, 7])", "gelu(f32[3, 7], approximate=false)")
def gelu(x: Tensor, approximate: bool = True) -> Tensor:
    """The Gaussian error linear unit: its tanh form, or with `approximate=false` its erf form."""
    wide = widen(x)
    return to_dtype(wide * _gate(wide, approximate), x.dtype)


@gelu.differentiates
def _(g: Tensor, y: Tensor, x: Tensor, approximate: bool) -> Tensor:
    x = widen(x)
    gate = _gate(x, approximate)
    if approximate:
        # Far out the gate is flat, and the bound keeps that 0 from meeting an infinite square.
        rise = gate * (1 - gate) * (minimum(x * x, 1e4) * (6 * _CUBIC) + 2 * _LINEAR)
    else:
        rise = exp(x * x * -0.5) * (_LINEAR / 2)
    return g * to_dtype(gate + x * rise, g.dtype)
