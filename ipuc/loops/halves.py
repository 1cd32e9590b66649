"""The narrow floats: 8 or 16 bits in memory, and `f32` in registers. Other types pass through."""

import math
from functools import partial

from ipuc.dtypes import FLOAT8, DType, Float8
from ipuc.loops.instructions import Expr

f32, i32, u16, u32 = DType.f32, DType.i32, DType.u16, DType.u32


def rounded(x: Expr, dtype: DType) -> Expr:
    """The nearest value that `dtype` holds, still in its wide type."""
    return from_bits(to_bits(x, dtype), dtype)


def narrowed_to_odd(x: Expr) -> Expr:
    """An `f64` as an `f32` that is odd unless it is exact. Rounding that again is rounding once."""
    nearest = x.to(f32)
    back = nearest.to(DType.f64)
    toward_zero = nearest.bitcast(u32) - (abs(back) > abs(x)).to(u32)
    return (toward_zero | back.ne(x).to(u32)).bitcast(f32)


def from_bits(bits: Expr, dtype: DType) -> Expr:
    if dtype.is_float8:
        return _from_float8(bits, FLOAT8[dtype])
    if dtype is DType.bf16:
        return (bits.to(u32) << 16).bitcast(f32)
    if dtype is not DType.f16:
        return bits
    if bits.code.target.converts_half:
        return bits.code.pure("from_half", (bits,), f32, bits.lanes)
    word = bits.to(u32)
    shifted = (word & 0x7FFF) << 13
    # One multiplication moves the exponent's bias, and makes subnormal values normal.
    finite = (shifted.bitcast(f32) * 2.0**112).bitcast(u32)
    magnitude = (shifted >= 0x7C00 << 13).select(shifted | 0x7F800000, finite)
    return (magnitude | (word & 0x8000) << 16).bitcast(f32)


def to_bits(x: Expr, dtype: DType) -> Expr:
    if dtype.is_float8:
        return _to_float8(x, FLOAT8[dtype])
    if (bits := _widened_from(x, dtype)) is not None:
        return bits
    if dtype is DType.bf16:
        word = x.bitcast(u32)
        if _fills_upper_half(x):
            return (word >> 16).to(u16)
        return x.ne(x).select(word >> 16 | 0x40, _shift_to_nearest(word, 16)).to(u16)
    if dtype is not DType.f16:
        return x
    if x.code.target.converts_half:
        return x.code.pure("to_half", (x,), u16, x.lanes)
    size = abs(x)
    normal = _shift_to_nearest(size.bitcast(u32) - (112 << 23), 13).at_most(0x7C00)
    # Beside 0.5, one unit in the last place of an f32 is the least subnormal f16.
    subnormal = (size + 0.5).bitcast(u32) & 0x7FF
    magnitude = x.ne(x).select(0x7E00, (size < 2.0**-14).select(subnormal, normal))
    return (magnitude | x.bitcast(u32) >> 16 & 0x8000).to(u16)


def _widened_from(x: Expr, dtype: DType) -> Expr | None:
    """The bits that `from_bits` has just made `x` of, so that a copy need not round."""
    bits = x
    for op in {DType.bf16: ("bitcast", "shl", "convert"), DType.f16: ("from_half",)}.get(dtype, ()):
        if bits.op != op:
            return None
        bits = bits.operands[0]
    return bits if bits is not x and bits.dtype is u16 and from_bits(bits, dtype) is x else None


def _fills_upper_half(x: Expr, depth: int = 8) -> bool:
    """Whether the lower 16 of its 32 bits are surely 0, as in a choice among `bf16` values."""
    inner = partial(_fills_upper_half, depth=depth - 1)
    match x.op if depth else None:  # Without a limit, shared operands make the walk exponential.
        case "constant":
            return x.dtype is f32 and x.detail == 0
        case "shl":
            return x.operands[1] is x.code.constant(16, u32, x.lanes)
        case "and":
            return any(map(inner, x.operands))
        case "select":
            return all(map(inner, x.operands[1:]))
        case "or" | "bitcast" | "splat" | "shuffle" | "neg" | "abs":
            return all(map(inner, x.operands))
    return False


def _from_float8(bits: Expr, form: Float8) -> Expr:
    word = bits.to(i32)
    code = word & 0x7F
    normal = ((code << 23 - form.fraction_bits) + (127 - form.bias << 23)).bitcast(f32)
    subnormal = code.to(f32) * 2.0 ** (1 - form.bias - form.fraction_bits)
    size = (code < 1 << form.fraction_bits).select(subnormal, normal)
    return word.eq(0x80).select(math.nan, (size.bitcast(i32) | word >> 7 << 31).bitcast(f32))


def _to_float8(x: Expr, form: Float8) -> Expr:
    size, dropped = abs(x), 23 - form.fraction_bits
    normal = _shift_to_nearest(size.bitcast(i32) - (127 - form.bias << 23), dropped)
    # Beside this power of two, one unit in the last place of an f32 is the least subnormal.
    subnormal = (size + 2.0 ** (1 - form.bias + dropped)).bitcast(i32) & 0xFF
    code = (size < 2.0 ** (1 - form.bias)).select(subnormal, normal)
    signed = code.eq(0).select(0, code | x.bitcast(i32) >> 24 & 0x80)
    return (code > 0x7F).select(0x80, signed).to(DType.u8)


def _shift_to_nearest(word: Expr, places: int) -> Expr:
    """`word >> places`, with ties going to even."""
    return (word + ((word >> places & 1) + ((1 << places - 1) - 1))) >> places
