"""`sin` and `cos`, from `sin(r + k * π) = ±sin(r)` with `|r| <= π / 2`.

An `f32` angle is worked in `f64`, which keeps `r` accurate beside a root even with no fused `fma`.
"""

import math

from ipuc.dtypes import DType
from ipuc.loops.instructions import Expr
from ipuc.loops.maths.floats import FORMATS, minus_multiple, polynomial

f32, f64, i64 = DType.f32, DType.f64, DType.i64

# π, cut after 28 bits, and the rest of it. That is enough for angles up to `_HUGE`.
_PI = (3.141592651605606, 1.984187159361081e-09)
_HUGE = 2.0**24

# sin(r) = r * P(r**2) for |r| <= 1.5708, to 6.1e-9.
# fmt: off
_SINE = (
    1.0, -0.16666659550660193, 0.008333066250367544, -0.00019809603108391572,
    2.6057809153321225e-06,
)
# fmt: on


def sin(x: Expr) -> Expr:
    return _wave(x, "sin", half_turns=0)


def cos(x: Expr) -> Expr:
    return _wave(x, "cos", half_turns=0.5)


def _wave(x: Expr, name: str, half_turns: float) -> Expr:
    """`sin(x + half_turns * π)`, which libm has under this name."""
    if x.dtype is not f32:
        return x.apply("libm", detail=name)
    result = x.code.cell(_shifted_sine(x.to(f64), half_turns).to(f32))
    is_huge = abs(x) > _HUGE
    with x.code.when(is_huge.any()):
        # The other lanes keep their values, so that no result depends on its neighbours.
        result.value = is_huge.select(x.apply("libm", detail=name), result.value)
    return result.value


def _shifted_sine(x: Expr, half_turns: float) -> Expr:
    rounder = FORMATS[f64].rounder
    rounded = x.fma(1 / math.pi, half_turns) + rounder
    k = rounded - rounder
    r = minus_multiple(x, k - half_turns, _PI)
    sine = r * polynomial(r * r, _SINE)
    sign_if_odd = rounded.bitcast(i64) << 63
    return (sine.bitcast(i64) ^ sign_if_odd).bitcast(f64)
