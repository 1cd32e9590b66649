"""Numbers held as the sum of two `f64`s, for steps that need about 75 bits.

No step needs a fused `fma`, or is spoilt by one: a product that must be exact has short factors.
"""

from typing import NamedTuple

from ipuc.dtypes import DType
from ipuc.loops.instructions import Expr, Operand

f64, i64 = DType.f64, DType.i64


class Pair(NamedTuple):
    head: Expr
    tail: Expr
    """At most about 2**-24 of the head."""


def split(x: Expr) -> Pair:
    """The first 26 bits of `x`, and the other 27."""
    head = (x.bitcast(i64) & -(1 << 27)).bitcast(f64)
    return Pair(head, x - head)


def exact_sum(large: Operand, small: Expr) -> Pair:
    """The rounded sum and its error. `large` must be a multiple of the last place of `small`."""
    head = large + small
    return Pair(head, (large - head) + small)


def plus(large: Pair, small: Pair) -> Pair:
    head, lost = exact_sum(large.head, small.head)
    return Pair(head, lost + (large.tail + small.tail))


def times(a: Pair, b: Pair) -> Pair:
    a_head, a_tail = _shortened(a)
    b_head, b_tail = _shortened(b)
    return Pair(a_head * b_head, a_head.fma(b_tail, a_tail * (b.head + b.tail)))


def _shortened(x: Pair) -> Pair:
    head, rest = split(x.head)
    return Pair(head, rest + x.tail)
