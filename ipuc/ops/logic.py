"""Comparisons, logic and bits."""

import numpy as np

from ipuc.dtypes import Array, DType, TensorType
from ipuc.errors import Error, fault_text
from ipuc.loops.code import Code
from ipuc.loops.halves import from_bits, to_bits
from ipuc.loops.index import Index, Indices
from ipuc.loops.instructions import Expr
from ipuc.ops.checks import ANYTHING, BITS, BOOLEANS, INTEGERS, require
from ipuc.ops.creation import filled
from ipuc.ops.definition import composite, primitive
from ipuc.ops.elementwise import elementwise
from ipuc.ops.lowering import Check, Element, Source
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


@primitive("bitcast(i32[3, 7], u32)", "bitcast(u64[5], u16)", "bitcast(u8[3, 4], i32)")
def bitcast(x: Tensor, dtype: DType) -> TensorType:
    """The bits of `x`, read as another element type. No gradient flows through it.

    For a narrower type, each element's parts go along a new last axis, the least significant first.
    A wider type joins that axis. An `f16` or `bf16` NaN stays one, but may get other bits.
    """
    if DType.bool in (x.dtype, dtype):
        raise Error(f"cannot read {x} as {dtype}", hint="convert booleans with `cast`")
    if dtype.itemsize <= x.dtype.itemsize:
        parts = x.dtype.itemsize // dtype.itemsize
        return TensorType(dtype, (*x.shape, parts) if parts > 1 else x.shape)
    parts = dtype.itemsize // x.dtype.itemsize
    if x.shape[-1:] != (parts,):
        raise Error(f"needs a last axis of {parts} to read {x} as {dtype}")
    return TensorType(dtype, x.shape[:-1])


bitcast.gradient = lambda g, y, x, dtype: [None]


@bitcast.evaluates
def _(x: Array, dtype: DType) -> Array:
    joins, splits = dtype.itemsize > x.itemsize, dtype.itemsize < x.itemsize
    shape = x.shape[:-1] if joins else (*x.shape, *[x.itemsize // dtype.itemsize] * splits)
    return x.ravel().view(dtype.numpy).reshape(shape)


@bitcast.lowers
def _(type: TensorType, x: Source, dtype: DType) -> Element:
    source = x.type.dtype
    parts = dtype.itemsize // source.itemsize

    def bits(at: Indices) -> Expr:
        return to_bits(x[at], source).bitcast(source.unsigned)

    def element(code: Code, at: Indices) -> Expr:
        if parts == 1:
            word = bits(at)
        elif parts:
            word = bits((*at, Index())).to(dtype.unsigned)
            for n in range(1, parts):
                word |= bits((*at, Index(n))).to(dtype.unsigned) << 8 * source.itemsize * n
        else:
            places = (at[-1] * (8 * dtype.itemsize)).value_as(code, source.unsigned)
            word = (bits(at[:-1]) >> places).to(dtype.unsigned)
        return word.bitcast(dtype) if dtype.wide is dtype else from_bits(word, dtype)

    return Element(element, parts if parts > 1 else 0)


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
    if not x.dtype.is_float or x.dtype.is_float8:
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
