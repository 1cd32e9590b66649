"""Takes whole quarter turns out of an `f64` angle, and leaves at most about π / 4.

An `f64` can lie within 2**-61 of a multiple of π / 2, so that many bits can cancel.
"""

import math
from typing import NamedTuple

from ipuc.dtypes import DType
from ipuc.loops.instructions import Expr
from ipuc.loops.maths.floats import FORMATS, minus_multiple
from ipuc.loops.maths.pairs import Pair, exact_sum, times

f64, i64, u64 = DType.f64, DType.i64, DType.u64

_HUGE_EXPONENT = 24
HUGE = 2.0**_HUGE_EXPONENT

QUARTER_TURN = (math.pi / 2, 6.123233995736766e-17)
"""π / 2, rounded, and the rest of it."""

# π / 2 again, cut at 2**-28, 2**-53, 2**-82 and 2**-111, for exact products with counts of 24 bits.
_COARSE = (1.570796325802803, 9.92093629470503e-10)
_FINE = (-4.978996252159425e-17, 1.6446256892965207e-26)
_FINEST = 4.3359050650618903e-35

# The first 19 words after the point of 2**-28 / 2π. The last place of `HUGE` is 2**-28.
# fmt: off
_TURNS = (
    0x000000028BE60DB9, 0x391054A7F09D5F47, 0xD4D377036D8A5664, 0xF10E4107F9458EAF,
    0x7AEF1586DC91B8E9, 0x09374B801924BBA8, 0x27464873F877AC72, 0xC4A69CFBA208D7D4,
    0xBAED1213A671C09A, 0xD17DF904E64758E6, 0x0D4CE7D272117E2E, 0xF7E4A0EC7FE25FFF,
    0x7816603FBCBC462D, 0x6829B47DB4D9FB3C, 0x9F2C26DD3D18FD9A, 0x797FA8B5D49EEB1F,
    0xAF97C5ECF41CE7DE, 0x294A4BA9AFED7EC4, 0x7E357421580CC11B,
)
# fmt: on


class Angle(NamedTuple):
    quarters: Expr
    """An `i64` whose last two bits count the quarter turns."""
    rest: Pair


def reduced(x: Expr) -> Angle:
    """For `|x| <= HUGE`, by Cody and Waite's method."""
    rounder = FORMATS[f64].rounder
    rounded = x.fma(2 / math.pi, rounder)
    count = rounded - rounder
    coarse = minus_multiple(x, count, _COARSE)
    fine, lost = exact_sum(coarse, count * -_FINE[0])
    finer, also_lost = exact_sum(fine, count * -_FINE[1])
    return Angle(rounded.bitcast(i64), Pair(finer, count.fma(-_FINEST, lost + also_lost)))


def reduced_from_huge(x: Expr) -> Angle:
    """For an `f32` or `f64` with `|x| >= HUGE`, by Payne and Hanek's method."""
    high, low = _part_of_turn(x)
    high += 1 << 61  # An eighth of a turn more, to count to the nearest quarter.
    quarters = (high >> 62).bitcast(i64)
    head, lost = exact_sum(_fraction(high >> 10, 0) - 0.5, _fraction(high << 42 | low >> 22, -52))
    rest = Pair(head, lost + _fraction(low << 30, -104))

    x = x.to(f64)
    sign = x.code.constant(1, f64).apply("copysign", x) + (x - x)  # NaN for an infinity.
    radians = times(rest, Pair(sign * QUARTER_TURN[0], sign * QUARTER_TURN[1]))
    return Angle((x < 0).select(-quarters, quarters), exact_sum(*radians))


def _part_of_turn(x: Expr) -> tuple[Expr, Expr]:
    """The first two words after the point of `|x| / 2π`."""
    form = FORMATS[f64]
    bits = abs(x).to(f64).bitcast(u64)
    whole = (bits & form.fraction_mask) | (1 << form.fraction_bits)
    # Earlier bits of the table would give whole turns.
    start = (bits >> form.fraction_bits) - (form.bias + _HUGE_EXPONENT)
    first, second, third = _three_words(start, FORMATS[x.dtype].bias - _HUGE_EXPONENT)
    carried = _high_product(whole, third)
    low = whole * second + carried
    return whole * first + _high_product(whole, second) + (low < carried).to(u64), low


def _three_words(start: Expr, greatest_start: int) -> list[Expr]:
    """The bits of `_TURNS` from `start` on. Each bit of `start` shifts the table or does not."""
    words = [start.code.constant(word, u64) for word in _TURNS]
    for bit in reversed(range((greatest_start // 64).bit_length())):
        step = 1 << bit
        stays = (start & 64 * step).eq(0)
        words = [stays.select(words[i], words[i + step]) for i in range(step + 3)]
    shift = start & 63
    # Two shifts to the right, since one of 64 is undefined.
    return [words[i] << shift | words[i + 1] >> 1 >> (63 - shift) for i in range(3)]


def _high_product(short: Expr, word: Expr) -> Expr:
    """`short * word >> 64`, for a `short` of at most 63 bits."""
    half = (1 << 32) - 1
    a_high, a_low, b_high, b_low = short >> 32, short & half, word >> 32, word & half
    cross = a_low * b_high
    middle = (cross & half) + a_high * b_low + (a_low * b_low >> 32)
    return a_high * b_high + (cross >> 32) + (middle >> 32)


def _fraction(word: Expr, exponent: int) -> Expr:
    """The last 52 bits of `word`, read as a fraction of `2**exponent`."""
    form = FORMATS[f64]
    bits = (word & form.fraction_mask) | ((form.bias + exponent) << form.fraction_bits)
    return bits.bitcast(f64) - 2.0**exponent
