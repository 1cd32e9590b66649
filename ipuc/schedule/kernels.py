"""Cuts a kernel into tasks, and builds its function.

The tasks are fixed here. Workers only choose which of them to run, so no result depends on how many
workers there are.
"""

import itertools
import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from ipuc.bundle import abi
from ipuc.ir.graph import Node, Value
from ipuc.loops.index import Index
from ipuc.loops.instructions import Expr, Function
from ipuc.loops.printer import print_function
from ipuc.loops.target import Target
from ipuc.ops.lowering import Procedure
from ipuc.schedule.buffers import Buffer
from ipuc.schedule.contraction import emit_product_rows, emit_tiles
from ipuc.schedule.frame import Frame
from ipuc.schedule.fusion import SHARED_FROM
from ipuc.schedule.likeness import Likeness
from ipuc.schedule.nests import Loops
from ipuc.schedule.panels import FEWEST_TILE_ROWS, is_at_hand
from ipuc.schedule.probe import reduced_shape
from ipuc.schedule.registers import ceil_div
from ipuc.schedule.reserving import Share
from ipuc.schedule.scatters import emit_by_destination, scatters_rows
from ipuc.schedule.steps import Kernel, Nest
from ipuc.schedule.streaming import Streamed
from ipuc.schedule.vectors import Vectors

_TASK_ELEMENTS = 2048
"""What passes between a task's nests then stays in the first-level cache."""
_PLENTY_OF_ROWS = 64
_PLENTY_OF_TASKS = 8
_FEWEST_PRODUCT_ROWS = 48
_SHARED_LOOP_FROM = 16 * SHARED_FROM
"""Cycles of all its trips, however short each is, if workers need not meet in it."""
_BYTES_PER_CYCLE = 8
"""How fast a core fetches what others have written, which sharing the kernel may spare it."""


class Rows(NamedTuple):
    """How a kernel's rows are cut into tasks."""

    total: int
    each: int
    period: int
    """No task crosses a multiple of this, where a product's next matrix starts."""

    @property
    def tasks(self) -> int:
        return self.total // self.period * ceil_div(self.period, self.each)

    @property
    def halves_evenly(self) -> bool:
        """Whether half of the tasks have about half of the rows."""
        periods, tasks = divmod(self.tasks // 2, ceil_div(self.period, self.each))
        return abs(2 * (periods * self.period + tasks * self.each) - self.total) <= self.total / 20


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
        is_long = kernel.cycles * kernel.free_trips >= _SHARED_LOOP_FROM
        is_worth_sharing = kernel.cycles + fetching >= SHARED_FROM or is_long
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
    slots, vectors = _window_slots(kernel), [each.vectors for each in loops.values()]
    if kernel.products:
        passed_bytes = sum(slot.type.nbytes for slot in {*slots.values()})
        rows = _rows_of_products(kernel, vectors, passed_bytes, frame)
    else:
        total = _choose_rows(kernel, vectors)
        each = _rows_per_task(kernel, vectors, total) if in_tasks else total
        rows = Rows(total, each, total)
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


def _window_slots(kernel: Kernel) -> dict[Value, Value]:
    """For each value that only passes between nests, the first one that had its scratch memory."""
    last_reads = {read.value: nest for nest in kernel.nests for read in nest.reads}
    slots: dict[Value, Value] = {}
    free: list[Value] = []
    for nest in kernel.nests:
        for value in nest.outputs:
            if last_reads.get(value, nest) is not nest and value not in kernel.kept:
                slots[value] = next((slot for slot in free if slot.type == value.type), value)
                free = [slot for slot in free if slot is not slots[value]]
        free += [slot for value, slot in slots.items() if last_reads[value] is nest]
    return slots


def _rows_of_products(
    kernel: Kernel, nests: list[Vectors], passed_bytes: int, frame: Frame
) -> Rows:
    """Tasks as tall as keeps what passes between the nests in the second-level cache."""
    total, target = max(kernel.splits), frame.code.target
    heights = [nest.shape[-2] for nest in kernel.products if total > math.prod(nest.shape[:-2])]
    if not heights:
        return Rows(total, 1, total)
    period = math.gcd(*heights)
    fitting = target.cache_bytes // 2 * total // max(passed_bytes, 1)
    most = max(min(fitting, total // _PLENTY_OF_TASKS), _FEWEST_PRODUCT_ROWS)
    if all(is_at_hand(frame.inlined, nest.nodes[0], target) for nest in kernel.products):
        tasks = 1 << (max(total // FEWEST_TILE_ROWS, 1).bit_length() - 1)
        most = min(most, ceil_div(total, min(tasks, _PLENTY_OF_TASKS)))
    multiple = max((each.rows_together(total) for each in nests if each.abreast > 1), default=1)
    usual = ceil_div(period, most)
    counts = [usual, usual + 1, *range(usual - 1, (usual - 1) // 2, -1)]
    shares = (min(abi.aligned(ceil_div(period, n), multiple), period) for n in counts)
    choices = [Rows(total, each, period) for each in shares]
    return next((each for each in choices if each.halves_evenly), choices[0])


def _choose_rows(kernel: Kernel, nests: list[Vectors]) -> int:
    """The fewest rows that are plenty, short of cutting across an axis that fills the lanes."""

    def keeps_lanes(rows: int) -> bool:
        return all(
            len(vectors.extents) <= 1
            or vectors.row_multiple == 1
            or rows <= math.prod(vectors.extents[:-1])
            for vectors in nests
        )

    candidates = sorted(filter(keeps_lanes, kernel.splits))
    return next((rows for rows in candidates if rows >= _PLENTY_OF_ROWS), candidates[-1])


def _work(nest: Nest) -> int:
    """How many elements a nest goes through, or the like for a procedure."""
    if isinstance(nest.root, Procedure):
        return int(nest.cycles)
    return math.prod((*nest.shape, *reduced_shape(nest.root)))


def _rows_per_task(kernel: Kernel, nests: list[Vectors], rows: int) -> int:
    sizes = [*map(_work, kernel.nests)]
    wanted = max(1, min(_TASK_ELEMENTS * rows // max(*sizes, 1), rows // 4))
    multiple = 1
    for nest, vectors, size in zip(kernel.nests, nests, sizes, strict=True):
        # Where the lanes go across rows and the work is here, a task must fill them.
        if len(vectors.extents) == 1 and (size == max(sizes) or wanted >= vectors.row_multiple):
            length = math.prod(nest.shape) // rows
            multiple = max(multiple, vectors.row_multiple // math.gcd(vectors.row_multiple, length))
        else:
            multiple = max(multiple, vectors.rows_together(rows))
    choices = range(max(wanted // multiple, 1) * multiple, wanted // 2, -multiple)
    # A share that divides the rows needs no second copy of the loops for the rest.
    return min(rows, next((each for each in choices if rows % each == 0), choices[0]))
