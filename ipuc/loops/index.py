"""Positions in tensors, as sums of bounded terms.

A view maps indices to indices. Keeping them symbolic lets a chain of views collapse into one
offset, and shows whether neighbouring lanes are neighbours in memory.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ipuc.dtypes import DType, Shape
from ipuc.loops.code import WORD, Code
from ipuc.loops.instructions import Expr


@dataclass(frozen=True)
class Symbol:
    """A word that is known only at run time."""

    value: Expr
    low: int
    high: int


@dataclass(frozen=True)
class Lane:
    """The number of each lane of a vector."""

    high: int
    low: int = 0


@dataclass(frozen=True)
class Part:
    """The quotient or the remainder of an index that is never negative."""

    whole: Index
    divisor: int
    is_quotient: bool

    @property
    def low(self) -> int:
        return self.whole.low // self.divisor if self.is_quotient else 0

    @property
    def high(self) -> int:
        return self.whole.high // self.divisor if self.is_quotient else self.divisor - 1


Term = Symbol | Lane | Part


class Index:
    """`constant + sum(factor * term)`."""

    def __init__(self, constant: int = 0, terms: dict[Term, int] | None = None) -> None:
        self.constant = constant
        self.terms = terms or {}

    @classmethod
    def of(cls, term: Term) -> Index:
        return cls(term.low) if term.low == term.high else cls(0, {term: 1})

    @classmethod
    def below(cls, bound: int, value: Expr) -> Index:
        """A run-time value that is known to lie in `range(bound)`."""
        return cls.of(Symbol(value.to(WORD), 0, bound - 1))

    @classmethod
    def lanes(cls, count: int) -> Index:
        return cls.of(Lane(count - 1))

    @cached_property
    def low(self) -> int:
        ends = (min(f * term.low, f * term.high) for term, f in self.terms.items())
        return self.constant + sum(ends)

    @cached_property
    def high(self) -> int:
        ends = (max(f * term.low, f * term.high) for term, f in self.terms.items())
        return self.constant + sum(ends)

    @cached_property
    def _key(self) -> tuple[int, frozenset[tuple[Term, int]]]:
        return self.constant, frozenset(self.terms.items())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self._key == other._key

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.constant + other, self.terms)
        terms = dict(self.terms)
        for term, factor in other.terms.items():
            terms[term] = terms.get(term, 0) + factor
            if not terms[term]:
                del terms[term]
        return Index(self.constant + other.constant, terms)

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, scale: int) -> Index:
        terms = {term: factor * scale for term, factor in self.terms.items() if scale}
        return Index(self.constant * scale, terms)

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        quotient, rest = self._split(divisor)
        if rest.high < divisor:
            return quotient, rest
        # (8a + b) // 32 is a // 4 where b < 8: the low terms, such as a lane, stay out of it.
        for common in sorted({math.gcd(f, divisor) for f in rest.terms.values()} - {1})[::-1]:
            coarse, fine = rest._split(common)
            if fine.high < common:
                whole, part = divmod(coarse, divisor // common)
                return quotient + whole, part * common + fine
        return quotient + rest._quotient(divisor), Index.of(Part(rest, divisor, False))

    def _split(self, divisor: int) -> tuple[Index, Index]:
        """`(a, b)` where this is `a * divisor + b`, and the least `b` is in `range(divisor)`."""
        whole = {term: f // divisor for term, f in self.terms.items() if f % divisor == 0}
        rest = Index(self.constant, {term: f for term, f in self.terms.items() if f % divisor})
        carry = rest.low // divisor
        return Index(carry, whole), rest - carry * divisor

    def _quotient(self, divisor: int) -> Index:
        match self.constant, list(self.terms.items()):
            case 0, [(Part(whole, earlier, True), 1)]:
                return divmod(whole, earlier * divisor)[0]
        return Index.of(Part(self, divisor, True))

    def rejoined(self) -> Index:
        """The same index, with each `x // n * n + x % n` made `x` again."""
        for term, factor in self.terms.items():
            if isinstance(term, Part) and not term.is_quotient:
                spelled_out = term.whole - divmod(term.whole, term.divisor)[0] * term.divisor
                candidate = self + (spelled_out - Index.of(term)) * factor
                # Looser bounds would compound along a chain of views, until words overflow.
                is_as_tight = self.low <= candidate.low and candidate.high <= self.high
                if is_as_tight and candidate._divisions < self._divisions:
                    return candidate.rejoined()
        return self

    @cached_property
    def _divisions(self) -> int:
        return sum(1 + term.whole._divisions for term in self.terms if isinstance(term, Part))

    def stride(self, term: Term) -> int | None:
        """How far this moves at each step of a term, or None if that is not constant."""
        others = self._inner_terms | (self.terms.keys() - {term})
        if term in others or any(_follows_from(other, term) for other in others):
            return None
        return self.terms.get(term, 0)

    def follows_from(self, source: Expr) -> bool:
        """Whether a run-time value goes into it."""
        return any(_follows_from(term, Symbol(source, 0, 0)) for term in self.terms)

    def periods(self, term: Term) -> set[int]:
        """The multiples of a term at which this may jump, as a view that joins axes makes it."""
        found: set[int] = set()
        for part in (*self.terms, *self._inner_terms):
            if isinstance(part, Part):
                for inner in part.whole.terms:
                    if inner == term:
                        found.add(part.divisor)
                    elif isinstance(inner, Part) and inner.is_quotient:
                        found |= (
                            {inner.divisor * part.divisor} if term in inner.whole.terms else set()
                        )
        return found

    def where(self, term: Term, value: Index) -> Index:
        """This index, with another in the place of a term."""
        return self._with(lambda own: value if own == term else None, {})

    def _with(self, change: Callable[[Term], Index | None], known: dict[Term, Index]) -> Index:
        """Each term for which `change` gives an index becomes that. A shared one is met once."""
        total = Index(self.constant)
        for term, factor in self.terms.items():
            if term not in known:
                own = change(term)
                if own is None and isinstance(term, Part):
                    quotient, rest = divmod(term.whole._with(change, known), term.divisor)
                    own = quotient if term.is_quotient else rest
                known[term] = Index.of(term) if own is None else own
            total += known[term] * factor
        return total

    @cached_property
    def _inner_terms(self) -> frozenset[Term]:
        """The terms of all that it divides, at any depth."""
        wholes = [term.whole for term in self.terms if isinstance(term, Part)]
        return frozenset(term for whole in wholes for term in (*whole.terms, *whole._inner_terms))

    @cached_property
    def width(self) -> int:
        """How many lanes it has."""
        return max((_width(term) for term in self.terms), default=1)

    def by_lane(self) -> tuple[Index, int] | None:
        """Its first lane and the step from lane to lane, if they are evenly spaced."""
        first = {term: f for term, f in self.terms.items() if _width(term) == 1}
        match [(term, f) for term, f in self.terms.items() if term not in first]:
            case []:
                return self, 0
            case [(Lane(), step)]:
                return Index(self.constant, first), step
        return None

    def in_lanes(self) -> tuple[Index, list[int]] | None:
        """What its lanes share, and what each adds to that, if that is known already."""
        shared = Index(self.constant, {t: f for t, f in self.terms.items() if _width(t) == 1})
        own, lane = self - shared, Lane(self.width - 1)
        if not all(
            isinstance(each, Part) or each == lane for each in {*own.terms, *own._inner_terms}
        ):
            return None
        return shared, [own.where(lane, Index(n)).constant for n in range(self.width)]

    def lane(self, number: int) -> Index:
        """The index in one lane."""

        def in_lane(term: Term) -> Index | None:
            match term:
                case Lane():
                    return Index(number)
                case Symbol(value) if value.lanes > 1:
                    return Index.of(replace(term, value=value.shuffle((number,))))
            return Index.of(term) if _width(term) == 1 else None

        return self._with(in_lane, {})

    def value(self, code: Code) -> Expr:
        """The index as words. Outer terms are added first, so that their sum is hoisted."""
        return self._value(code, {})

    def _value(self, code: Code, built: dict[Term, Expr]) -> Expr:
        """Nested parts share their terms, so each is built once, or the work is exponential."""
        products = []
        for term, factor in self.terms.items():
            if term not in built:
                built[term] = _value(term, code, built)
            products.append(built[term] if factor == 1 else built[term] * factor)
        if not products:
            return code.constant(self.constant)
        first, *others = sorted(products, key=lambda each: (each.lanes, each.home.depth))
        total = sum(others, start=first)
        return total + self.constant if self.constant else total

    def value_as(self, code: Code, dtype: DType) -> Expr:
        """The index as a number, without going through a vector of words where it fits less."""
        first, step = self.by_lane() or (self, 0)
        if not step or not -(1 << 30) <= self.low <= self.high < 1 << 30:
            return self.value(code).to(dtype)
        steps = tuple(range(0, step * self.width, step))
        return (first.value(code).to(DType.i32) + code.constant(steps, DType.i32, self.width)).to(
            dtype
        )


Indices = tuple[Index, ...]


def _width(term: Term) -> int:
    match term:
        case Symbol(value):
            return value.lanes
        case Lane(high):
            return high + 1
        case Part(whole):
            return whole.width


def _follows_from(term: Term, source: Term) -> bool:
    """Whether one run-time value is computed from another, as a gather's index is."""
    if not isinstance(term, Symbol) or not isinstance(source, Symbol):
        return False
    seen, pending = {term.value}, [term.value]
    while pending and source.value not in seen:
        fresh = set(pending.pop().operands) - seen
        seen |= fresh
        pending += fresh
    return source.value in seen


def _value(term: Term, code: Code, built: dict[Term, Expr]) -> Expr:
    match term:
        case Symbol(value):
            return value
        case Lane(high):
            return code.constant(tuple(range(high + 1)), WORD, high + 1)
        case Part(whole, divisor, is_quotient):
            dtype = DType.u32 if whole.high < 1 << 32 else DType.u64
            unsigned = whole._value(code, built).to(dtype)
            return (unsigned / divisor if is_quotient else unsigned % divisor).to(WORD)


def flatten(indices: Sequence[Index], shape: Shape) -> Index:
    """The row-major offset of a position."""
    offset = Index()
    for index, extent in zip(indices, shape, strict=True):
        offset = offset * extent + index
    return offset.rejoined()


def unflatten(offset: Index, shape: Shape) -> Indices:
    """The position at a row-major offset."""
    indices = []
    for extent in shape[:0:-1]:
        offset, index = divmod(offset, extent)
        indices.append(index)
    if shape:
        indices.append(offset if shape[0] > 1 else Index())
    return tuple(reversed(indices))


def count(code: Code, extent: int, *, unrolled: bool = False) -> Iterator[Index]:
    """A generated loop over `range(extent)`. Fewer than two trips need no loop."""
    if extent == 1:
        yield Index()
    elif extent:
        for counter in code.unrolled(extent) if unrolled else code.loop(0, extent):
            yield Index.below(extent, counter)


def chunks(code: Code, extent: int, size: int) -> Iterator[tuple[Index, int]]:
    """The start and the length of each chunk: the full ones in a loop, and then the rest."""
    full, rest = divmod(extent, size)
    for number in count(code, full):
        yield number * size, size
    if rest:
        yield Index(full * size), rest
