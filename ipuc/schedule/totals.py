"""Finds the totals that a loop adds to, and the parts of them that sum over its rows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ipuc.ir.graph import Node, Region, Value
from ipuc.ops import views
from ipuc.ops.arithmetic import add, div, mul
from ipuc.ops.indexing import put, take
from ipuc.ops.linear import batch_matmul
from ipuc.ops.lowering import Element
from ipuc.ops.placement import ipu_of
from ipuc.ops.reductions import sum_
from ipuc.schedule.coverage import each_trip_once
from ipuc.schedule.elements import lowering_of
from ipuc.schedule.hoisting import is_free, is_held, is_long_loop

_DEEP_ENOUGH = 128
_MOST_GROWTH = 4
"""How much larger a new stash may be than the sequence that it multiplies: an LSTM's gates."""
_SLIGHT = 1 << 22
"""Bytes. A smaller stash may be of any width."""
_MOST_ROW_TOTALS = 1 << 16
"""Elements."""


@dataclass(frozen=True)
class Stash:
    """Keeps a value of each trip."""

    value: Value
    turn: Value


@dataclass(frozen=True)
class RowTotals:
    """Adds a value up over the trips and these axes, but keeps the rows of its first axis apart."""

    value: Value
    axes: tuple[int, ...]
    scaling: Node | None
    """Multiplies or divides each trip's sum by a number, as a mean does."""


class Sum(NamedTuple):
    terms: Stash | RowTotals


class Product(NamedTuple):
    """`transpose(left) @ right`. A `Value` is a stash that the loop has already."""

    left: Stash | Value
    right: Stash | Value


class Lookup(NamedTuple):
    """Rows that are added at their indices, as an embedding's gradients are."""

    indices: Stash | Value
    rows: Stash


Part = Sum | Product | Lookup


class Total(NamedTuple):
    staying: list[Value]
    """What the loop must go on adding to it."""
    parts: Sequence[Part]


def totals_of(loop: Node, entry: Region, fills: Mapping[Value, float]) -> dict[int, Total]:
    """By slot, those that have any part to take out."""
    return _Finder(loop, entry, fills).totals()


class _Finder:
    def __init__(self, loop: Node, entry: Region, fills: Mapping[Value, float]) -> None:
        self._loop, (self._body,), self._fills = loop, loop.regions, fills
        self._turns = each_trip_once(loop, fills)
        self._addends = dict(self._additions())
        self._every_addend = [each for addends in self._addends.values() for each in addends]
        self._stashes: dict[Value, Stash] = {}
        """Of the terms that the loop multiplies by a sequence, those that it can afford to keep."""
        for factors in filter(None, map(self._factors, self._every_addend)):
            for one, other in (factors, factors[::-1]):
                if taken := self._taken(one):
                    sequence, turn = taken.inputs
                    most = max(_MOST_GROWTH * _stored_bytes(sequence, entry), _SLIGHT)
                    if other.type.nbytes * loop.attributes["count"] <= most:
                        self._stashes.setdefault(other, Stash(other, turn))

    def totals(self) -> dict[int, Total]:
        found = dict(self._lookups())
        for slot, addends in self._addends.items():
            parts = [(each, self._product(each) or self._sum(each)) for each in addends]
            if gathered := [part for _, part in parts if part]:
                found[slot] = Total([each for each, part in parts if not part], gathered)
        return found

    def _maker(self, value: Value, *ops: object) -> Node | None:
        node = self._body.makers.get(value)
        if not node or node.op not in ops or is_held(node):
            return None
        return node if ipu_of(node.marks) in (None, ipu_of(self._loop.marks)) else None

    def _plain_totals(self) -> Iterator[tuple[int, Value, Value]]:
        """The carried values that nothing reads on the way, and that round as a product does."""
        body = self._body
        for slot, pair in enumerate(zip(body.parameters[1:], body.results, strict=True)):
            dtype = pair[0].type.dtype
            if dtype is dtype.wide and all(body.use_counts[each] == 1 for each in pair):
                yield slot, *pair

    def _additions(self) -> Iterator[tuple[int, list[Value]]]:
        """For each total, all that a trip adds to it."""
        for slot, total, result in self._plain_totals():
            addends = []
            while (node := self._maker(result, add)) and self._body.use_counts[result] == 1:
                left, right = node.inputs
                result, addend = (right, left) if right is total else (left, right)
                addends.append(addend)
            if result is total and all(each.type == total.type for each in addends):
                yield slot, addends[::-1]

    def _taken(self, value: Value) -> Node | None:
        """If the trips go once through a sequence for this value, the node that takes it."""
        if not (node := self._maker(value, take)) or node.attributes["axis"] != 0:
            return None
        whole, turn = node.inputs
        is_whole = whole.type.shape[0] == self._loop.attributes["count"]
        return node if is_whole and turn in self._turns and whole in self._body.captures else None

    def _sequence(self, value: Value, turn: Value) -> Stash | Value:
        taken = self._taken(value)
        return taken.inputs[0] if taken and taken.inputs[1] is turn else Stash(value, turn)

    def _factors(self, addend: Value) -> tuple[Value, Value] | None:
        """If it is a thin `transpose(left) @ right`."""
        if addend.type.rank != 2:
            return None
        if node := self._maker(addend, views.transpose):
            factors = self._factors(node.inputs[0])
            return factors[::-1] if factors and node.attributes["axes"] == (1, 0) else None
        if not (node := self._maker(addend, batch_matmul)):
            return None
        columns, depth = node.inputs[0].type.shape
        turned = self._maker(node.inputs[0], views.reshape if depth == 1 else views.transpose)
        if not turned or turned.inputs[0].type.shape != (depth, columns) or depth >= _DEEP_ENOUGH:
            return None
        return turned.inputs[0], node.inputs[1]

    def _product(self, addend: Value) -> Product | None:
        if not (factors := self._factors(addend)):
            return None
        for one, other in (factors, factors[::-1]):
            is_cheap = self._taken(other) or other.type.size <= one.type.size
            if is_cheap and (stash := self._stashes.get(one)):
                return Product(*(self._sequence(each, stash.turn) for each in factors))
        return None

    def _lookups(self) -> Iterator[tuple[int, Total]]:
        largest = max(self._stashes.values(), key=lambda each: each.value.type.size, default=None)
        for slot, total, result in self._plain_totals():
            if largest and (node := self._maker(result, put)) and node.inputs[0] is total:
                (_, indices, rows), attributes = node.inputs, node.attributes
                is_plain = attributes["add"] and attributes["axis"] == 0 and indices.type.rank
                if is_plain and rows.type.size <= largest.value.type.size:
                    turn = largest.turn
                    yield (
                        slot,
                        Total([], [Lookup(self._sequence(indices, turn), Stash(rows, turn))]),
                    )

    def _scaling(self, addend: Value) -> Node | None:
        """If it makes a float smaller, as a mean does, then each row can be scaled by itself."""
        node = self._maker(addend, mul, div)
        if not node or not addend.type.dtype.is_float or node.inputs[1].type.rank:
            return None
        number = abs(self._fills.get(node.inputs[1], 0))
        return node if (0 < number <= 1 if node.op is mul else 1 <= number < math.inf) else None

    def _sum(self, addend: Value) -> Sum | None:
        scaling = self._scaling(addend)
        total = scaling.inputs[0] if scaling else addend
        if reshaping := self._maker(total, views.reshape):
            (total,) = reshaping.inputs
        node = self._maker(total, sum_)
        term, axes = (node.inputs[0], node.attributes["axis"]) if node else (total, ())
        is_row = term.type.shape[-1:] == (total.type.size,) and axes in ((), (0,))
        if term in self._stashes and is_row and not scaling:
            return Sum(self._stashes[term])
        if 0 not in axes or not self._may_part_rows:
            return None
        rows, others = term.type.shape[0], tuple(axis for axis in axes if axis != 0)
        is_small = 1 < rows < _DEEP_ENOUGH and 0 < rows * total.type.size <= _MOST_ROW_TOTALS
        return Sum(RowTotals(term, others, scaling)) if is_small else None

    @cached_property
    def _may_part_rows(self) -> bool:
        """Row totals take more memory, which is in vain if workers meet at each trip anyway."""
        products = (
            each for each in self._every_addend if self._maker(each, batch_matmul, views.transpose)
        )
        is_tied = not all(map(self._product, products))
        return is_long_loop(self._loop) and not (self._loop.effectful or is_tied)


def _stored_bytes(value: Value, entry: Region) -> int:
    """A broadcast takes no more than what it repeats."""
    maker = entry.makers.get(value)
    if maker and isinstance(lowering_of(maker), Element) and is_free(maker):
        return min(value.type.nbytes, sum(_stored_bytes(each, entry) for each in maker.inputs))
    return value.type.nbytes
