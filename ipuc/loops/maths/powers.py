"""`x ** y`, with the special cases of C's `pow`.

It is `exp(y * log(x))` in wider arithmetic. The error of that is so small that a result which the
type can hold comes out exactly.
"""

import math

from ipuc.dtypes import DType
from ipuc.loops.instructions import Expr
from ipuc.loops.maths.exponentials import exp, exp_of_pair
from ipuc.loops.maths.floats import FORMATS
from ipuc.loops.maths.logarithms import log, log_as_pair
from ipuc.loops.maths.pairs import Pair, times

f32, f64 = DType.f32, DType.f64

_OUT_OF_RANGE = 800
"""`exp` of this overflows, and of its negative is 0."""


def power(x: Expr, y: Expr) -> Expr:
    size = (abs(x).eq(1) | y.eq(0)).select(1, _positive_power(abs(x), y))

    form = FORMATS[x.dtype]
    all_whole = 2.0**form.fraction_bits
    is_large = abs(y) >= all_whole
    # The last bit of this is the units of `y`. From twice `all_whole` up, every number is even.
    units = is_large.select(abs(y).at_most(2 * all_whole), abs(y) + all_whole)
    is_whole = is_large | (units - all_whole).eq(abs(y))
    sign_if_odd = x.bitcast(form.bits) & (units.bitcast(form.bits) << (8 * x.dtype.itemsize - 1))
    signed = (size.bitcast(form.bits) | sign_if_odd).bitcast(x.dtype)
    has_no_root = (x < 0) & (x > -math.inf)
    return is_whole.select(signed, has_no_root.select(math.nan, size))


def _positive_power(x: Expr, y: Expr) -> Expr:
    if x.dtype is f32:
        return exp(y.to(f64) * log(x.to(f64))).to(f32)
    logarithm = log_as_pair(x)
    head, tail = times(logarithm, Pair(y, y.code.constant(-0.0, f64)))
    # An infinity makes a NaN of the product of pairs.
    rough = y * logarithm.head
    is_in_range = abs(rough) < _OUT_OF_RANGE
    clamped = rough.at_least(-_OUT_OF_RANGE).at_most(_OUT_OF_RANGE)
    return exp_of_pair(Pair(is_in_range.select(head, clamped), is_in_range.select(tail, 0)))
