"""`atan2`, from the arctangent of a ratio that is at most 1, or in `f64` at most 1 / 2."""

import math

from ipuc.dtypes import DType
from ipuc.loops.instructions import Expr
from ipuc.loops.maths.angles import QUARTER_TURN
from ipuc.loops.maths.floats import FORMATS, polynomial
from ipuc.loops.maths.pairs import exact_sum

# atan(r) = r + r**3 * P(r**2) for |r| <= 1, to 1.7e-8, and for |r| <= 0.5, to 4.1e-18.
# fmt: off
_TAIL = {
    DType.f32: (
        -0.33333153, 0.19993769, -0.14211024, 0.10665893,
        -0.075519934, 0.043209426, -0.01636652, 0.0029203598,
    ),
    DType.f64: (
        -0.3333333333333298, 0.19999999999903123, -0.14285714276387457, 0.11111110659708641,
        -0.09090896246516592, 0.07692073939256125, -0.06663810875687833, 0.058583005717048976,
        -0.051220127513820594, 0.04186522813701676, -0.02743523156595581, 0.010117035512499801,
    ),
}
# fmt: on


def atan2(y: Expr, x: Expr) -> Expr:
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    is_backward = x.bitcast(FORMATS[x.dtype].bits) < 0
    small, large = is_steep.select(run, rise), is_steep.select(rise, run)
    angle = _narrow_angle if x.dtype is DType.f32 else _wide_angle
    return angle(small, large, is_steep, is_backward).apply("copysign", y)


def _narrow_angle(small: Expr, large: Expr, is_steep: Expr, is_backward: Expr) -> Expr:
    # Equal sides may be two zeros, or two infinities.
    ratio = small.eq(large).select(small.eq(0).select(small, 1), small / large)
    square = ratio * ratio
    angle = (ratio * square).fma(polynomial(square, _TAIL[DType.f32]), ratio)
    angle = is_steep.select(math.pi / 2 - angle, angle)
    return is_backward.select(math.pi - angle, angle)


def _wide_angle(small: Expr, large: Expr, is_steep: Expr, is_backward: Expr) -> Expr:
    half = small.code.constant(0.5, DType.f64)
    # Near the diagonal, the angle is measured from there. Halving keeps the sum finite.
    is_diagonal = (small + small > large) | small.eq(math.inf)
    scale = (large > 1).select(half, 1)
    across = is_diagonal.select((small - large) * scale, small)
    along = is_diagonal.select(small.fma(scale, large * scale), large)
    ratio = small.eq(large).select(0, across / along)

    # The reflections go on the parts of the angle, so that its sum is rounded only once.
    quarters = is_diagonal.select(half, 0)
    quarters = is_steep.select(1 - quarters, quarters)
    quarters = is_backward.select(2 - quarters, quarters)
    ratio = (is_steep ^ is_backward).select(-ratio, ratio)
    head, lost = exact_sum(quarters * QUARTER_TURN[0], ratio)
    square = ratio * ratio
    rest = quarters.fma(QUARTER_TURN[1], lost)
    return head + (ratio * square).fma(polynomial(square, _TAIL[DType.f64]), rest)
