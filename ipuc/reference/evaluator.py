"""Runs regions on NumPy arrays. `grad` and `train` must have been expanded."""

from collections.abc import Generator, Sequence
from typing import Any, Protocol

import numpy as np

from ipuc.bundle.calls import Call
from ipuc.dtypes import Array
from ipuc.errors import Error
from ipuc.ir.builder import Builder
from ipuc.ir.declarations import RemoteBuffer, Stream, Variable
from ipuc.ir.graph import Node, Region, Value
from ipuc.ops import collectives, control, remote, state
from ipuc.ops.creation import constant
from ipuc.ops.definition import Composite, HostCall, Primitive
from ipuc.ops.host import call_of
from ipuc.ops.indexing import clamped_array, take


class Host(Protocol):
    """All that a program can touch outside itself."""

    def load(self, stream: Stream) -> Array: ...

    def store(self, stream: Stream, values: Array) -> None: ...

    def read(self, variable: Variable) -> Array: ...

    def write(self, variable: Variable, values: Array) -> None: ...

    def entries(self, buffer: RemoteBuffer) -> Array:
        """The buffer itself, to be changed in place."""

    def call(self, call: Call, inputs: Sequence[Array]) -> Sequence[Array]: ...


def evaluate_primitive(node: Node, inputs: Sequence[Array]) -> list[Array]:
    assert isinstance(node.op, Primitive)
    with np.errstate(all="ignore"):
        try:
            found = node.op.evaluate(*node.arguments(inputs).values())
        except Error as error:
            raise error.at(node.span) from None
        pairs = zip(node.outputs, found if len(node.outputs) > 1 else [found], strict=False)
        return [np.asarray(array).astype(to.type.dtype.numpy, copy=False) for to, array in pairs]


def _put(entries: Array, offset: Array, x: Array, add: bool) -> None:
    places = clamped_array(offset, len(entries))
    if add:
        with np.errstate(all="ignore"):
            np.add.at(entries, places, x)
    else:
        entries[places] = x


Running = Generator[list[Array], list[list[Array]], list[Array]]
"""A replica at work. At each exchange or transfer it offers arrays, and gets all the offers."""


def in_lockstep(replicas: Sequence[Running]) -> list[Array]:
    """Run them all to their ends, and give the last one's results."""
    offers: Any = None
    while True:
        heard, offers, results = offers, [], None
        for replica in replicas:
            try:
                offers.append(replica.send(heard))
            except StopIteration as end:
                results = end.value
        if results is not None:
            return list(results)


def _received(node: Node, replica: int, offers: list[list[Array]]) -> list[Array]:
    members = collectives.grouping_of(node.attributes).members(replica)
    results = []
    for number, output in enumerate(node.outputs):
        rows = [offers[member][number] for member in members]
        if node.attributes["scatter"]:
            rows = [row.reshape(output.type.shape)[members.index(replica)] for row in rows]
        results.append(np.stack(rows))
    return results


class Evaluator:
    """No array is changed once it is made, so values may share memory freely."""

    def __init__(self, host: Host, replica: int = 0) -> None:
        self._host, self._replica = host, replica
        self._values: dict[Value, Array] = {}
        self._expansions: dict[Node, Region] = {}

    def run(self, region: Region, arguments: Sequence[Array] = ()) -> list[Array]:
        return in_lockstep([self.start(region, arguments)])

    def start(self, region: Region, arguments: Sequence[Array] = ()) -> Running:
        values = self._values
        values.update(zip(region.parameters, arguments, strict=True))
        for node in region.nodes:
            outputs = yield from self._run_node(node, [values[value] for value in node.inputs])
            values.update(zip(node.outputs, outputs, strict=True))
        results = [values[value] for value in region.results]
        for value in region.defined:
            del values[value]
        return results

    def _run_node(self, node: Node, inputs: list[Array]) -> Running:
        attributes = node.attributes
        match node.op:
            case Primitive():
                return evaluate_primitive(node, inputs)
            case Composite():
                return (yield from self.start(self._expansion(node, node.op), inputs))
            case HostCall():
                return list(self._host.call(call_of(node), inputs))
            case remote.remote_take:
                return [take.evaluate(self._host.entries(attributes["buffer"]), inputs[0], 0)]
            case remote.remote_put:
                offset, x = inputs
                _put(self._host.entries(attributes["buffer"]), offset, x, attributes["add"])
                return []
            case control.call:
                return (yield from self.start(attributes["graph"].body, inputs))
            case control.repeat:
                for trip in range(attributes["count"]):
                    counter = np.array(trip, np.int32)
                    inputs = yield from self.start(node.regions[0], [counter, *inputs])
                return inputs
            case control.while_:
                while inputs[0]:
                    inputs = yield from self.start(node.regions[0], inputs)
                return inputs
            case control.if_:
                return (yield from self.start(node.regions[0 if inputs[0] else 1], inputs[1:]))
            case collectives.replica_index:
                return [np.array(self._replica, np.int32)]
            case collectives.exchange:
                return _received(node, self._replica, (yield inputs))
            case state.host_load:
                yield []
                return [self._host.load(attributes["stream"])]
            case state.read | state.read_const:
                return [self._host.read(attributes["variable"])]
            case state.host_store:
                yield []
                self._host.store(attributes["stream"], *inputs)
                return []
            case state.write:
                self._host.write(attributes["variable"], *inputs)
                return []
        assert node.op is constant, f"`{node.op}` has not been expanded"
        return [attributes["values"]]

    def _expansion(self, node: Node, op: Composite) -> Region:
        if node not in self._expansions:
            builder, inputs = Builder(), [value.fresh() for value in node.inputs]
            expansion = builder.region(inputs, lambda: op.expand_node(builder, node, inputs))
            self._expansions[node] = expansion
        return self._expansions[node]
