"""Takes sums over the batch out of a loop: the gradients of a recurrent network's weights.

In the loop, each would load and store its whole total at every trip, and tie together rows that a
worker could otherwise keep to itself. So the loop only keeps their terms, and thin products become
one deep product afterward.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ipuc.dtypes import TensorType
from ipuc.ir.graph import Node, Region, Value
from ipuc.ops import control, views
from ipuc.ops.arithmetic import add
from ipuc.ops.creation import full
from ipuc.ops.indexing import put, take
from ipuc.ops.linear import batch_matmul, flipped, stacked_rows
from ipuc.ops.placement import ipu_of
from ipuc.ops.reductions import sum_
from ipuc.ops.tensor import Tensor
from ipuc.schedule.coverage import each_trip_once, fills_in
from ipuc.schedule.hoisting import is_held, is_long_loop
from ipuc.transforms.prune import prune
from ipuc.transforms.rewriter import Rewriter, tensors, values_of

_DEEP_ENOUGH = 128
_MOST_GROWTH = 32
"""How much wider a new stash may be than one that the loop has already."""
_MOST_ROW_TOTALS = 1 << 16
"""Elements."""


@dataclass(frozen=True)
class _Stash:
    """Keeps a term of each trip."""

    term: Value
    turn: Value


@dataclass(frozen=True)
class _RowTotals:
    """Adds a term up over the trips and these axes, but keeps the rows of its first axis apart."""

    term: Value
    axes: tuple[int, ...]


class _Sequence(NamedTuple):
    """A tensor from outside the loop, of which each trip takes one entry."""

    value: Value
    axis: int


class _Part(NamedTuple):
    """Of a total: the sum of what is kept, or that of its rows, each by a row of a sequence."""

    kept: _Stash | _RowTotals
    factors: _Sequence | None = None
    places: _Sequence | None = None
    """If the rows go to these places of the total, as an embedding's gradients do."""


class _Total(NamedTuple):
    staying: list[Value]
    """What the loop goes on adding up, with the total so far."""
    parts: list[_Part]


def with_sums_gathered(entry: Region) -> Region:
    fills = fills_in(entry)
    loops = (node for node in entry.walk() if node.op is control.repeat)
    found = {loop: totals for loop in loops if (totals := _Finder(loop, fills).totals())}
    return prune(_Gatherer(found, fills).region(entry)) if found else entry


class _Finder:
    def __init__(self, loop: Node, fills: Mapping[Value, float]) -> None:
        self._loop, (self._body,) = loop, loop.regions
        self._turns = each_trip_once(loop, fills)
        self._addends = dict(self._additions())
        self._products = {
            addend: part
            for addends in self._addends.values()
            for addend in addends
            if (part := self._product(addend))
        }
        self._stashes = {
            kept.term: kept
            for kept, factors, _ in self._products.values()
            if factors and kept.term.type.shape[-1] <= _MOST_GROWTH * factors.value.type.shape[-1]
        }

    def totals(self) -> dict[int, _Total]:
        found = dict(self._lookups())
        for slot, addends in self._addends.items():
            parts = [(each, self._part(each)) for each in addends]
            if gathered := [part for _, part in parts if part]:
                staying = [each for each, part in parts if not part]
                found[slot] = _Total([self._body.parameters[1 + slot], *staying], gathered)
        return found

    def _maker(self, value: Value, op: object) -> Node | None:
        node = self._body.makers.get(value)
        if not node or node.op is not op or is_held(node):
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

    def _lookups(self) -> Iterator[tuple[int, _Total]]:
        largest = max((term.type.size for term in self._stashes), default=0)
        for slot, total, result in self._plain_totals():
            if (node := self._maker(result, put)) and node.inputs[0] is total:
                (_, indices, term), attributes = node.inputs, node.attributes
                is_plain = attributes["add"] and attributes["axis"] == 0
                if is_plain and 0 < term.type.size <= largest and (taken := self._taken(indices)):
                    places, turn = taken
                    yield slot, _Total([total], [_Part(_Stash(term, turn), places=places)])

    def _taken(self, value: Value) -> tuple[_Sequence, Value] | None:
        """The sequence that a value is an entry of, and its index."""
        if not (node := self._maker(value, take)):
            return None
        (whole, turn), axis = node.inputs, node.attributes["axis"]
        is_long = whole.type.shape[axis] >= self._loop.attributes["count"]
        is_possible = is_long and turn in self._turns and whole in self._body.captures
        return (_Sequence(whole, axis), turn) if is_possible else None

    def _product(self, addend: Value) -> _Part | None:
        """If it is `transpose(sequence[turn]) @ term`."""
        if addend.type.rank != 2 or not (node := self._maker(addend, batch_matmul)):
            return None
        left, term = node.inputs
        columns, depth = left.type.shape
        turned = self._maker(left, views.reshape if depth == 1 else views.transpose)
        if not turned or turned.inputs[0].type.shape != (depth, columns) or depth >= _DEEP_ENOUGH:
            return None
        taken = self._taken(turned.inputs[0])
        return taken and _Part(_Stash(term, taken[1]), factors=taken[0])

    def _part(self, addend: Value) -> _Part | None:
        if product := self._products.get(addend):
            return product if product.kept.term in self._stashes else None
        if node := self._maker(addend, views.reshape):
            (addend,) = node.inputs
        node = self._maker(addend, sum_)
        term, axes = (node.inputs[0], node.attributes["axis"]) if node else (addend, ())
        is_row = addend.type.shape[-1:] == term.type.shape[-1:] == (addend.type.size,)
        if term in self._stashes and is_row and axes in ((), (0,)):
            return _Part(self._stashes[term])
        if 0 not in axes or not self._may_part_rows():
            return None
        rows = term.type.shape[0]
        is_small = 1 < rows < _DEEP_ENOUGH and 0 < rows * addend.type.size <= _MOST_ROW_TOTALS
        return _Part(_RowTotals(term, tuple(filter(None, axes)))) if is_small else None

    def _may_part_rows(self) -> bool:
        """Row totals take more memory, which is in vain if workers meet at each trip anyway."""
        addends = (each for addends in self._addends.values() for each in addends)
        staying = (each for each in addends if self._maker(each, batch_matmul))
        is_tied = any(self._part(each) is None for each in staying)
        return is_long_loop(self._loop) and not (self._loop.effectful or is_tied)


class _Gatherer(Rewriter):
    def __init__(
        self, found: Mapping[Node, Mapping[int, _Total]], fills: Mapping[Value, float]
    ) -> None:
        super().__init__()
        self._found, self._fills = found, fills

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if not (totals := self._found.get(node)):
            return super().node(node, inputs)
        builder, count = self.builder, node.attributes["count"]
        kept = list(dict.fromkeys(part.kept for each in totals.values() for part in each.parts))
        firsts = tensors(builder, inputs)
        firsts += (full.apply(builder, _type_of(each, count), 0)[0] for each in kept)

        def trip(number: Tensor, carried: list[Tensor]) -> list[Tensor]:
            own, added = carried[: len(inputs)], carried[len(inputs) :]
            results = tensors(builder, self.inline(node.regions[0], values_of([number, *own])))
            for slot, each in totals.items():
                total, *addends = map(self._tensor, each.staying)
                results[slot] = sum(addends, total)
            return [*results, *map(self._keep, kept, added, strict=True)]

        lasts = control.build_repeat(builder, count, firsts, trip)
        terms = dict(zip(kept, lasts[len(inputs) :], strict=True))
        for slot, (staying, parts) in totals.items():
            total = lasts[slot] if len(staying) > 1 else firsts[slot]
            is_zero = len(staying) == 1 and self._fills.get(node.inputs[slot]) == 0
            for part in parts:
                if part.places:
                    total = put(
                        total, self._entries(part.places, count), terms[part.kept], add=True
                    )
                else:
                    addend = views.reshaped(self._sum(part, terms[part.kept], count), total.shape)
                    total = addend if is_zero else total + addend
                is_zero = False
            lasts[slot] = total
        return values_of(lasts[: len(inputs)])

    def _tensor(self, value: Value) -> Tensor:
        return Tensor(self.builder, self[value])

    def _keep(self, kept: _Stash | _RowTotals, so_far: Tensor) -> Tensor:
        term = self._tensor(kept.term)
        if isinstance(kept, _Stash):
            return put(so_far, self._tensor(kept.turn), term)
        return so_far + (sum_(term, kept.axes) if kept.axes else term)

    def _entries(self, sequence: _Sequence, count: int) -> Tensor:
        """Those that the trips took, along the first axis."""
        whole, axis = self._tensor(sequence.value), sequence.axis
        if axis:
            whole = views.transpose(whole, (axis, *(n for n in range(whole.rank) if n != axis)))
        return views.slice_(whole, 0, count) if whole.shape[0] > count else whole

    def _sum(self, part: _Part, terms: Tensor, count: int) -> Tensor:
        rows = stacked_rows(terms) if isinstance(part.kept, _Stash) else terms
        if not part.factors:
            return sum_(rows, 0)
        return batch_matmul(flipped(stacked_rows(self._entries(part.factors, count))), rows)


def _type_of(kept: _Stash | _RowTotals, count: int) -> TensorType:
    dtype, shape = kept.term.type
    if isinstance(kept, _Stash):
        return TensorType(dtype, (count, *shape))
    return TensorType(dtype, tuple(n for axis, n in enumerate(shape) if axis not in kept.axes))
