"""What scheduling has decided, as the code of entries needs it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ipuc.ir.declarations import Stream
from ipuc.ir.graph import Node, Value
from ipuc.schedule.barriers import Barriers
from ipuc.schedule.buffers import Buffer, Home
from ipuc.schedule.routines import Routine
from ipuc.schedule.steps import Barrier, Kernel, Step


class Plan(NamedTuple):
    """All that has been decided for one entry."""

    steps: list[Step]
    inlined: Mapping[Value, Node]
    buffers: Mapping[Value, Buffer]
    routines: Mapping[Kernel, Routine]
    barriers: Barriers
    streams: Sequence[Stream]
    is_shared: bool
    replicas: int


class Tables(NamedTuple):
    """What a program's entries share, numbered as each is first used."""

    tensors: dict[Home, int]
    faults: dict[Node, int]
    calls: dict[Node, int]
    exchanges: dict[Node, int]
    sites: dict[Kernel | Barrier | tuple[Kernel, ...], int] | None
    """The steps whose times are logged, if any are. On a GPU, a wave's kernels go together."""
