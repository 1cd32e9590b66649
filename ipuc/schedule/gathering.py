"""Takes sums over the batch out of a loop: the gradients of a recurrent network's weights.

In the loop, each would load and store its whole total at every trip, and tie together rows that a
worker could otherwise keep to itself. So the loop only keeps their terms, and thin products become
one deep product afterward.
"""

from collections.abc import Mapping, Sequence

from ipuc.dtypes import TensorType
from ipuc.ir.graph import Node, Region, Value
from ipuc.ops import control, views
from ipuc.ops.creation import full
from ipuc.ops.indexing import put
from ipuc.ops.linear import batch_matmul, flipped, stacked_rows
from ipuc.ops.reductions import sum_
from ipuc.ops.tensor import Tensor
from ipuc.schedule.coverage import fills_in
from ipuc.schedule.totals import Lookup, Part, Product, RowTotals, Stash, Sum, Total, totals_of
from ipuc.transforms.prune import prune
from ipuc.transforms.rewriter import Rewriter, tensors, values_of

_Kept = Stash | RowTotals


def with_sums_gathered(entry: Region) -> Region:
    fills = fills_in(entry)
    loops = (node for node in entry.walk() if node.op is control.repeat)
    found = {loop: totals for loop in loops if (totals := totals_of(loop, entry, fills))}
    return prune(_Gatherer(found, fills).region(entry)) if found else entry


class _Gatherer(Rewriter):
    def __init__(
        self, found: Mapping[Node, Mapping[int, Total]], fills: Mapping[Value, float]
    ) -> None:
        super().__init__()
        self._found, self._fills = found, fills

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if not (totals := self._found.get(node)):
            return super().node(node, inputs)
        builder, count = self.builder, node.attributes["count"]
        operands = (each for total in totals.values() for part in total.parts for each in part)
        kept = list(dict.fromkeys(each for each in operands if isinstance(each, _Kept)))
        firsts = tensors(builder, inputs)
        firsts += (full.apply(builder, _type_of(each, count), 0)[0] for each in kept)

        def trip(number: Tensor, carried: list[Tensor]) -> list[Tensor]:
            own, added = carried[: len(inputs)], carried[len(inputs) :]
            results = tensors(builder, self.inline(node.regions[0], values_of([number, *own])))
            for slot, total in totals.items():
                results[slot] = sum(map(self._tensor, total.staying), own[slot])
            return [*results, *map(self._keep, kept, added, strict=True)]

        lasts = control.build_repeat(builder, count, firsts, trip)
        ends = dict(zip(kept, lasts[len(inputs) :], strict=True))
        for slot, (staying, parts) in totals.items():
            is_zero = not staying and self._fills.get(node.inputs[slot]) == 0
            lasts[slot] = lasts[slot] if staying else firsts[slot]
            for number, part in enumerate(parts):
                wholes = [ends[v] if isinstance(v, _Kept) else self._tensor(v) for v in part]
                lasts[slot] = _with_part(lasts[slot], part, wholes, is_zero and not number)
        return values_of(lasts[: len(inputs)])

    def _tensor(self, value: Value) -> Tensor:
        return Tensor(self.builder, self[value])

    def _keep(self, kept: _Kept, so_far: Tensor) -> Tensor:
        term = self._tensor(kept.value)
        if isinstance(kept, Stash):
            return put(so_far, self._tensor(kept.turn), term)
        term = sum_(term, kept.axes) if kept.axes else term
        if scaling := kept.scaling:
            (scaled,) = self.builder.add(
                scaling.op, [term.value, self[scaling.inputs[1]]], scaling.attributes
            )
            term = Tensor(self.builder, scaled)
        return so_far + term


def _type_of(kept: _Kept, count: int) -> TensorType:
    dtype, shape = kept.value.type
    if isinstance(kept, Stash):
        return TensorType(dtype, (count, *shape))
    return TensorType(dtype, tuple(n for axis, n in enumerate(shape) if axis not in kept.axes))


def _with_part(total: Tensor, part: Part, wholes: list[Tensor], is_zero: bool) -> Tensor:
    """`wholes` are the part's operands, from all the trips."""
    match part:
        case Lookup():
            return put(total, wholes[0], wholes[1], add=True)
        case Product():
            addend = batch_matmul(flipped(stacked_rows(wholes[0])), stacked_rows(wholes[1]))
        case Sum(Stash()):
            addend = sum_(stacked_rows(wholes[0]), 0)
        case Sum():
            addend = sum_(wholes[0], 0)
    addend = views.reshaped(addend, total.shape)
    return addend if is_zero else total + addend
