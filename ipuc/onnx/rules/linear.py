"""Matrix products and `Einsum`."""

import math
import re
import string
from collections import Counter

from ipuc.dtypes import DType
from ipuc.errors import Error
from ipuc.onnx.rule import rule
from ipuc.ops import ops
from ipuc.ops.arithmetic import to_dtype
from ipuc.ops.creation import counting
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import expanded, reshaped

_Term = tuple[Tensor, list[str]]
"""An operand, and the letter of each of its axes."""


@rule("MatMul")
def _(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def _times(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return x * factor if x.dtype.is_float else to_dtype(ops.cast(x, DType.f64) * factor, x.dtype)


@rule("Gemm")
def _(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = _times(
        (ops.swapaxes(a, -1, -2) if transA else a) @ (ops.swapaxes(b, -1, -2) if transB else b),
        alpha,
    )
    return y + _times(c, beta) if c and beta else y


@rule("Einsum")
def _(*operands: Tensor, equation: str) -> Tensor:
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(operands) or not all(map(_TERM.fullmatch, [*texts, right])):
        raise Error(f'the equation "{equation}" does not suit {len(operands)} operands')
    terms = [(x, _letters(text, x.rank)) for x, text in zip(operands, texts, strict=True)]
    if any(len(letters) != x.rank for x, letters in terms):
        raise Error(f'the equation "{equation}" does not suit the ranks of its operands')
    counts = Counter(letter for _, letters in terms for letter in letters)
    once = sorted(each for each in counts if counts[each] == 1 and each in string.ascii_letters)
    dots = sum(each not in string.ascii_letters for each in counts)
    right = right if arrow else "..." + "".join(once)
    wanted = _letters(right, len(right) - 3 + dots)
    if len(set(wanted)) < len(wanted) or not counts.keys() >= set(wanted):
        raise Error(f'the equation "{equation}" cannot have that result')
    total, *others = map(_diagonal, terms)
    while others:
        other = others.pop(0)
        total = _product(total, other, {*wanted, *(n for _, letters in others for n in letters)})
    return _arranged(total, wanted)


_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def _letters(text: str, rank: int) -> list[str]:
    """The axes under an ellipsis are numbered from its end, so that they broadcast."""
    before, dots, after = text.partition("...")
    hidden = range(rank - len(before) - len(after) if dots else 0)
    return [*before, *(f"#{number}" for number in hidden[::-1]), *after]


def _diagonal(term: _Term) -> _Term:
    x, letters = term
    for letter in [each for each, count in Counter(letters).items() for _ in range(count - 1)]:
        first = letters.index(letter)
        second = letters.index(letter, first + 1)
        if x.shape[first] != x.shape[second]:
            raise Error(f"`{letter}` stands for two sizes in {x}")
        others, side = (
            [axis for axis in range(x.rank) if axis not in (first, second)],
            x.shape[first],
        )
        x = ops.transpose(x, [*others, first, second])
        x = ops.take(reshaped(x, (*x.shape[:-2], side * side)), counting(x, side) * (side + 1), -1)
        letters = [*(letters[axis] for axis in others), letter]
    return x, letters


def _arranged(term: _Term, wanted: list[str]) -> Tensor:
    """With just these axes: the others are summed over."""
    x, letters = term
    if summed := [axis for axis, letter in enumerate(letters) if letter not in wanted]:
        x, letters = ops.sum(x, summed), [letter for letter in letters if letter in wanted]
    return x if letters == wanted else ops.transpose(x, [*map(letters.index, wanted)])


def _product(a: _Term, b: _Term, kept: set[str]) -> _Term:
    sizes: dict[str, int] = {}
    for x, letters in (a, b):
        sizes |= {
            n: size for n, size in zip(letters, x.shape, strict=True) if size != 1 or n not in sizes
        }
    shared = [letter for letter in a[1] if letter in b[1]]
    batch, depth = [n for n in shared if n in kept], [n for n in shared if n not in kept]
    rows, columns = ([n for n in own if n in kept and n not in shared] for _, own in (a, b))

    def matrices(term: _Term, down: list[str], across: list[str]) -> Tensor:
        letters = [*batch, *down, *across]
        x = expanded(_arranged(term, letters), tuple(sizes[n] for n in letters))
        sides = (math.prod(sizes[n] for n in each) for each in (down, across))
        return reshaped(x, (*x.shape[: len(batch)], *sides))

    letters = [*batch, *rows, *columns]
    y = matrices(a, rows, depth) @ matrices(b, depth, columns)
    return reshaped(y, tuple(sizes[letter] for letter in letters)), letters
