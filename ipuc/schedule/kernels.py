"""Builds the function of each kernel."""

import itertools
from collections.abc import Mapping

from ipuc.ir.graph import Node, Value
from ipuc.loops.code import Code
from ipuc.loops.index import Index
from ipuc.loops.instructions import Expr
from ipuc.loops.target import Target
from ipuc.schedule.buffers import Buffer
from ipuc.schedule.contraction import emit_product_rows, emit_tiles
from ipuc.schedule.frame import Frame
from ipuc.schedule.fusion import SHARED_FROM
from ipuc.schedule.nests import Loops
from ipuc.schedule.reserving import Share
from ipuc.schedule.routines import Library, OnBuilt, Routine
from ipuc.schedule.scatters import emit_by_destination, scatters_rows
from ipuc.schedule.steps import Kernel, Rows
from ipuc.schedule.tasks import cut_rows, window_slots

_BYTES_PER_CYCLE = 8
"""How fast a core fetches what others have written, which sharing the kernel may spare it."""


class KernelLibrary(Library):
    """For a CPU. A function takes scratch memory, a range of tasks, and then its arguments."""

    def __init__(
        self,
        target: Target,
        inlined: Mapping[Value, Node],
        buffers: Mapping[Value, Buffer],
        on_built: OnBuilt,
    ) -> None:
        super().__init__(target, inlined, buffers, on_built)
        self._spread: set[Value] = set()

    def add(self, kernel: Kernel) -> Routine:
        fetched = self._spread.intersection(read.value for read in kernel.inputs)
        fetching = sum(value.type.nbytes for value in fetched) / _BYTES_PER_CYCLE
        is_worth_sharing = kernel.cycles + fetching >= SHARED_FROM or bool(kernel.rows)
        routine = self._once(
            kernel, is_worth_sharing, lambda: self._build(kernel, is_worth_sharing)
        )
        if routine.is_shared:
            self._spread.update(kernel.kept)
        return routine

    def _build(self, kernel: Kernel, is_worth_sharing: bool) -> Routine:
        frame = Frame(Code(self._target).parameter(), kernel, self._inlined, self._buffers)
        share = frame.code.parameter(), frame.code.parameter()
        following, rows, streamed = frame.code.parameter(), None, None
        if kernel.is_tiled:
            tasks, streamed = emit_tiles(frame, kernel.nests[0], *share, following)
        elif is_worth_sharing and scatters_rows(frame, kernel.nests[0]):
            tasks = emit_by_destination(frame, kernel.nests[0], *share)
        else:
            rows = _emit_rows(frame, kernel, is_worth_sharing, *share)
            tasks = rows.tasks
        return self._finish(frame, tasks, tasks > 1 and is_worth_sharing, rows)._replace(
            streamed=streamed
        )


def _emit_rows(frame: Frame, kernel: Kernel, in_tasks: bool, begin: Expr, end: Expr) -> Rows:
    code = frame.code
    loops = {nest: Loops(frame, nest) for nest in kernel.nests if nest not in kernel.products}
    slots, vectors = window_slots(kernel), [each.vectors for each in loops.values()]
    rows = kernel.rows or cut_rows(kernel, vectors, frame.inlined, code.target, in_tasks)
    addresses = {
        slot: frame.allocate(slot.type.dtype, slot.type.size // rows.total * rows.each)
        for slot in dict.fromkeys(slots.values())
    }

    def emit(first: Index, taken: int, starts: Expr | None = None) -> None:
        for value, slot in slots.items():
            frame.open_window(value, addresses[slot], first * (value.type.size // rows.total))
        share = Share(rows.total, first, taken)
        for number, nest in enumerate(kernel.nests, 1):
            if nest in loops:
                loops[nest].emit(*share)
            else:
                later = list(itertools.takewhile(loops.__contains__, kernel.nests[number:]))
                emit_product_rows(frame, nest, share, starts, later)

    if rows.tasks == 1:
        emit(Index(), rows.total)
        return rows
    full, rest = divmod(rows.period, rows.each)
    for task in code.loop(begin, end, surely_runs=False):
        period, number = divmod(Index.below(rows.tasks, task), full + bool(rest))
        for is_full in code.either(number.value(code) < full, can_fail=bool(rest)):
            own = Index.below(full, number.value(code)) if is_full else Index(full)
            is_reused = is_full and full > 1 and bool(kernel.products)
            starts = task.eq(begin) | number.value(code).eq(0) if is_reused else None
            emit(period * rows.period + own * rows.each, rows.each if is_full else rest, starts)
    return rows
