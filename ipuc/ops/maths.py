"""Powers, logarithms, trigonometry and rounding."""

import math

import numpy as np

from ipuc.loops import maths
from ipuc.ops.arithmetic import flat, to_dtype, where, widen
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
    np.power,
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
