"""`log` and `log1p`, from `log(m * 2**k) = log(m) + k * log(2)` with `m` within √2 of 1."""

import math

from ipuc.dtypes import DType
from ipuc.loops.instructions import Expr
from ipuc.loops.maths.floats import FORMATS, polynomial

# 2 * atanh(s) = 2 * s + s**3 * P(s**2) for |s| <= 0.1716, to 8.1e-10 and to 1.3e-18.
# fmt: off
_TAIL = {
    DType.f32: (0.66666776, 0.39977583, 0.2987083),
    DType.f64: (
        0.6666666666666734, 0.3999999999941667, 0.2857142874203127, 0.22222198603125123,
        0.18183563050844734, 0.15314077019813163, 0.14795739455235588,
    ),
}
# fmt: on


def log(x: Expr) -> Expr:
    form = FORMATS[x.dtype]
    # A subnormal number gets a whole fraction, and an exponent field of zero or less.
    lift = form.fraction_bits
    normalised = (x * 2.0**lift).bitcast(form.bits) - (lift << form.fraction_bits)
    bits = (x < 2.0 ** (1 - form.bias)).select(normalised, x.bitcast(form.bits))
    return _with_special_values(x, _log_of_bits(bits, x.dtype))


def log1p(x: Expr) -> Expr:
    total = 1 + x
    lost = x - (total - 1)
    result = _log_of_bits(total.bitcast(FORMATS[x.dtype].bits), x.dtype) + lost / total
    return _with_special_values(total, result.apply("copysign", x))


def _log_of_bits(bits: Expr, dtype: DType) -> Expr:
    """The logarithm of the positive, normal float that has these bits."""
    form = FORMATS[dtype]
    least_m = bits.code.constant(math.sqrt(0.5), dtype).bitcast(form.bits)
    k = (bits - least_m) >> form.fraction_bits
    m = (bits - (k << form.fraction_bits)).bitcast(dtype)
    # log(m) is 2 * atanh(s). Spelling 2 * s as f - s * f makes the leading term an exact one.
    f = m - 1
    s = f / (m + 1)
    square = s * s
    log_m = s.fma(square.fma(polynomial(square, _TAIL[dtype]), -f), f)
    # Few CPUs convert vectors of i64 to floats.
    return k.to(DType.i32).to(dtype).fma(math.log(2), log_m)


def _with_special_values(x: Expr, result: Expr) -> Expr:
    """`result` where `x` is positive and finite, and `log(x)` elsewhere."""
    result = (x < math.inf).select(result, x)
    result = x.eq(0).select(-math.inf, result)
    return (x < 0).select(math.nan, result)
