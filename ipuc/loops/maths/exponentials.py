"""`exp` and `expm1`, from `exp(x) = exp(r) * 4**k` with `|r| <= log(2)`.

The usual `2**k` is out of range for the greatest and the subnormal results, and splitting it in two
costs more than the one extra term that the wider `r` needs. `4**k` is the square of a normal float.
"""

import math

from ipuc.dtypes import DType
from ipuc.loops.instructions import Expr
from ipuc.loops.maths.floats import FORMATS, minus_multiple, polynomial
from ipuc.loops.maths.pairs import Pair, exact_sum, plus, split

# log(4), cut after 16 or 32 bits, and the rest of it.
_LOG_4 = {
    DType.f32: (1.38629150390625, 2.8572136406188345e-06),
    DType.f64: (1.3862943607382476, 3.8164298585411754e-10),
}
LOG_2 = tuple(part / 2 for part in _LOG_4[DType.f64])

# exp(r) = 1 + r + r**2 * P(r) for |r| <= 0.6932, to 1.5e-8 and to 1.0e-17.
# fmt: off
_TAIL = {
    DType.f32: (0.50000036, 0.16666618, 0.04166123, 0.00833593, 0.0014104763, 0.00019630726),
    DType.f64: (
        0.4999999999999993, 0.16666666666666935, 0.041666666666702074, 0.008333333333270226,
        0.0013888888883580644, 0.00019841269892585377, 2.4801590827783736e-05,
        2.755730070587697e-06, 2.755615854869476e-07, 2.5055026347456657e-08,
        2.106228999260815e-09, 1.593590775513616e-10,
    ),
}
# exp(r) = 1 + r + r**2 / 2 + r**3 * P(r) for |r| <= 0.3466, to 6.2e-20.
_PAIR_TAIL = (
    0.1666666666666668, 0.041666666666666415, 0.00833333333331927, 0.0013888888889032661,
    0.0001984126989183284, 2.480158702465893e-05, 2.7557238738776013e-06, 2.75575282448336e-07,
    2.5110855156550643e-08, 2.0837546012234342e-09,
)
# fmt: on


def exp(x: Expr) -> Expr:
    # At the least k the scale is 0, so a mask of -inf meets no slow subnormal arithmetic.
    r, scale = _reduced(x, least_k=-FORMATS[x.dtype].bias)
    return polynomial(r, (1, 1, *_TAIL[x.dtype])) * scale * scale


def expm1(x: Expr) -> Expr:
    r, scale = _reduced(x, least_k=-FORMATS[x.dtype].fraction_bits)
    small = (r * r).fma(polynomial(r, _TAIL[x.dtype]), r)
    # (1 + small) * scale**2 - 1, arranged so that it neither cancels nor overflows early.
    result = small.fma(scale, scale - 1 / scale) * scale
    return result.apply("copysign", x)


def exp_of_pair(x: Pair) -> Expr:
    """For `|x| <= 1400`, with little more error than one rounding. That takes the usual `2**k`."""
    form = FORMATS[DType.f64]
    rounder = form.rounder + 2 * form.bias
    biased = (x.head + x.tail).fma(1 / math.log(2), rounder)
    k = biased - rounder
    r, lost = exact_sum(k.fma(-LOG_2[0], x.head), k.fma(-LOG_2[1], x.tail))
    r_head, r_tail = split(r)
    half_square = Pair(r_head * r_head * 0.5, r_tail * (r + r_head) * 0.5)
    head, tail = plus(exact_sum(1, r), half_square)
    tail = (r * r * r).fma(polynomial(r, _PAIR_TAIL), lost.fma(head, tail))
    # The low bits are the sum of two exponent fields, each with about half of `k`.
    both = biased.bitcast(DType.u64)
    first, second = (field << form.fraction_bits for field in (both >> 1, both - (both >> 1)))
    return (head + tail) * first.bitcast(DType.f64) * second.bitcast(DType.f64)


def _reduced(x: Expr, least_k: int) -> tuple[Expr, Expr]:
    """`r` and `2**k`, where `x = r + k * log(4)` once it is clamped."""
    form = FORMATS[x.dtype]
    x = x.at_least(least_k * math.log(4)).at_most(form.bias * math.log(4))
    rounder = form.rounder + form.bias
    biased = x.fma(1 / math.log(4), rounder)
    scale = (biased.bitcast(form.bits) << form.fraction_bits).bitcast(x.dtype)
    return minus_multiple(x, biased - rounder, _LOG_4[x.dtype]), scale
