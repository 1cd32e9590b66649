"""`sin` and `cos`, from `sin(r + k * π / 2) = ±sin(r)` or `±cos(r)`.

An `f32` angle is worked in `f64`, which keeps `r` accurate beside a root even with no fused `fma`.
It can spare the bits to take out half turns only, and so needs one polynomial instead of two.
"""

import math

from ipuc.dtypes import DType
from ipuc.loops.instructions import Expr, Operand
from ipuc.loops.maths.angles import HUGE, Angle, reduced, reduced_from_huge
from ipuc.loops.maths.floats import FORMATS, minus_multiple, polynomial
from ipuc.loops.maths.pairs import Pair, exact_sum

f32, f64, i32, i64 = DType.f32, DType.f64, DType.i32, DType.i64

# π, cut after 28 bits, and the rest of it. That is enough for an `f32` up to `HUGE`.
_PI = (3.141592651605606, 1.984187159361081e-09)

# fmt: off
# sin(r) = r * P(r**2) for |r| <= 1.5708, to 6.1e-9.
_SINE = (
    1.0, -0.16666659550660193, 0.008333066250367544, -0.00019809603108391572,
    2.6057809153321225e-06,
)
# sin(r) = r + r**3 * P(r**2) for |r| <= 0.7854, to 3.8e-18.
_SINE_TAIL = (
    -0.1666666666666663, 0.00833333333332184, -0.0001984126982935854, 2.7557313538522607e-06,
    -2.5050734391296126e-08, 1.589543344761832e-10,
)
# cos(r) = 1 - r**2 / 2 + r**4 * P(r**2) for |r| <= 0.7854, to 5.7e-20.
_COSINE_TAIL = (
    0.041666666666666595, -0.0013888888888873342, 2.4801587289002093e-05, -2.755731421704811e-07,
    2.087570539806968e-09, -1.1358749386228913e-11,
)
# fmt: on


def sin(x: Expr) -> Expr:
    if x.dtype is f32:
        return _narrow_wave(x, quarters=0)
    return x.eq(0).select(x, _wide_wave(x, quarters=0))  # The sums lose the sign of a zero.


def cos(x: Expr) -> Expr:
    return (_narrow_wave if x.dtype is f32 else _wide_wave)(x, quarters=1)


def _narrow_wave(x: Expr, quarters: int) -> Expr:
    """`sin(x + quarters * π / 2)` in `f32`."""
    result = x.code.cell(_shifted_sine(x.to(f64), quarters / 2).to(f32))
    is_huge = abs(x) > HUGE
    with x.code.when(is_huge.any()):
        angle = reduced_from_huge(x)
        half_turns = (angle.quarters + quarters).to(i32).to(f64) * 0.5
        sine = _shifted_sine(angle.rest.head, half_turns).to(f32)
        # The other lanes keep their values, so that no result depends on its neighbours.
        result.value = is_huge.select(sine, result.value)
    return result.value


def _shifted_sine(x: Expr, half_turns: Operand) -> Expr:
    rounder = FORMATS[f64].rounder
    rounded = x.fma(1 / math.pi, half_turns) + rounder
    k = rounded - rounder
    r = minus_multiple(x, k - half_turns, _PI)
    return _negated_if_odd(r * polynomial(r * r, _SINE), rounded.bitcast(i64))


def _wide_wave(x: Expr, quarters: int) -> Expr:
    """`sin(x + quarters * π / 2)` in `f64`."""
    angle = _reduced_from_any(x)
    r, tail = angle.rest
    square = r * r
    leading, lost = exact_sum(1, square * -0.5)
    cosine = leading + (square * square).fma(polynomial(square, _COSINE_TAIL), lost - r * tail)
    sine = r + (r * square).fma(polynomial(square, _SINE_TAIL), tail * leading)
    count = angle.quarters + quarters
    return _negated_if_odd((count & 1).eq(0).select(sine, cosine), count >> 1)


def _reduced_from_any(x: Expr) -> Angle:
    near = reduced(x)
    cells = [x.code.cell(part) for part in (near.quarters, *near.rest)]
    is_huge = abs(x) > HUGE
    with x.code.when(is_huge.any()):
        far = reduced_from_huge(x)
        for cell, part in zip(cells, (far.quarters, *far.rest), strict=True):
            cell.value = is_huge.select(part, cell.value)
    quarters, head, tail = (cell.value for cell in cells)
    return Angle(quarters, Pair(head, tail))


def _negated_if_odd(x: Expr, count: Expr) -> Expr:
    return (x.bitcast(i64) ^ (count << 63)).bitcast(f64)
