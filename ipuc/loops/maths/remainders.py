"""`fmod`, which is exact, by long division in `f64` with digits of 26 bits."""

import math

from ipuc.dtypes import DType
from ipuc.loops.instructions import Expr
from ipuc.loops.maths.floats import FORMATS, normalised_bits
from ipuc.loops.maths.pairs import split

f64, i32 = DType.f64, DType.i32

_BASE = 2.0**26


def fmod(a: Expr, b: Expr) -> Expr:
    code = a.code
    size = ((abs(a) < math.inf) & b.ne(0)).select(abs(a), math.nan)
    rest, divisor = code.cell(size.to(f64)), abs(b).to(f64)
    with code.when((size > abs(b) * _BASE).any()), code.forever():
        # The divisor times a power of two, for the quotient's first digit. This step is exact in
        # the lanes that do not need it too, so that no result depends on its neighbours.
        dividend = rest.value
        multiple = dividend / _significand(dividend) * (_significand(divisor) * (2 / _BASE))
        rest.value = _short_remainder(dividend, divisor.at_least(multiple), a.dtype)
        code.leave_if(~(rest.value > divisor * _BASE).any())
    return _short_remainder(rest.value, divisor, a.dtype).to(a.dtype).apply("copysign", a)


def _short_remainder(x: Expr, divisor: Expr, dtype: DType) -> Expr:
    """For `0 <= x <= divisor * _BASE`, where neither has more bits than a `dtype`."""
    digit = (x / divisor).to(i32).to(f64)  # `trunc` is a call on a CPU without SSE4.1.
    if dtype is f64:
        head, tail = split(divisor)
        rest = digit.fma(-tail, digit.fma(-head, x))
        rest = (rest < 0).select(rest + divisor, rest)  # The quotient was rounded up to `digit`.
    else:
        rest = digit.fma(-divisor, x)
    return (x < divisor).select(x, rest)  # An infinite divisor has given NaN.


def _significand(x: Expr) -> Expr:
    """A positive number, scaled by a power of two to be at least 1 and less than 2."""
    form = FORMATS[f64]
    fraction = normalised_bits(x) & form.fraction_mask
    return (fraction | (form.bias << form.fraction_bits)).bitcast(f64)
