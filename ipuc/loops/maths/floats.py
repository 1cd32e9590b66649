"""The two float formats, and the steps that the functions share."""

from collections.abc import Sequence
from typing import NamedTuple

from ipuc.dtypes import DType
from ipuc.loops.instructions import Expr


class Format(NamedTuple):
    bits: DType
    """The signed integer of the same size."""
    fraction_bits: int
    bias: int

    @property
    def fraction_mask(self) -> int:
        return (1 << self.fraction_bits) - 1

    @property
    def rounder(self) -> float:
        """Adding this rounds a number to a whole one, and leaves that in the sum's low bits."""
        return 1.5 * 2.0**self.fraction_bits


FORMATS = {DType.f32: Format(DType.i32, 23, 127), DType.f64: Format(DType.i64, 52, 1023)}


def normalised_bits(x: Expr) -> Expr:
    """The bits of a positive `x`. A subnormal gets a whole fraction, and an exponent field <= 0."""
    form = FORMATS[x.dtype]
    lift = form.fraction_bits
    lifted = (x * 2.0**lift).bitcast(form.bits) - (lift << form.fraction_bits)
    return (x < 2.0 ** (1 - form.bias)).select(lifted, x.bitcast(form.bits))


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Horner's rule. The constant term comes first."""
    total = x.code.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def minus_multiple(x: Expr, count: Expr, parts: Sequence[float]) -> Expr:
    """`x - count * sum(parts)`, even where nearly all of `x` cancels.

    The first part must be so short that its product with `count` is exact.
    """
    for part in parts:
        x = count.fma(-part, x)
    return x
