"""Gives all the kernels of a loop the same tasks, if its rows never meet.

Each worker then takes its own rows through every trip. With no barrier to pay for, even a short
trip is worth sharing.
"""

from collections.abc import Iterable, Mapping
from typing import TypeIs

from ipuc.ir.graph import Node, Value
from ipuc.loops.target import Target
from ipuc.ops import control
from ipuc.schedule.buffers import Buffer, keep_apart
from ipuc.schedule.fusion import SHARED_FROM
from ipuc.schedule.steps import Kernel, Nested, Step
from ipuc.schedule.tasks import cut_rows
from ipuc.schedule.vectors import Vectors

_SHORTEST_LOOP = 16 * SHARED_FROM
"""Cycles of all its trips."""
_FEWEST_ROWS = 4
_SHORT_TRIP = 16 * SHARED_FROM
"""Cycles. A shorter one is worth sharing by even two rows."""
_LONGEST_TRIP = 1 << 20
"""Cycles. A longer one can afford its barriers, and so lets each kernel suit itself."""


def share_recurrences(
    steps: Iterable[Step],
    inlined: Mapping[Value, Node],
    buffers: Mapping[Value, Buffer],
    target: Target,
) -> None:
    for loop in steps:
        if not isinstance(loop, Nested) or loop.node.op is not control.repeat:
            continue
        kernels = [step for step in loop.bodies[0] if _works_by_rows(step)]
        if not any(kernel.kept for kernel in kernels) or kernels != loop.bodies[0]:
            continue
        trip = _as_one(kernels, buffers)
        is_long = trip.cycles * loop.node.attributes["count"] >= _SHORTEST_LOOP
        fewest = 2 if trip.cycles < _SHORT_TRIP else _FEWEST_ROWS
        if not is_long or trip.cycles > _LONGEST_TRIP or max(trip.splits) < fewest:
            continue
        nests = [Vectors(target, inlined, each) for each in trip.nests if each not in trip.products]
        if (rows := cut_rows(trip, nests, inlined, target, in_tasks=True)).tasks > 1:
            for kernel in kernels:
                kernel.rows = rows
            # Bytes that two of them shared in the arena would pass from worker to worker.
            keep_apart([buffers[value] for value in trip.kept])


def _works_by_rows(step: Step) -> TypeIs[Kernel]:
    return isinstance(step, Kernel) and step.takes_more and not step.may_fault


def _as_one(kernels: list[Kernel], buffers: Mapping[Value, Buffer]) -> Kernel:
    """In its splits, a row reads nothing that the loop writes for another."""
    nests = [nest for kernel in kernels for nest in kernel.nests]
    kept = [value for kernel in kernels for value in kernel.kept]
    written = {buffers[value] for value in kept}
    reads = (read for kernel in kernels for read in kernel.inputs if not read.slab)
    splits = [read.splits for read in reads if buffers.get(read.value) in written]
    return Kernel(nests, frozenset.intersection(*splits, *(k.splits for k in kernels)), kept)
