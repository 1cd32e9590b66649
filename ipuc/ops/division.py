"""Division that rounds, and its remainders."""

import numpy as np

from ipuc.dtypes import Array, DType
from ipuc.loops import maths
from ipuc.loops.instructions import Expr
from ipuc.ops.arithmetic import sign, to_dtype, where, widen
from ipuc.ops.checks import INTEGERS, NUMBERS, require
from ipuc.ops.creation import filled
from ipuc.ops.definition import Gradients, composite
from ipuc.ops.elementwise import elementwise
from ipuc.ops.logic import demand, equal, not_equal
from ipuc.ops.maths import round_
from ipuc.ops.tensor import Tensor

_MANY_LANES = 8


def _harmless(divisor: Expr) -> Expr:
    """1 in the place of each divisor that can make the CPU trap."""
    traps = divisor.eq(0) | divisor.eq(-1) if divisor.dtype.is_signed else divisor.eq(0)
    return traps.select(1, divisor)


def _divided(a: Expr, b: Expr) -> Expr:
    """CPUs divide integers lane by lane. An `f64` holds a quotient of narrow ones well enough."""
    if b.op == "constant" or a.dtype.itemsize > 4 or max(a.lanes, b.lanes) < _MANY_LANES:
        return a / _harmless(b)
    return (a.to(DType.f64) / _harmless(b).to(DType.f64)).to(a.dtype)


def _quotient(a: Expr, b: Expr) -> Expr:
    return _harmless(b).eq(b).select(_divided(a, b), a * b)  # Times 0 or -1 is over 0 or -1 here.


def _remainder(a: Expr, b: Expr) -> Expr:
    return maths.fmod(a, b) if a.dtype.is_float else a - _divided(a, b) * _harmless(b)


def _evaluate_remainder(a: Array, b: Array) -> Array:
    return np.fmod(a, b if a.dtype.kind == "f" else np.where(b == -1, 1, b).astype(b.dtype))


def _differentiate_remainder(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Gradients:
    return g, -g * round_((a - y) / b)


# fmt: off
truncated_quotient = elementwise(
    "truncated_quotient", "`a` over `b`, rounded toward zero, as in C; 0 where `b` is 0.", INTEGERS,
    lambda a, b: np.floor_divide(a - _evaluate_remainder(a, b), b), _quotient, cost=20)
truncated_remainder = elementwise(
    "truncated_remainder", "`fmod`, but an integer `b` of 0 gives 0 and is no error.", NUMBERS,
    _evaluate_remainder, _remainder, _differentiate_remainder, cost=20)
# fmt: on


@composite("fmod(f32[3, 7], f32[7])", "fmod(i32[9], -3)")
def fmod(a: Tensor, b: Tensor) -> Tensor:
    """The remainder of `a` over `b`, with the sign of `a`. An integer `b` of 0 is an error."""
    require(NUMBERS, a, b)
    if a.dtype.is_integer:
        zero = equal(a, a) & equal(b, 0)  # In the result's shape, so that it can name `a`.
        demand(~zero, where(zero, a, 0), "integer division of {} by zero")
    return truncated_remainder(a, b)


@composite("increment_mod(f32[3, 7], 3, 4)", "increment_mod(i32[9], 1, 5)")
def increment_mod(x: Tensor, increment: Tensor, modulus: Tensor) -> Tensor:
    """`fmod(x + increment, modulus)`."""
    return fmod(x + increment, modulus)


def _overshot(remainder: Tensor, b: Tensor) -> Tensor:
    """Where rounding toward zero gave a quotient above the true one."""
    return not_equal(remainder, 0) & ((remainder < 0) ^ (b < 0))


@composite("mod(f32[3, 7], f32[7])", "mod(i32[9], -3)", symbol="%")
def mod(a: Tensor, b: Tensor) -> Tensor:
    """The remainder of `a` over `b`, with the sign of `b`. An integer `b` of 0 is an error."""
    remainder = fmod(a, b)
    if a.dtype.is_float:
        remainder = where(equal(remainder, 0), sign(b) * 0, remainder)  # A zero has that sign too.
    return where(_overshot(remainder, b), remainder + b, remainder)


@composite("floor_divide(f32[3, 7], f32[7])", "floor_divide(i32[9], -3)", symbol="//")
def floor_divide(a: Tensor, b: Tensor) -> Tensor:
    """`a` over `b`, rounded down. An integer `b` of 0 is an error."""
    require(NUMBERS, a, b)
    if a.dtype.is_integer:
        overshot, truncated = _overshot(fmod(a, b), b), truncated_quotient(a, b)
        return where(overshot, truncated - 1, truncated)
    dtype, a, b = a.dtype, widen(a), widen(b)
    remainder = fmod(a, b)
    truncated = round_((a - remainder) / b)
    floored = where(_overshot(remainder, b), truncated - 1, truncated)
    # A zero has the sign of `a / b`, which is also the answer where `b` is 0.
    return to_dtype(where(equal(b, 0), a / b, where(equal(floored, 0), a / b * 0, floored)), dtype)


mod.gradient = lambda g, y, a, b: (g, -g * floor_divide(a, b))
floor_divide.gradient = lambda g, y, a, b: (filled(a, 0), filled(b, 0))
