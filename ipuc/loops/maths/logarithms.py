"""`log` and `log1p`, from `log(m * 2**k) = log(m) + k * log(2)` with `m` within √2 of 1."""

import math

from ipuc.dtypes import DType
from ipuc.loops.instructions import Expr
from ipuc.loops.maths.exponentials import LOG_2
from ipuc.loops.maths.floats import FORMATS, normalised_bits, polynomial
from ipuc.loops.maths.pairs import Pair, exact_sum, plus, split, times

# 2 * atanh(s) = 2 * s + s**3 * P(s**2) for |s| <= 0.1716, to 8.1e-10 and to 1.3e-18.
# fmt: off
_TAIL = {
    DType.f32: (0.66666776, 0.39977583, 0.2987083),
    DType.f64: (
        0.6666666666666734, 0.3999999999941667, 0.2857142874203127, 0.22222198603125123,
        0.18183563050844734, 0.15314077019813163, 0.14795739455235588,
    ),
}
# 2 * atanh(s) = 2 * s + 2 / 3 * s**3 + s**5 * P(s**2) likewise, to 7.6e-23.
_PAIR_TAIL = (
    0.3999999999999998, 0.28571428571443847, 0.22222222217787396, 0.18181818844373165,
    0.15384558397610465, 0.13336265844380282, 0.11675750784183914, 0.11982021085450921,
)
# fmt: on
_TWO_THIRDS = (2 / 3, 2.0**-53 / 3)


def log(x: Expr) -> Expr:
    return _with_special_values(x, _log_of_bits(normalised_bits(x), x.dtype))


def log1p(x: Expr) -> Expr:
    total = 1 + x
    lost = x - (total - 1)
    result = _log_of_bits(total.bitcast(FORMATS[x.dtype].bits), x.dtype) + lost / total
    return _with_special_values(total, result.apply("copysign", x))


def log_as_pair(x: Expr) -> Pair:
    """The logarithm of an `f64`. Where the head is not finite, the tail means nothing."""
    m, k = _factored(normalised_bits(x), DType.f64)
    f, reciprocal = m - 1, 1 / (m + 1)
    # `s` is f / (2 + f). Its tail comes from what the head leaves over in that division.
    head = split(f * reciprocal).head
    f_head, f_tail = split(f)
    left_over = head.fma(-f_tail, head.fma(-f_head, head.fma(-2, f)))
    tail = left_over * reciprocal
    s = Pair(head, tail)
    square = Pair(head * head, tail * head.fma(2, tail))
    rounded = square.head + square.tail
    factor, lost = exact_sum(_TWO_THIRDS[0], rounded * polynomial(rounded, _PAIR_TAIL))
    leading = plus(Pair(k * LOG_2[0], k * LOG_2[1]), Pair(2 * head, 2 * tail))
    total = plus(leading, times(times(square, s), Pair(factor, lost + _TWO_THIRDS[1])))
    return Pair(_with_special_values(x, total.head), total.tail)


def _factored(bits: Expr, dtype: DType) -> tuple[Expr, Expr]:
    """`m` and `k`, for the positive, normal float that has these bits."""
    form = FORMATS[dtype]
    least_m = bits.code.constant(math.sqrt(0.5), dtype).bitcast(form.bits)
    k = (bits - least_m) >> form.fraction_bits
    m = (bits - (k << form.fraction_bits)).bitcast(dtype)
    return m, k.to(DType.i32).to(dtype)  # Few CPUs convert vectors of i64 to floats.


def _log_of_bits(bits: Expr, dtype: DType) -> Expr:
    m, k = _factored(bits, dtype)
    # log(m) is 2 * atanh(s). Spelling 2 * s as f - s * f makes the leading term an exact one.
    f = m - 1
    s = f / (m + 1)
    square = s * s
    log_m = s.fma(square.fma(polynomial(square, _TAIL[dtype]), -f), f)
    return k.fma(math.log(2), log_m)


def _with_special_values(x: Expr, result: Expr) -> Expr:
    """`result` where `x` is positive and finite, and `log(x)` elsewhere."""
    result = (x < math.inf).select(result, x)
    result = x.eq(0).select(-math.inf, result)
    return (x < 0).select(math.nan, result)
