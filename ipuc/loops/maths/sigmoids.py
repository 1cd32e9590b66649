"""`tanh` and `erf`: odd functions that level off at ±1."""

from typing import NamedTuple

from ipuc.dtypes import DType
from ipuc.loops.instructions import Expr
from ipuc.loops.maths.exponentials import exp, expm1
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

# fmt: off
# erf(x) = x + x * P(x**2) for |x| <= 1, to 1.4e-17.
_ERF_TAIL = (
    0.12837916709551256, -0.37612638903183343, 0.11283791670936891, -0.02686617064193763,
    0.005223977596449266, -0.0008548325465592495, 0.00012055279738546531, -1.4924447557775176e-05,
    1.6443883204627134e-06, -1.618160141528512e-07, 1.3604880341878166e-08, -7.582998836756869e-10,
)
# erf(x) = 1 - exp(P(x - 1)) for 1 <= x <= 6, to 4.6e-18.
_LOG_ERFC = (
    -1.8496055099332482, -2.6389675142347873, -0.8431072563588509, -0.04156109803656226,
    0.010033825303996498, -0.0019779020375997763, 0.00023731997388402317, 2.6285829164538655e-05,
    -2.7176771120473108e-05, 9.637112550942652e-06, -2.092779262147687e-06, 1.714200213120076e-07,
    7.926710796308397e-08, -4.342139491365416e-08, 1.1969645794417381e-08, -2.1583910385047016e-09,
    2.5576887814910026e-10, -1.8143724092506124e-11, 5.840596478472958e-13,
)
# fmt: on


def tanh(x: Expr) -> Expr:
    if x.dtype is DType.f32:
        return _levelling_off(x, _TANH)
    grown = expm1(2 * abs(x).at_most(20))  # tanh(20) rounds to 1.
    return (grown / (grown + 2)).apply("copysign", x)


def erf(x: Expr) -> Expr:
    if x.dtype is DType.f32:
        return _levelling_off(x, _ERF)
    size = abs(x).at_most(6)  # erf(6) rounds to 1.
    near = size.fma(polynomial(size * size, _ERF_TAIL), size)
    far = 1 - exp(polynomial(size - 1, _LOG_ERFC))
    return (size < 1).select(near, far).apply("copysign", x)


def _levelling_off(x: Expr, fit: _Rational) -> Expr:
    # Only the square is clamped. Past the end of the fit, which is within 3 ulp of ±1, the ratio
    # goes on as a straight line, so the last clamp gives exactly ±1 however the rest has rounded.
    square = (x * x).at_most(fit.end**2)
    ratio = x * polynomial(square, fit.numerator) / polynomial(square, fit.denominator)
    return ratio.at_least(-1).at_most(1)
