"""`tanh` and `erf`: odd functions that level off at ±1."""

from typing import NamedTuple

from ipuc.dtypes import DType
from ipuc.loops.instructions import Expr
from ipuc.loops.maths.exponentials import expm1
from ipuc.loops.maths.floats import polynomial


class _Rational(NamedTuple):
    """`x * P(x**2) / Q(x**2)`, fitted for `|x| <= end`."""

    end: float
    numerator: tuple[float, ...]
    denominator: tuple[float, ...]


_TANH = _Rational(  # To 1.2e-8.
    8.25,
    (1.0, 0.13431445, 0.003555783, 2.1617823e-05, 1.4802716e-08),
    (1.0, 0.46764773, 0.02610512, 0.0003384777, 8.3575696e-07),
)
_ERF = _Rational(  # To 5.6e-8.
    3.75,
    (1.1283792, 0.16076091, 0.04942873, 0.0026485226, 0.00028760993, 2.65758e-06),
    (1.0, 0.47580546, 0.10240002, 0.012722046, 0.0009425147, 4.448562e-05),
)


def tanh(x: Expr) -> Expr:
    if x.dtype is DType.f32:
        return _levelling_off(x, _TANH)
    grown = expm1(2 * abs(x).at_most(20))  # tanh(20) rounds to 1.
    return (grown / (grown + 2)).apply("copysign", x)


def erf(x: Expr) -> Expr:
    if x.dtype is DType.f32:
        return _levelling_off(x, _ERF)
    return x.apply("libm", detail="erf")


def _levelling_off(x: Expr, fit: _Rational) -> Expr:
    # Only the square is clamped. Past the end of the fit, which is within 3 ulp of ±1, the ratio
    # goes on as a straight line, so the last clamp gives exactly ±1 however the rest has rounded.
    square = (x * x).at_most(fit.end**2)
    ratio = x * polynomial(square, fit.numerator) / polynomial(square, fit.denominator)
    return ratio.at_least(-1).at_most(1)
