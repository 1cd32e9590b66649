"""Activation functions.

A gradient rule here may compute again what its op did: equal computations are merged later.
"""

import math

from ipuc.ops.arithmetic import abs_, maximum, minimum, to_dtype, where, widen
from ipuc.ops.checks import NUMBERS, require
from ipuc.ops.definition import composite
from ipuc.ops.maths import erf, exp, log1p, tanh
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
