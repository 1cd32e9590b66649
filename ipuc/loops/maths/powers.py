"""`x ** y`, with the special cases of C's `pow`."""

import math

from ipuc.dtypes import DType
from ipuc.loops.instructions import Expr
from ipuc.loops.maths.exponentials import exp
from ipuc.loops.maths.logarithms import log

f32, f64, i32 = DType.f32, DType.f64, DType.i32

_ALL_EVEN = 2.0**24
"""Every `f32` from here up is an even number."""


def power(x: Expr, y: Expr) -> Expr:
    if x.dtype is not f32:
        return x.apply("libm", y, detail="pow")
    # In f64 the error is so small that a result which f32 can hold comes out exactly.
    size = exp(y.to(f64) * log(abs(x).to(f64))).to(f32)
    size = (abs(x).eq(1) | y.eq(0)).select(1, size)

    bounded = abs(y).at_most(_ALL_EVEN)
    whole = bounded.to(i32)
    is_whole = whole.to(f32).eq(bounded)
    sign_if_odd = x.bitcast(i32) & (whole << 31)
    signed = (size.bitcast(i32) | sign_if_odd).bitcast(f32)
    has_no_root = (x < 0) & (x > -math.inf)
    return is_whole.select(signed, has_no_root.select(math.nan, size))
