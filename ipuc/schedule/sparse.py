"""Steps only the rows of a table that a gradient reaches, as plain SGD on an embedding needs.

`table - rate * put(zeros, rows, updates, add=true)` leaves each other row as it was. The updates
of one row are still added up first, and in the same order, so the result has the same bits.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from operator import and_
from typing import NamedTuple

from ipuc.dtypes import DType, TensorType
from ipuc.ir.graph import Node, Region, Value
from ipuc.ops.arithmetic import div, mul, sub, to_dtype
from ipuc.ops.checks import replaced
from ipuc.ops.control import add_block, build_region, if_
from ipuc.ops.creation import counting, filled
from ipuc.ops.indexing import put, take
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import concat, reshaped
from ipuc.schedule.coverage import fills_in
from ipuc.schedule.prepare import room
from ipuc.transforms.prune import prune
from ipuc.transforms.rewriter import Rewriter, tensors, values_of

_SPARSEST = 8
"""A table has at least this many rows for each update."""
_FEWEST_ELEMENTS = 1 << 14


class _Step(NamedTuple):
    puts: list[Node]
    scalings: list[Node]
    """Both are in the order that they run."""

    @property
    def axis(self) -> int:
        return int(self.puts[0].attributes["axis"])


def with_sparse_steps(entry: Region) -> Region:
    fills = fills_in(entry)
    steps = dict(_steps_in(entry, fills))
    return prune(_Stepper(steps, fills).region(entry)) if steps else entry


def _steps_in(region: Region, fills: dict[Value, float]) -> Iterator[tuple[Node, _Step]]:
    """A maker is followed only if nothing else needs its whole result."""
    makers = {v: node for node in region.nodes for v in node.outputs if region.use_counts[v] == 1}
    for node in region.nodes:
        for inner in node.regions:
            yield from _steps_in(inner, fills)
        if node.op is sub and (step := _step_of(node, makers, fills)):
            yield node, step


def _step_of(node: Node, makers: dict[Value, Node], fills: dict[Value, float]) -> _Step | None:
    (table, value), step = node.inputs, _Step([], [])
    while (maker := makers.get(value)) and (scaled := _scaled(maker)):
        step.scalings.insert(0, maker)
        value = scaled
    while (maker := makers.get(value)) and maker.op is put and maker.attributes["add"]:
        step.puts.insert(0, maker)
        value = maker.inputs[0]
    axes = {each.attributes["axis"] for each in step.puts}
    is_zero = fills.get(value) == 0 and math.copysign(1, fills[value]) > 0
    is_alike = table.type == value.type == node.outputs[0].type and table.type.dtype.is_float
    if len(axes) != 1 or not is_zero or not is_alike:
        return None
    indices = [each.inputs[1].type for each in step.puts]
    is_sparse = 0 < sum(each.size for each in indices) * _SPARSEST <= table.type.shape[step.axis]
    is_large = table.type.size >= _FEWEST_ELEMENTS and table.type.shape[step.axis] < 2**31
    fit_i64 = all(each.dtype is not DType.u64 for each in indices)
    return step if is_sparse and is_large and fit_i64 else None


def _scaled(node: Node) -> Value | None:
    """The tensor that a node multiplies or divides by a scalar."""
    ranks = [bool(value.type.rank) for value in node.inputs]
    is_scaling = (node.op is mul and sum(ranks) == 1) or (node.op is div and ranks == [True, False])
    return node.inputs[ranks.index(True)] if is_scaling else None


class _Stepper(Rewriter):
    def __init__(self, steps: dict[Node, _Step], fills: dict[Value, float]) -> None:
        super().__init__()
        self._steps, self._fills = steps, fills

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if not (step := self._steps.get(node)):
            return super().node(node, inputs)
        table = Tensor(self.builder, inputs[0])
        factors = [value for each in step.scalings for value in each.inputs if not value.type.rank]
        unsure = [self[each] for each in factors if not 0 < self._fills.get(each, 0) < math.inf]
        if not unsure:
            return values_of(self._sparse(step, [table]))
        # A rate that follows a schedule is known only in the run. Some would change the zeros.
        tests = [(each > 0) & (each < math.inf) for each in tensors(self.builder, unsure)]
        ways = (partial(way, step) for way in (self._sparse, self._dense))
        branches = [build_region(self.builder, [table], way) for way in ways]
        return values_of(add_block(self.builder, if_, [reduce(and_, tests), table], {}, *branches))

    def _dense(self, step: _Step, carried: list[Tensor]) -> list[Tensor]:
        (table,), axis = carried, step.axis
        sums = filled(table, 0)
        for indices, updates in self._operands(step):
            sums = put(sums, indices, updates, axis, add=True)
        return [table - self._scale(step, sums)]

    def _sparse(self, step: _Step, carried: list[Tensor]) -> list[Tensor]:
        (table,), axis, puts = carried, step.axis, self._operands(step)
        rows = concat.function([reshaped(to_dtype(i, DType.i64), (i.size,)) for i, _ in puts], 0)
        # All the updates of a row meet in the place of its last one.
        (places,) = room.apply(self.builder, TensorType(DType.i32, (table.shape[axis],)))
        places = put(places, rows, counting(table, rows.size))
        sums = filled(table, 0, TensorType(table.dtype, replaced(table.shape, axis, rows.size)))
        for indices, updates in puts:
            sums = put(sums, take(places, indices), updates, axis, add=True)
        change = self._scale(step, take(sums, take(places, rows), axis))
        return [put(table, rows, take(table, rows, axis) - change, axis)]

    def _operands(self, step: _Step) -> list[list[Tensor]]:
        """The indices and the updates of each `put`."""
        return [tensors(self.builder, (self[v] for v in each.inputs[1:])) for each in step.puts]

    def _scale(self, step: _Step, sums: Tensor) -> Tensor:
        scaled = sums.value
        for each in step.scalings:
            operands = [scaled if value.type.rank else self[value] for value in each.inputs]
            (scaled,) = self.builder.add(each.op, operands, each.attributes)
        return Tensor(self.builder, scaled)
