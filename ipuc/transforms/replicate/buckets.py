"""Joins collectives of one kind that do not wait for each other, so that few messages are sent."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

from ipuc.ir.graph import Node, Operand, Region, Value, innermost
from ipuc.ops.collectives import COLLECTIVES
from ipuc.ops.marks import IN_SEQUENCE
from ipuc.ops.placement import ipu_of

_BUCKET_BYTES = 16 << 20
"""Enough to hide a network's latency. The first of several can leave before the last is made."""


def in_buckets(region: Region) -> Region:
    nodes: list[Node] = []
    bucket = _Bucket()
    for node in region.nodes:
        if node.regions:
            node = replace(node, regions=tuple(map(in_buckets, node.regions)))
        if not bucket.take(node):
            nodes += bucket.nodes()
            bucket = _Bucket()
            bucket.take(node)
    return replace(region, nodes=(*nodes, *bucket.nodes()))


def _kind(node: Node) -> Hashable:
    others = (value for name, value in node.attributes.items() if name != "x")
    return node.op, ipu_of(node.marks), *others


class _Bucket:
    """A stretch of nodes. Those that need what its collectives give wait until its end."""

    def __init__(self) -> None:
        self._all: list[Node] = []
        self._members: list[Node] = []
        self._late: set[Node] = set()
        self._awaited: set[Value] = set()

    def take(self, node: Node) -> bool:
        waits = not self._awaited.isdisjoint(node.uses())
        if node.op in COLLECTIVES and not innermost(node.marks, IN_SEQUENCE):
            size = sum(value.type.nbytes for each in self._members for value in each.inputs)
            if (
                waits
                or size >= _BUCKET_BYTES
                or any(_kind(m) != _kind(node) for m in self._members)
            ):
                return False
            self._members.append(node)
        elif self._members and ((waits and node.effectful) or innermost(node.marks, IN_SEQUENCE)):
            return False
        elif waits:
            self._late.add(node)
        self._all.append(node)
        if waits or node in self._members[-1:]:
            self._awaited.update(node.outputs)
        return True

    def nodes(self) -> Iterator[Node]:
        if len(self._members) < 2:
            yield from self._all
            return
        moved = {*self._members, *self._late}
        yield from (node for node in self._all if node not in moved)
        inputs = tuple(value for node in self._members for value in node.inputs)
        outputs = tuple(value for node in self._members for value in node.outputs)
        first = self._members[0]
        attributes = {**first.attributes, "x": tuple(map(Operand, range(len(inputs))))}
        yield replace(first, inputs=inputs, outputs=outputs, attributes=attributes)
        yield from (node for node in self._all if node in self._late)
