"""Turns the loads and stores of remote buffers into `take` and `put` on the buffers' own memory.

A `move` gives each access a new name for the table, which holds the access in its place among the
steps. Unlike other moves these are never copies: all the names of one table are tied to its memory.
"""

from collections.abc import Sequence

from ipuc.ir.declarations import RemoteBuffer
from ipuc.ir.graph import Node, Region, Value
from ipuc.ops import state
from ipuc.ops.arithmetic import nop
from ipuc.ops.indexing import put, take
from ipuc.ops.remote import remote_put, remote_take
from ipuc.schedule.prepare import move
from ipuc.transforms.rewriter import Rewriter, tensors


def expose_tables(entry: Region) -> tuple[Region, list[list[Value]]]:
    """A prepared entry without remote ops, and the groups of values that must share memory."""
    if not any(node.op in (remote_take, remote_put) for node in entry.walk()):
        return entry, []
    exposer = _Exposer()
    return exposer.region(entry), exposer.tied


class _Exposer(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.tied: list[list[Value]] = []

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op not in (remote_take, remote_put):
            return super().node(node, inputs)
        buffer: RemoteBuffer = node.attributes["buffer"]
        offset, *stored = tensors(self.builder, inputs)
        if stored and not stored[0].size:
            return []
        (home,) = state.read.apply(self.builder, buffer)
        table = move(home, buffer.type)
        self.tied.append([home.value, table.value])
        if not stored:
            return [nop(take(table, offset)).value]  # Fused into its use, it could pass a store.
        changed = put(table, offset, stored[0], add=node.attributes["add"])
        self.tied.append([table.value, move(changed, buffer.type).value])
        return []
