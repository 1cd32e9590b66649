"""The last changes to a simplified graph, which give it the form that scheduling needs.

Whatever is changed in place (what a block carries, what a scatter updates, a variable) first gets a
`move` to a value of its own. That is always right, and the memory plan then drops each move whose
two ends can share a place.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

from ipuc.dtypes import DType, TensorType
from ipuc.ir.graph import Node, Region, Value
from ipuc.ops import control, state, views
from ipuc.ops.arithmetic import nop, to_dtype
from ipuc.ops.checks import replaced
from ipuc.ops.collectives import exchange
from ipuc.ops.definition import HostCall, Primitive, structural
from ipuc.ops.lowering import Element, Procedure, Reduction, Scatter
from ipuc.ops.reductions import PAIRWISE
from ipuc.ops.tensor import Tensor
from ipuc.schedule.coverage import overwritten_whole
from ipuc.schedule.elements import lowering_of
from ipuc.transforms.prune import prune
from ipuc.transforms.rewriter import Rewriter

_ELEMENTS = 1 << 13, 1 << 12
"""The most that one accumulator takes in, and the blocks in which a longer reduction goes."""
_ROWS = 512, 64
"""The same, down columns. A CPU prefetches along only so many rows at once."""
_MOST_SOURCES = 64
"""How many of the values that an update is made from are looked at."""


@structural(callable=False)
def move(x: Tensor, type: TensorType) -> TensorType:
    """The bytes of `x`, which is in memory."""
    return type


@structural(callable=False)
def room(type: TensorType) -> TensorType:
    """Memory that holds anything."""
    return type


def prepare(entry: Region) -> Region:
    preparer = _Preparer(
        set(_followed_loads(entry)), _parts_of_overwritten(entry), overwritten_whole(entry)
    )
    return prune(preparer.entry(entry))


def _followed_loads(region: Region) -> Iterator[Node]:
    """The loads that another of their stream follows, before the end of their region."""
    last = {node.attributes["stream"]: node for node in region.walk() if node.op is state.host_load}
    for node in region.nodes:
        if node.op is state.host_load and last[node.attributes["stream"]] is not node:
            yield node
        for inner in node.regions:
            yield from _followed_loads(inner)


def _used_once(region: Region) -> Iterator[Value]:
    """The values that one node reads, in their own region."""
    for node in region.nodes:
        yield from (v for v in node.inputs if region.use_counts[v] == 1 and v in region.defined)
        for inner in node.regions:
            yield from _used_once(inner)


def _parts_of_overwritten(entry: Region) -> set[Node]:
    """The nodes that pick a part of a tensor which may be changed in place.

    Fused into a later use, one of these would keep the old tensor alive, which costs a whole copy.
    """
    wholes: dict[Value, Value] = {}
    overwritten: set[Value] = set()
    sources: dict[Node, Value] = {}
    for node in entry.walk():
        inputs = [wholes.get(value, value) for value in node.inputs]
        lowering = lowering_of(node)
        if node.op is views.reshape:
            wholes[node.outputs[0]] = inputs[0]
        elif node.regions or isinstance(lowering, Scatter):
            overwritten.update(inputs if node.regions else inputs[:1])
        elif isinstance(lowering, Element) and inputs:
            sources[node] = inputs[0]
    return {
        node
        for node, whole in sources.items()
        if whole in overwritten and 2 * node.outputs[0].type.size <= whole.type.size
    }


class _Preparer(Rewriter):
    def __init__(
        self, reloaded: set[Node], parts: set[Node], unread: set[tuple[Node, int]]
    ) -> None:
        super().__init__()
        self._reloaded, self._parts, self._unread = reloaded, parts, unread
        self._definitions: dict[Value, Node] = {}
        self._counters: set[Value] = set()
        self._writes: list[tuple[Node, Value]] = []

    def entry(self, region: Region) -> Region:
        self._handed_on = set(_used_once(region))

        def fill() -> list[Value]:
            self.inline(region, ())
            finals = self._moved_together([value for _, value in self._writes])
            for (node, _), final in zip(self._writes, finals, strict=True):
                self.builder.add(node.op, [final], node.attributes)
            return []

        return self.builder.region((), fill)

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is state.write:
            self._writes.append((node, inputs[0]))
            return ()
        for position, value in enumerate(inputs):
            if (node, position) in self._unread:
                inputs[position] = room.apply(self.builder, value.type)[0].value
        if node.regions:
            return self._block(node, inputs)
        lowering = lowering_of(node)
        if isinstance(lowering, Reduction) and node.op in PAIRWISE:
            assert isinstance(node.op, Primitive)
            reduced = _in_stages(node.op, Tensor(self.builder, inputs[0]), lowering.axes)
            outputs: Sequence[Value] = [views.reshaped(reduced, node.outputs[0].type.shape).value]
        elif isinstance(lowering, Scatter):
            if not lowering.updates.type.size:
                return inputs[:1]
            outputs = [self._scatter(node, lowering, inputs)]
        elif node in self._parts:
            outputs = [self._copied(*super().node(node, inputs))]
        elif node.op is exchange:
            outputs = super().node(node, [*map(self._in_memory, inputs)])
        elif node.op is state.host_store and self._is_made_in_place(inputs[0]):
            outputs = super().node(node, [self._moved(inputs[0])])  # It may grow in the window.
        elif node.op is state.host_store or isinstance(node.op, HostCall):
            outputs = super().node(node, [*map(self._copied, inputs)])
        else:
            outputs = super().node(node, inputs)
        self._definitions.update(dict.fromkeys(outputs, self.builder.nodes[-1]))
        if node in self._reloaded:
            return [self._moved(outputs[0])]  # The next load may take this one's window away.
        return outputs

    def _scatter(self, node: Node, scatter: Scatter, inputs: list[Value]) -> Value:
        dtype = inputs[0].type.dtype
        collisions = math.prod(scatter.updates.type.shape[axis] for axis in scatter.colliding)
        if scatter.combine and collisions > 1:
            # Many updates may add up in one place, and such sums accumulate in the wide type.
            inputs = [self._cast(value, value.type.dtype.wide) for value in inputs]
        # Computed in its place, an update that reads the table would cost a copy of all of it.
        inputs[1:] = (self._copied(v) if self._reads(v, inputs[0]) else v for v in inputs[1:])
        # The result of another scatter is this one's to change, if nothing else will read it.
        maker, old = self._definitions.get(inputs[0]), node.inputs[0]
        is_own = maker and isinstance(lowering_of(maker), Scatter) and old in self._handed_on
        (output,) = super().node(
            node, [inputs[0] if is_own else self._moved(inputs[0]), *inputs[1:]]
        )
        return self._cast(output, dtype)

    def _reads(self, value: Value, table: Value) -> bool:
        """Whether a value may be computed from a table, element by element, where it is used."""
        sources = [value]
        for each in itertools.islice(sources, _MOST_SOURCES):  # Breadth first: it grows.
            node = self._definitions.get(each)
            if node and node.op is not nop and isinstance(lowering_of(node), Element):
                sources += node.inputs
        return table in sources

    def _block(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        def body(region: Region) -> Region:
            parameters = [value.fresh() for value in region.parameters]
            self._counters.update(parameters[: node.op is control.repeat])
            # A branch reads what it carries from the parameter, so that the original can die.
            self.values.update(zip(firsts, parameters, strict=False))
            return self.builder.region(
                parameters, lambda: self._moved_together(self.inline(region, parameters))
            )

        firsts = control.carried(node.inputs, node) if node.op is control.if_ else ()
        outer = {value: self[value] for value in firsts}
        operands = [self._moved(value) for value in inputs]
        regions = [*map(body, node.regions)]
        self.values.update(outer)
        return self.builder.add(node.op, operands, node.attributes, regions)

    def _is_made_in_place(self, value: Value) -> bool:
        node = self._definitions.get(self._bytes_of(value))
        return node is not None and isinstance(lowering_of(node), Scatter | Procedure)

    def _cast(self, value: Value, dtype: DType) -> Value:
        return to_dtype(Tensor(self.builder, value), dtype).value

    def _copied(self, value: Value) -> Value:
        return nop(Tensor(self.builder, value)).value

    def _has_no_bytes(self, value: Value) -> bool:
        """And its other users need none."""
        node = self._definitions.get(value)
        lowering = node and lowering_of(node)
        return value in self._counters or (isinstance(lowering, Element) and not lowering.cost)

    def _moved(self, value: Value) -> Value:
        source = self._bytes_of(value)
        source = self._copied(value) if self._has_no_bytes(source) else source
        return move(Tensor(self.builder, source), value.type).value

    def _in_memory(self, value: Value) -> Value:
        return self._moved(value) if self._has_no_bytes(value) else value

    def _moved_together(self, values: Sequence[Value]) -> list[Value]:
        """Two moves each, so that all are read before any is overwritten, as a swap needs."""
        return [self._moved(each) for each in [self._moved(value) for value in values]]

    def _bytes_of(self, value: Value) -> Value:
        while (node := self._definitions.get(value)) and node.op is views.reshape:
            value = node.inputs[0]
        return value


def _in_stages(reduce: Primitive, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Reduce in fixed blocks. Workers can share those, and rounding errors stay small."""
    axes = tuple(axis for axis in axes if x.shape[axis] != 1) or axes
    most, block = _ELEMENTS if math.prod(x.shape[axes[-1] + 1 :]) == 1 else _ROWS
    if math.prod(x.shape[axis] for axis in axes) <= most or not x.size:
        return reduce(x, axes, keepdims=True)
    wide, last = to_dtype(x, x.dtype.wide), axes[-1]
    if len(axes) > 1 and axes[-2] == last - 1 and x.shape[last] < 32:
        merged = (*x.shape[: last - 1], x.shape[last - 1] * x.shape[last], 1, *x.shape[last + 1 :])
        return _in_stages(reduce, views.reshape(x, merged), axes)
    if x.shape[last] <= most:
        return to_dtype(_in_stages(reduce, reduce(wide, last, keepdims=True), axes), x.dtype)
    count, rest = divmod(x.shape[last], block)
    whole = views.slice_(wide, 0, count * block, axis=last)
    parts = reduce(views.reshape(whole, replaced(x.shape, last, count, block)), last + 1)
    total = _in_stages(reduce, parts, axes)
    if rest:
        tail = _in_stages(reduce, views.slice_(wide, count * block, axis=last), axes)
        total = PAIRWISE[reduce](total, tail)
    return to_dtype(total, x.dtype)
