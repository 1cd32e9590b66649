"""What replicas need of the back end: their own number, and copies from each other's memory."""

from collections.abc import Callable, Sequence

import numpy as np

from ipuc.bundle import abi
from ipuc.bundle.ranks import Exchange
from ipuc.dtypes import DType, TensorType
from ipuc.ir.declarations import Given, Variable
from ipuc.ir.graph import Node, Region, Value
from ipuc.loops.instructions import Expr
from ipuc.ops import state
from ipuc.ops.collectives import grouping_of, replica_index
from ipuc.schedule.crews import Crew
from ipuc.schedule.team import Control
from ipuc.transforms.rewriter import Rewriter

INDEX = Variable(
    abi.REPLICA_INDEX, TensorType(DType.i32), "frozen var", Given(np.zeros((), np.int32))
)


def reading_index(entry: Region) -> Region:
    """The entry, with a read of `INDEX` for each `replica_index`. What follows from it can last."""
    if not any(node.op is replica_index for node in entry.walk()):
        return entry
    return _Reader().entry(entry)


class _Reader(Rewriter):
    def entry(self, region: Region) -> Region:
        def fill() -> list[Value]:
            self._index = state.read.apply(self.builder, INDEX)[0].value
            return self.inline(region, ())

        return self.builder.region((), fill)

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        return [self._index] if node.op is replica_index else super().node(node, inputs)


def exchange_of(node: Node) -> Exchange:
    grouping = grouping_of(node.attributes)
    pieces = [output.type.nbytes // grouping.size for output in node.outputs]
    return Exchange(grouping, node.attributes["scatter"], pieces)


def copy_pieces(
    control: Control, crew: Crew, node: Node, replica: Expr, address: Callable[[Value, Expr], Expr]
) -> None:
    """A crew fetches what one of this process's replicas gets from the others of them."""
    code, (grouping, scatter, pieces) = control.code, exchange_of(node)
    offset = grouping.offset(control[abi.FIRST_REPLICA] + replica)
    for member in code.loop(0, grouping.size):
        peer = replica - offset + member * grouping.stride
        with code.when((peer >= 0) & (peer < control[abi.REPLICAS])):
            for source, result, size in zip(node.inputs, node.outputs, pieces, strict=True):
                if size:
                    start, stop = crew.part(size)
                    first = address(source, peer) + offset / grouping.stride * (size * scatter)
                    place = address(result, replica) + member * size
                    code.call("memcpy", place + start, first + start, stop - start)
