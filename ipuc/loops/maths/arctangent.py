"""`atan2`, from the arctangent of a ratio that is at most 1."""

import math

from ipuc.dtypes import DType
from ipuc.loops.instructions import Expr
from ipuc.loops.maths.floats import polynomial

# atan(r) = r + r**3 * P(r**2) for |r| <= 1, to 1.7e-8.
# fmt: off
_TAIL = (
    -0.33333153, 0.19993769, -0.14211024, 0.10665893,
    -0.075519934, 0.043209426, -0.01636652, 0.0029203598,
)
# fmt: on


def atan2(y: Expr, x: Expr) -> Expr:
    if y.dtype is not DType.f32:
        return y.apply("libm", x, detail="atan2")
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    ratio = is_steep.select(run, rise) / is_steep.select(rise, run)
    ratio = rise.eq(run).select(rise.eq(0).select(rise, 1), ratio)  # Two zeros, or two infinities.
    square = ratio * ratio
    angle = (ratio * square).fma(polynomial(square, _TAIL), ratio)
    angle = is_steep.select(math.pi / 2 - angle, angle)
    return (x.bitcast(DType.i32) < 0).select(math.pi - angle, angle).apply("copysign", y)
