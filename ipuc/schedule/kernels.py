"""Builds the function of each kernel."""

import itertools
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from ipuc.bundle import abi
from ipuc.ir.graph import Node, Value
from ipuc.loops.index import Index
from ipuc.loops.instructions import Expr, Function
from ipuc.loops.printer import print_function
from ipuc.loops.target import Target
from ipuc.schedule.buffers import Buffer
from ipuc.schedule.contraction import emit_product_rows, emit_tiles
from ipuc.schedule.frame import Frame
from ipuc.schedule.fusion import SHARED_FROM
from ipuc.schedule.likeness import Likeness
from ipuc.schedule.nests import Loops
from ipuc.schedule.reserving import Share
from ipuc.schedule.scatters import emit_by_destination, scatters_rows
from ipuc.schedule.steps import Kernel, Rows
from ipuc.schedule.streaming import Streamed
from ipuc.schedule.tasks import cut_rows, window_slots

_BYTES_PER_CYCLE = 8
"""How fast a core fetches what others have written, which sharing the kernel may spare it."""


class Routine(NamedTuple):
    """How to run a kernel."""

    function: str
    arguments: list[Value | Node]
    tasks: int
    is_shared: bool
    rows: Rows | None
    """None if its tasks are tiles, or the parts of a table."""
    streamed: Streamed | None


class KernelLibrary:
    """The functions of a program's kernels. Equal kernels share one."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._by_text: dict[str, Function] = {}
        self._built: dict[Hashable, tuple[Routine, Mapping[Value | Node, int]]] = {}
        self._spread: set[Value] = set()
        self.scratch_bytes = abi.ALIGNMENT

    @property
    def functions(self) -> list[Function]:
        return list(self._by_text.values())

    def add(
        self, kernel: Kernel, inlined: Mapping[Value, Node], buffers: Mapping[Value, Buffer]
    ) -> Routine:
        fetched = self._spread.intersection(read.value for read in kernel.inputs)
        fetching = sum(value.type.nbytes for value in fetched) / _BYTES_PER_CYCLE
        is_worth_sharing = kernel.cycles + fetching >= SHARED_FROM or bool(kernel.rows)
        likeness = Likeness(kernel, inlined, buffers)
        if (key := (likeness.key, is_worth_sharing)) not in self._built:
            frame = Frame(self._target, kernel, inlined, buffers)
            self._built[key] = self._build(frame, kernel, is_worth_sharing), likeness.parts
        (routine, numbers), own = self._built[key], list(likeness.parts)
        if routine.is_shared:
            self._spread.update(kernel.kept)
        return routine._replace(arguments=[own[numbers[each]] for each in routine.arguments])

    def _build(self, frame: Frame, kernel: Kernel, is_worth_sharing: bool) -> Routine:
        if kernel.is_tiled:
            (tasks, streamed), rows = emit_tiles(frame, kernel.nests[0]), None
        elif is_worth_sharing and scatters_rows(frame, kernel.nests[0]):
            tasks, streamed, rows = emit_by_destination(frame, kernel.nests[0]), None, None
        else:
            rows = _emit_rows(frame, kernel, is_worth_sharing)
            tasks, streamed = rows.tasks, None
        function = frame.code.finish("")
        named = function._replace(name=f"kernel_{len(self._by_text)}")
        name = self._by_text.setdefault(print_function(function), named).name
        self.scratch_bytes = max(self.scratch_bytes, frame.scratch_bytes)
        is_shared = tasks > 1 and is_worth_sharing
        return Routine(name, list(frame.arguments), tasks, is_shared, rows, streamed)


def _emit_rows(frame: Frame, kernel: Kernel, in_tasks: bool) -> Rows:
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
    for task in code.loop(frame.begin, frame.end, surely_runs=False):
        period, number = divmod(Index.below(rows.tasks, task), full + bool(rest))
        for is_full in code.either(number.value(code) < full, can_fail=bool(rest)):
            own = Index.below(full, number.value(code)) if is_full else Index(full)
            is_reused = is_full and full > 1 and bool(kernel.products)
            starts = task.eq(frame.begin) | number.value(code).eq(0) if is_reused else None
            emit(period * rows.period + own * rows.each, rows.each if is_full else rest, starts)
    return rows
