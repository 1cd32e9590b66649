"""Counts the transfers that a run makes."""

from functools import cache

import numpy as np

from ipuc.dtypes import Array
from ipuc.ir.declarations import Stream
from ipuc.ir.graph import Node, Region, Value
from ipuc.ops import control
from ipuc.ops.definition import Primitive
from ipuc.reference.evaluator import evaluate_primitive

Counts = dict[Stream, int | None]
"""None where the count depends on data."""

_MOST_TRIPS = 1 << 20


class TransferCounter:
    def __init__(self) -> None:
        self._once = cache(self.of)

    def of(self, region: Region, trips: int | None = None) -> Counts:
        """For a loop's body, an `if` that looks only at the counter counts for its own trips."""
        totals: Counts = {}
        times = 1 if trips is None else trips
        for node in region.nodes:
            inner = [self._once(each) for each in node.regions if node.op is not control.repeat]
            taken = _times_taken(node, region, trips) if trips and any(inner) else None
            if taken is None:
                _add(totals, self._of_node(node, inner), times)
            else:
                _add(totals, inner[0], taken)
                _add(totals, inner[1], times - taken)
        return totals

    def _of_node(self, node: Node, inner: list[Counts]) -> Counts:
        if node.callee:
            return self._once(node.callee.body)
        if node.op is control.repeat:
            return self.of(node.regions[0], node.attributes["count"])
        if node.regions:
            first, second = inner if node.op is control.if_ else (inner[0], {})
            return {
                stream: count if (count := first.get(stream, 0)) == second.get(stream, 0) else None
                for stream in (*first, *second)
            }
        return {node.attributes["stream"]: 1} if "stream" in node.attributes else {}


def _add(totals: Counts, counts: Counts, times: int) -> None:
    for stream, count in counts.items():
        before, more = totals.get(stream, 0), times and count and count * times
        totals[stream] = None if before is None or more is None else before + more


def _times_taken(branch: Node, body: Region, trips: int) -> int | None:
    if branch.op is not control.if_ or trips > _MOST_TRIPS:
        return None
    known: dict[Value, Array] = {body.parameters[0]: np.arange(trips, dtype=np.int32)}
    for node in body.nodes[: body.nodes.index(branch)]:
        is_scalar = isinstance(node.op, Primitive) and not any(v.type.rank for v in node.outputs)
        is_plain = not node.inputs or getattr(node.op, "is_elementwise", False)
        if is_scalar and is_plain and known.keys() >= {*node.inputs}:
            arrays = evaluate_primitive(node, [known[value] for value in node.inputs])
            known.update(zip(node.outputs, arrays, strict=True))
    condition = known.get(branch.inputs[0])
    return None if condition is None else int(np.broadcast_to(condition, trips).sum())
