"""Gives each part of a loop's running total a total of its own, to be added up after the loop.

The gradient of a weight that several stages use, or that each uses a slice of, then stays in those
stages. Otherwise all of it would pass from one to the next for every micro-batch.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ipuc.ir.builder import Builder
from ipuc.ir.graph import Node, Region, Value
from ipuc.ops.arithmetic import add
from ipuc.ops.creation import full, zeros
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import update_slice
from ipuc.transforms.prune import prune
from ipuc.transforms.rewriter import tensors, values_of


class _Part(NamedTuple):
    value: Value
    where: Sequence[object] = ()
    """The other arguments of `update_slice`, if it is for a slice."""


class SplitTotals:
    """`body` and `firsts` are the loop with those totals, and `joined` gives its old results."""

    def __init__(self, builder: Builder, body: Region, firsts: Sequence[Value]) -> None:
        self._builder, self._count = builder, len(firsts)
        self._makers = body.makers
        self._uses = body.use_counts
        self._parts = [
            (slot, part) for slot in range(len(firsts)) for part in self._split(body, slot)
        ]
        starts = [zeros.apply(builder, part.value.type)[0].value for _, part in self._parts]
        for start, (slot, _) in zip(starts, self._parts, strict=True):
            start.name = firsts[slot].name
        self.firsts, totals = [*firsts, *starts], [start.fresh() for start in starts]

        def fill() -> list[Value]:
            builder.nodes += body.nodes
            results, sums = list(body.results), []
            for total, (slot, part) in zip(totals, self._parts, strict=True):
                results[slot] = body.parameters[1 + slot]
                sums.append(Tensor(builder, total) + Tensor(builder, part.value))
            return [*results, *values_of(sums)]

        self.body = prune(builder.region([*body.parameters, *totals], fill))

    def joined(self, lasts: Sequence[Value]) -> list[Value]:
        results = tensors(self._builder, lasts)
        for (slot, part), total in zip(self._parts, results[self._count :], strict=True):
            whole = results[slot]
            results[slot] = update_slice(whole, total, *part.where) if part.where else whole + total
        return values_of(results[: self._count])

    def _split(self, body: Region, slot: int) -> list[_Part]:
        total, result = body.parameters[1 + slot], body.results[slot]
        node, is_wide = self._makers.get(result), total.type.dtype is total.type.dtype.wide
        if not (is_wide and node and node.op is add and node.inputs[0] is total):
            return []
        if self._uses[total] > 1 or self._uses[result] > 1 or node.inputs[1].type != total.type:
            return []
        parts = list(self._addends(node.inputs[1]))
        return parts if len(parts) > 1 else []

    def _addends(self, value: Value) -> Iterator[_Part]:
        node = self._makers.get(value)
        if node and node.op is add and all(each.type == value.type for each in node.inputs):
            for operand in node.inputs:
                yield from self._addends(operand)
        elif node and node.op is update_slice and node.attributes["add"] and self._is_zero(node):
            yield _Part(node.inputs[1], list(node.attributes.values())[2:])
        else:
            yield _Part(value)

    def _is_zero(self, node: Node) -> bool:
        made = self._makers.get(node.inputs[0])
        return bool(made and made.op is full and made.attributes["value"] == 0)
