"""Remote buffers: tables outside the arenas, of which only the entries that are named ever move.
Loads and stores keep the order in which they are written, and no gradient passes through them.
"""

from ipuc.dtypes import TensorType
from ipuc.errors import Error
from ipuc.ir.declarations import RemoteBuffer
from ipuc.ops.checks import INTEGERS, NUMBERS, require
from ipuc.ops.definition import composite, structural
from ipuc.ops.indexing import in_range
from ipuc.ops.logic import demand
from ipuc.ops.parameters import Apart
from ipuc.ops.tensor import Tensor


def entries_at(buffer: RemoteBuffer, offset: Tensor) -> TensorType:
    require(INTEGERS, offset, role="offset")
    return TensorType(buffer.type.dtype, (*offset.shape, *buffer.entry.shape))


def out_of_range(buffer: RemoteBuffer) -> str:
    entries = "1 entry" if buffer.entries == 1 else f"{buffer.entries} entries"
    return f"offset {{}} is out of range for `{buffer.name}`, which has {entries}"


def check_offsets(buffer: RemoteBuffer, offset: Tensor) -> None:
    require(INTEGERS, offset, role="offset")
    demand(in_range(offset, -buffer.entries, buffer.entries - 1), offset, out_of_range(buffer))


@composite()
def remote_load(buffer: RemoteBuffer, offset: Apart) -> Tensor:
    """The entry at an offset, or one for each element of a tensor of offsets.

    A negative offset counts from the end, and one that is out of range stops the run.
    """
    check_offsets(buffer, offset)
    return remote_take(buffer, offset)


@composite()
def remote_store(buffer: RemoteBuffer, offset: Apart, x: Tensor, add: bool = False) -> tuple[()]:
    """Put `x` in the entries that `remote_load` reads, or add it to them.

    Of several updates for one entry the last wins, or all are added in order, each rounded to the
    buffer's type. If any offset is out of range, nothing is stored.
    """
    check_offsets(buffer, offset)
    remote_put.apply(x.builder, buffer, offset, x, add)
    return ()


@structural(effectful=True)
def remote_take(buffer: RemoteBuffer, offset: Apart) -> TensorType:
    """What `remote_load` is built on. An offset that is out of range means the nearer end.

    Do not give it the offset of an entry that a variable lives in.
    """
    return entries_at(buffer, offset)


@structural(effectful=True)
def remote_put(buffer: RemoteBuffer, offset: Apart, x: Tensor, add: bool = False) -> tuple[()]:
    """What `remote_store` is built on, with the offsets of `remote_take`."""
    if x.type != (wanted := entries_at(buffer, offset)):
        raise Error(f"needs {wanted} for the buffer `{buffer.name}`, but was given {x}")
    if add:
        require(NUMBERS, x)
    return ()
