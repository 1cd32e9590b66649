"""Powers, logarithms, trigonometry, hyperbolic functions and rounding."""

import math

import numpy as np

from ipuc.loops import maths
from ipuc.loops.maths import arctangent
from ipuc.ops.arithmetic import abs_, flat, minimum, to_dtype, where, widen
from ipuc.ops.checks import FLOATS, NUMBERS, require
from ipuc.ops.definition import Gradients, Primitive, composite
from ipuc.ops.elementwise import elementwise
from ipuc.ops.logic import demand, equal, isfinite, not_equal, right_shift
from ipuc.ops.tensor import Tensor

# fmt: off
floor = elementwise("floor", "`x`, rounded down.", FLOATS, np.floor,
                    lambda x: x.apply("floor"), flat)
ceil = elementwise("ceil", "`x`, rounded up.", FLOATS, np.ceil,
                   lambda x: x.apply("ceil"), flat)
trunc = elementwise("trunc", "`x`, rounded toward zero.", FLOATS, np.trunc,
                    lambda x: x.apply("trunc"), flat)
round_ = elementwise("round", "The nearest whole number; of two, the even one.", FLOATS, np.rint,
                     lambda x: x.apply("round"), flat)

sqrt = elementwise("sqrt", "The square root.", FLOATS, np.sqrt,
                   lambda x: x.apply("sqrt"), lambda g, y, x: g / (y + y), cost=10)
exp = elementwise("exp", "e to the power `x`.", FLOATS, np.exp,
                  maths.exp, lambda g, y, x: g * y, cost=16)
expm1 = elementwise("expm1", "`exp(x) - 1`, accurate near 0.", FLOATS, np.expm1,
                    maths.expm1, lambda g, y, x: g * exp(x), cost=20)
log = elementwise("log", "The natural logarithm.", FLOATS, np.log,
                  maths.log, lambda g, y, x: g / x, cost=24)
log1p = elementwise("log1p", "`log(1 + x)`, accurate near 0.", FLOATS, np.log1p,
                    maths.log1p, lambda g, y, x: g / (1 + x), cost=30)
sin = elementwise("sin", "The sine of an angle in radians.", FLOATS, np.sin,
                  maths.sin, lambda g, y, x: g * cos(x), cost=40)
cos: Primitive = elementwise("cos", "The cosine of an angle in radians.", FLOATS, np.cos,
                             maths.cos, lambda g, y, x: -g * sin(x), cost=40)
tanh = elementwise("tanh", "The hyperbolic tangent.", FLOATS, np.tanh,
                   maths.tanh, lambda g, y, x: g * (1 - y * y), cost=16)
erf = elementwise("erf", "The error function.", FLOATS, np.vectorize(math.erf, otypes=[float]),
                  maths.erf, lambda g, y, x: g * exp(-x * x) * (2 / math.sqrt(math.pi)), cost=20)
# fmt: on


@composite("log2(f32[3, 7])")
def log2(x: Tensor) -> Tensor:
    """The logarithm to base 2."""
    return to_dtype(log(widen(x)) / math.log(2), x.dtype)


@composite("log10(exp(f32[3, 7]))")
def log10(x: Tensor) -> Tensor:
    """The logarithm to base 10."""
    return to_dtype(log(widen(x)) / math.log(10), x.dtype)


@composite("rsqrt(f32[3, 7])")
def rsqrt(x: Tensor) -> Tensor:
    """`1 / sqrt(x)`."""
    return to_dtype(1 / sqrt(widen(x)), x.dtype)


def _differentiate_power(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Gradients:
    # The guards go on the operands, so that the gradient's own gradient meets no 0 * inf either.
    by_base = b * a ** where(equal(b, 0) & ~isfinite(1 / a), 1, b - 1)
    by_exponent = y * log(where(equal(a, 0) & (b >= 0), 1, a))
    return g * by_base, g * by_exponent


float_power = elementwise(
    "float_power",
    "`pow`, for floats.",
    FLOATS,
    np.float_power,  # `np.power` takes a square root for 0.5, which differs at -0 and at -inf.
    maths.power,
    _differentiate_power,
    cost=190,
)


@composite("pow(f32[3, 7], f32[7])", "pow(i32[9], 5)", symbol="**")
def pow_(a: Tensor, b: Tensor) -> Tensor:
    """`a` to the power `b`. For integers, a negative `b` is an error."""
    require(NUMBERS, a, b)
    if a.dtype.is_float:
        return float_power(a, b)
    if a.size:
        demand(b >= 0, b, "an integer cannot be raised to the negative power {}")
    product = where(not_equal(b & 1, 0), a, 1)
    for bit in range(1, 8 * b.dtype.itemsize):
        a = a * a
        product = where(not_equal(right_shift(b, bit) & 1, 0), product * a, product)
    return product


pow_.gradient = _differentiate_power


@composite("tan(tanh(f32[3, 7]))")
def tan(x: Tensor) -> Tensor:
    """The tangent of an angle in radians."""
    return to_dtype(sin(widen(x)) / cos(widen(x)), x.dtype)


def _differentiate_angle(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Gradients:
    a, b = widen(a), widen(b)
    square = a * a + b * b
    scale = widen(g) / where(equal(square, 0), 1, square)
    return to_dtype(scale * b, g.dtype), to_dtype(-scale * a, g.dtype)


atan2 = elementwise(
    "atan2",
    "The angle of the point `(b, a)`, from -π to π.",
    FLOATS,
    np.arctan2,
    arctangent.atan2,
    _differentiate_angle,
    cost=30,
)


@composite("atan(f32[3, 7])")
def atan(x: Tensor) -> Tensor:
    """The inverse of `tan`."""
    return atan2(x, 1)


def _complement(x: Tensor) -> Tensor:
    """`1 - x * x`, accurate near ±1."""
    return (1 - widen(x)) * (1 + widen(x))


@composite("asin(tanh(f32[3, 7]))")
def asin(x: Tensor) -> Tensor:
    """The inverse of `sin`."""
    return to_dtype(atan2(widen(x), sqrt(_complement(x))), x.dtype)


@composite("acos(tanh(f32[3, 7]))")
def acos(x: Tensor) -> Tensor:
    """The inverse of `cos`."""
    return to_dtype(atan2(sqrt(_complement(x)), widen(x)), x.dtype)


_VAST = 2.0**28
"""Beside the square of this, 1 is lost in every type."""


def _odd(x: Tensor, of_magnitude: Tensor) -> Tensor:
    """An odd function with a slope of 1 at 0, from its value at `abs(x)`."""
    wide = widen(x)
    signed = where(wide < 0, -of_magnitude, of_magnitude)
    return to_dtype(where(abs_(wide) < 1 / _VAST, wide, signed), x.dtype)


@composite("sinh(f32[3, 7])")
def sinh(x: Tensor) -> Tensor:
    """The hyperbolic sine."""
    # 2 sinh(x / 2) cosh(x / 2), since exp(x) overflows before the result does.
    grown = expm1(abs_(widen(x)) * 0.5)
    shrunk = 1 / (grown + 1)
    half_sine = (grown + minimum(grown, _VAST * _VAST) * shrunk) * 0.5
    return _odd(x, half_sine * (grown + 1 + shrunk))


@composite("cosh(f32[3, 7])")
def cosh(x: Tensor) -> Tensor:
    """The hyperbolic cosine."""
    root = exp(abs_(widen(x)) * 0.5)
    half = root * 0.5 * root
    return to_dtype(half + 0.25 / half, x.dtype)


def _log1p_of_sum(a: Tensor, b: Tensor) -> Tensor:
    """`log1p(a + b)`, where `b` tends to `a` as that grows, and need not be finite there."""
    is_vast = a > _VAST
    logarithm = log1p(where(is_vast, a, a + b))
    return where(is_vast, logarithm + math.log(2), logarithm)


def _hypotenuse(x: Tensor) -> Tensor:
    """`sqrt(x * x + 1)`, without overflow."""
    size = abs_(widen(x))
    near = minimum(size, _VAST)
    return where(size > _VAST, size, sqrt(near * near + 1))


@composite("asinh(f32[3, 7])")
def asinh(x: Tensor) -> Tensor:
    """The inverse of `sinh`."""
    size = abs_(widen(x))
    return _odd(x, _log1p_of_sum(size, size * size / (_hypotenuse(x) + 1)))


def _hyperbolic_complement(x: Tensor) -> Tensor:
    """`sqrt(x * x - 1)`, and NaN for all `x` below 1."""
    return sqrt(widen(x) - 1) * sqrt(widen(x) + 1)


@composite("acosh(exp(f32[3, 7]) + 1)")
def acosh(x: Tensor) -> Tensor:
    """The inverse of `cosh`."""
    return to_dtype(_log1p_of_sum(widen(x) - 1, _hyperbolic_complement(x)), x.dtype)


@composite("atanh(tanh(f32[3, 7]))")
def atanh(x: Tensor) -> Tensor:
    """The inverse of `tanh`."""
    size = abs_(widen(x))
    return _odd(x, log1p((size + size) / (1 - size)) * 0.5)


tan.gradient = lambda g, y, x: g * (y * y + 1)
asin.gradient = lambda g, y, x: to_dtype(widen(g) / sqrt(_complement(x)), x.dtype)
acos.gradient = lambda g, y, x: to_dtype(-widen(g) / sqrt(_complement(x)), x.dtype)
sinh.gradient = lambda g, y, x: g * cosh(x)
cosh.gradient = lambda g, y, x: g * sinh(x)
asinh.gradient = lambda g, y, x: to_dtype(widen(g) / _hypotenuse(x), x.dtype)
acosh.gradient = lambda g, y, x: to_dtype(widen(g) / _hyperbolic_complement(x), x.dtype)
atanh.gradient = lambda g, y, x: to_dtype(widen(g) / _complement(x), x.dtype)
