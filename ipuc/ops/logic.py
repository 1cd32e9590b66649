"""Comparisons, logic and bits."""

import numpy as np

from ipuc.dtypes import Array, DType
from ipuc.errors import Error, fault_text
from ipuc.loops.instructions import Expr
from ipuc.ops.checks import ANYTHING, BITS, BOOLEANS, INTEGERS, require
from ipuc.ops.creation import filled
from ipuc.ops.definition import composite, primitive
from ipuc.ops.elementwise import elementwise
from ipuc.ops.lowering import Check
from ipuc.ops.parameters import Apart
from ipuc.ops.tensor import Tensor

# fmt: off
equal = elementwise("equal", "Whether `a` equals `b`.", ANYTHING, np.equal,
                    lambda a, b: a.eq(b), symbol="==", result=DType.bool)
not_equal = elementwise("not_equal", "Whether `a` differs from `b`.", ANYTHING, np.not_equal,
                        lambda a, b: a.ne(b), symbol="!=", result=DType.bool)
less = elementwise("less", "Whether `a` is below `b`.", ANYTHING, np.less,
                   lambda a, b: a < b, symbol="<", result=DType.bool)
less_equal = elementwise("less_equal", "Whether `a` is at most `b`.", ANYTHING, np.less_equal,
                         lambda a, b: a <= b, symbol="<=", result=DType.bool)
greater = elementwise("greater", "Whether `a` is above `b`.", ANYTHING, np.greater,
                      lambda a, b: a > b, symbol=">", result=DType.bool)
greater_equal = elementwise("greater_equal", "Whether `a` is at least `b`.", ANYTHING,
                            np.greater_equal, lambda a, b: a >= b, symbol=">=", result=DType.bool)

bitwise_and = elementwise("bitwise_and", "The bits that both have.", BITS, np.bitwise_and,
                          lambda a, b: a & b, symbol="&")
bitwise_or = elementwise("bitwise_or", "The bits that either has.", BITS, np.bitwise_or,
                         lambda a, b: a | b, symbol="|")
bitwise_xor = elementwise("bitwise_xor", "The bits that just one has.", BITS, np.bitwise_xor,
                          lambda a, b: a ^ b, symbol="^")
bitwise_not = elementwise("bitwise_not", "Every bit, flipped.", BITS, np.invert,
                          lambda x: ~x, symbol="~")
# fmt: on


def _within_width(places: Expr) -> Expr:
    return (places >= 0) & (places < 8 * places.dtype.itemsize)


def _shift_left(a: Expr, b: Expr) -> Expr:
    return _within_width(b).select(a << b, 0)


def _shift_right(a: Expr, b: Expr) -> Expr:
    beyond = a >> 8 * a.dtype.itemsize - 1 if a.dtype.is_signed else 0
    return _within_width(b).select(a >> b, beyond)


# fmt: off
left_shift = elementwise("left_shift", "The bits of `a`, moved up by `b` places.", INTEGERS,
                         np.left_shift, _shift_left, cost=3)
right_shift = elementwise("right_shift", "The bits of `a`, moved down by `b` places.", INTEGERS,
                          np.right_shift, _shift_right, cost=3)
# fmt: on


@composite("logical_and(bool[3, 7], bool[7])")
def logical_and(a: Tensor, b: Tensor) -> Tensor:
    """`a & b`, for booleans."""
    require(BOOLEANS, a, b)
    return a & b


@composite("logical_or(bool[3, 7], bool[7])")
def logical_or(a: Tensor, b: Tensor) -> Tensor:
    """`a | b`, for booleans."""
    require(BOOLEANS, a, b)
    return a | b


@composite("logical_not(bool[3, 7])")
def logical_not(x: Tensor) -> Tensor:
    """`~x`, for booleans."""
    require(BOOLEANS, x)
    return ~x


@composite("isnan(f32[3, 7])")
def isnan(x: Tensor) -> Tensor:
    """Whether `x` is NaN."""
    return not_equal(x, x)


@composite("isinf(f32[3, 7])")
def isinf(x: Tensor) -> Tensor:
    """Whether `x` is infinite."""
    if not x.dtype.is_float:
        return filled(x, False, x.type._replace(dtype=DType.bool))
    return equal(x, np.inf) | equal(x, -np.inf)


@composite("isfinite(f32[3, 7])")
def isfinite(x: Tensor) -> Tensor:
    """Whether `x` is neither infinite nor NaN."""
    return ~(isinf(x) | isnan(x))


@primitive('check([true, true], i32[2], "{} is out of range")', effectful=True)
def check(valid: Apart, value: Apart, message: str) -> tuple[()]:
    """Stop the run unless all of `valid` is true.

    The error is `message`, with `{}` replaced by the element of `value` where it is not.
    """
    require(BOOLEANS, valid, role="valid")
    if valid.shape != value.shape:
        raise Error(f"needs one shape, but was given {valid} and {value}")
    return ()


check.lower = lambda _, valid, value, message: Check(valid, value, message)


@check.evaluates
def _(valid: Array, value: Array, message: str) -> None:
    if not valid.all():
        raise Error(fault_text(message, value[~valid][0]))


def demand(valid: Tensor, value: Tensor, message: str) -> None:
    """Add a `check`."""
    check.apply(valid.builder, valid, value, message)
