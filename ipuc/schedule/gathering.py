"""Takes a sum of thin products out of a loop, and does it as one deep product afterward.

That is the gradient of a recurrent network's weights. In the loop it would load and store the whole
total at every trip, and tie together rows that each worker could otherwise keep to itself.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ipuc.dtypes import TensorType
from ipuc.ir.graph import Node, Region, Value
from ipuc.ops import control, views
from ipuc.ops.arithmetic import add
from ipuc.ops.creation import full
from ipuc.ops.indexing import put, take
from ipuc.ops.linear import batch_matmul, flipped, stacked_rows
from ipuc.ops.reductions import sum_
from ipuc.ops.tensor import Tensor
from ipuc.schedule.coverage import each_trip_once, fills_in
from ipuc.schedule.hoisting import is_held
from ipuc.transforms.prune import prune
from ipuc.transforms.rewriter import Rewriter, tensors, values_of

_DEEP_ENOUGH = 128
_MOST_GROWTH = 32
"""How much wider the new stash may be than one that the loop has already."""


class _Sum(NamedTuple):
    """A carried total of `transpose(table[turn]) @ term`, or else of the term's rows."""

    term: Value
    turn: Value
    table: Value | None


def with_sums_gathered(entry: Region) -> Region:
    fills = fills_in(entry)
    if not any(node.op is control.repeat and _sums_in(node, fills) for node in entry.walk()):
        return entry
    return prune(_Gatherer(fills).region(entry))


def _sums_in(loop: Node, fills: Mapping[Value, float]) -> dict[int, _Sum]:
    (body,) = loop.regions
    makers = body.makers
    uses = body.use_counts

    def operands(value: Value, op: object) -> Sequence[Value]:
        node = makers.get(value)
        return node.inputs if node and node.op is op and not is_held(node) else ()

    def product(value: Value) -> _Sum | None:
        if value.type.rank != 2 or not (factors := operands(value, batch_matmul)):
            return None
        left, term = factors
        turned = views.reshape if left.type.shape[1] == 1 else views.transpose
        taken = [each for rows in operands(left, turned) for each in operands(rows, take)]
        if not taken or makers[makers[left].inputs[0]].attributes["axis"] != 0:
            return None
        (table, turn), depth = taken, term.type.shape[0]
        is_whole = table.type.shape == (loop.attributes["count"], depth, left.type.shape[0])
        is_possible = is_whole and turn in each_trip_once(loop, fills) and table in body.captures
        return _Sum(term, turn, table) if is_possible and depth < _DEEP_ENOUGH else None

    addends = {}
    for slot, (total, result) in enumerate(zip(body.parameters[1:], body.results, strict=True)):
        others = [each for each in operands(result, add) if each is not total]
        is_plain = len(others) == uses[total] == uses[result] == 1 and others[0].type == total.type
        if is_plain and total.type.dtype is total.type.dtype.wide:
            addends[slot] = others[0]
    sums = {slot: found for slot, addend in addends.items() if (found := product(addend))}
    turns = {
        term: turn
        for term, turn, table in sums.values()
        if table and term.type.shape[-1] <= _MOST_GROWTH * table.type.shape[-1]
    }
    sums = {slot: each for slot, each in sums.items() if turns.get(each.term) is each.turn}
    for slot, addend in addends.items():  # The gradient of a bias, once its term is kept anyway.
        (addend,) = operands(addend, views.reshape) or (addend,)
        if operands(addend, sum_) and makers[addend].attributes["axis"] == (0,):
            (term,) = operands(addend, sum_)
        else:
            term = addend  # A single row is its own sum.
        if term in turns and addend.type.size == term.type.shape[-1]:
            sums[slot] = _Sum(term, turns[term], None)
    return sums


class _Gatherer(Rewriter):
    def __init__(self, fills: Mapping[Value, float]) -> None:
        super().__init__()
        self._fills = fills

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is not control.repeat or not (sums := _sums_in(node, self._fills)):
            return super().node(node, inputs)
        builder, count = self.builder, node.attributes["count"]
        kept = list(dict.fromkeys((each.term, each.turn) for each in sums.values()))
        firsts = tensors(builder, inputs)
        for term, _ in kept:
            firsts += full.apply(builder, TensorType(term.type.dtype, (count, *term.type.shape)), 0)

        def trip(number: Tensor, carried: list[Tensor]) -> list[Tensor]:
            own, stashes = carried[: len(inputs)], carried[len(inputs) :]
            results = tensors(builder, self.inline(node.regions[0], values_of([number, *own])))
            for stash, (term, turn) in zip(stashes, kept, strict=True):
                results.append(put(stash, *tensors(builder, (self[turn], self[term]))))
            return results

        lasts = control.build_repeat(builder, count, firsts, trip)
        terms = dict(zip(kept, map(stacked_rows, lasts[len(inputs) :]), strict=True))
        for slot, (term, turn, table) in sums.items():
            rows = terms[term, turn]
            if table:
                total = batch_matmul(flipped(stacked_rows(Tensor(builder, self[table]))), rows)
            else:
                total = views.reshaped(sum_(rows, 0), firsts[slot].shape)
            is_first = self._fills.get(node.inputs[slot]) == 0
            lasts[slot] = total if is_first else firsts[slot] + total
        return values_of(lasts[: len(inputs)])
