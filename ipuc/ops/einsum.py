"""Products and sums in Einstein's notation."""

import itertools
import math
import re
import string
from collections import Counter
from collections.abc import Sequence

from ipuc.errors import Error, counted
from ipuc.ops.checks import NUMBERS, require
from ipuc.ops.creation import counting
from ipuc.ops.definition import composite
from ipuc.ops.indexing import take
from ipuc.ops.reductions import sum_
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import expanded, reshaped, transpose

Term = tuple[Tensor, list[str]]
"""An operand, and the letter of each of its axes."""

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


@composite(
    'einsum("bihd,bjhd->bhij", f32[2, 3, 2, 5], f32[2, 4, 2, 5])',
    'einsum("...i,ij,...j", f32[4, 3], f32[3, 2], f32[1, 2])',
    'einsum("ii->i", f32[4, 4])',
)
def einsum(
    equation: str,
    a: Tensor,
    b: Tensor | None = None,
    c: Tensor | None = None,
    d: Tensor | None = None,
) -> Tensor:
    """NumPy's `einsum`. Operands are multiplied in pairs, in an order that keeps results small."""
    return contracted(equation, [each for each in (a, b, c, d) if each is not None])


def contracted(equation: str, operands: Sequence[Tensor]) -> Tensor:
    """`einsum`, for any number of operands."""
    require(NUMBERS, *operands)
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(operands) or not all(map(_TERM.fullmatch, [*texts, right])):
        raise Error(
            f'cannot read "{equation}" as an equation of {counted(len(operands), "operand")}'
        )
    terms = [(x, _letters(text, x.rank)) for x, text in zip(operands, texts, strict=True)]
    sizes: dict[str, int] = {}
    for text, (x, letters) in zip(texts, terms, strict=True):
        if len(letters) != x.rank:
            raise Error(f'needs a letter for each axis of {x}, but was given "{text}"')
        for letter, size in zip(letters, x.shape, strict=True):
            if size != 1 and sizes.setdefault(letter, size) != size:
                name = "..." if letter.startswith("#") else letter
                raise Error(f"was given both {sizes[letter]} and {size} as the size of `{name}`")
    counts = Counter(letter for _, letters in terms for letter in letters)
    once = sorted(each for each in counts if counts[each] == 1 and each in string.ascii_letters)
    dots = sum(each not in string.ascii_letters for each in counts)
    right = right if arrow else "..." + "".join(once)
    wanted = _letters(right, len(right) - 3 + dots)
    if len(set(wanted)) < len(wanted) or not counts.keys() >= set(wanted):
        raise Error(f'cannot give the axes "{right}": each must come once, from an operand')
    return _multiplied([*map(_diagonal, terms)], wanted, sizes)


def _multiplied(terms: list[Term], wanted: list[str], sizes: dict[str, int]) -> Tensor:
    """Of all pairs, that whose product shrinks them most goes first."""

    def kept(pair: tuple[int, int]) -> set[str]:
        others = (letters for n, (_, letters) in enumerate(terms) if n not in pair)
        return set(wanted).union(*others)

    def growth(pair: tuple[int, int]) -> int:
        (a, left), (b, right) = (terms[n] for n in pair)
        return math.prod(sizes.get(n, 1) for n in kept(pair) & {*left, *right}) - a.size - b.size

    while len(terms) > 1:
        first, second = pair = min(itertools.combinations(range(len(terms)), 2), key=growth)
        terms[first] = product_of(terms[first], terms[second], kept(pair))
        del terms[second]
    return arranged(terms[0], wanted)


def _letters(text: str, rank: int) -> list[str]:
    """The axes under an ellipsis are numbered from its end, so that they broadcast."""
    before, dots, after = text.partition("...")
    hidden = range(rank - len(before) - len(after) if dots else 0)
    return [*before, *(f"#{number}" for number in hidden[::-1]), *after]


def _diagonal(term: Term) -> Term:
    x, letters = term
    for letter in [each for each, count in Counter(letters).items() for _ in range(count - 1)]:
        first = letters.index(letter)
        second = letters.index(letter, first + 1)
        if x.shape[first] != x.shape[second]:
            raise Error(f"needs one size for `{letter}` in {x}")
        others, side = (
            [axis for axis in range(x.rank) if axis not in (first, second)],
            x.shape[first],
        )
        x = transpose(x, [*others, first, second])
        x = take(reshaped(x, (*x.shape[:-2], side * side)), counting(x, side) * (side + 1), -1)
        letters = [*(letters[axis] for axis in others), letter]
    return x, letters


def arranged(term: Term, wanted: list[str]) -> Tensor:
    """With just these axes: the others are summed over."""
    x, letters = term
    if summed := [axis for axis, letter in enumerate(letters) if letter not in wanted]:
        x, letters = sum_(x, summed), [letter for letter in letters if letter in wanted]
    return x if letters == wanted else transpose(x, [*map(letters.index, wanted)])


def product_of(a: Term, b: Term, kept: set[str]) -> Term:
    """Summed along the axes that are not `kept`."""
    sizes: dict[str, int] = {}
    for x, letters in (a, b):
        sizes |= {
            n: size for n, size in zip(letters, x.shape, strict=True) if size != 1 or n not in sizes
        }
    shared = [letter for letter in a[1] if letter in b[1]]
    batch, depth = [n for n in shared if n in kept], [n for n in shared if n not in kept]
    rows, columns = ([n for n in own if n in kept and n not in shared] for _, own in (a, b))

    def matrices(term: Term, down: list[str], across: list[str]) -> Tensor:
        letters = [*batch, *down, *across]
        x = expanded(arranged(term, letters), tuple(sizes[n] for n in letters))
        sides = (math.prod(sizes[n] for n in each) for each in (down, across))
        return reshaped(x, (*x.shape[: len(batch)], *sides))

    letters = [*batch, *rows, *columns]
    y = matrices(a, rows, depth) @ matrices(b, depth, columns)
    return reshaped(y, tuple(sizes[letter] for letter in letters)), letters
