"""Cuts a kernel into tasks, and builds its function.

The tasks are fixed here. Workers only choose which of them to run, so no result depends on how many
workers there are.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from ipuc.bundle import abi
from ipuc.ir.graph import Node, Value
from ipuc.loops.index import Index
from ipuc.loops.instructions import Function
from ipuc.loops.printer import print_function
from ipuc.loops.target import Target
from ipuc.ops.lowering import Contraction, Procedure
from ipuc.schedule.buffers import Buffer
from ipuc.schedule.contraction import emit_contraction
from ipuc.schedule.frame import Frame
from ipuc.schedule.fusion import SHARED_FROM
from ipuc.schedule.nests import LINE_ELEMENTS, Loops
from ipuc.schedule.probe import reduced_shape
from ipuc.schedule.steps import Kernel, Nest
from ipuc.schedule.tiling import ceil_div

_TASK_ELEMENTS = 2048
"""What passes between a task's nests then stays in the first-level cache."""
_PLENTY_OF_ROWS = 64
_BYTES_PER_CYCLE = 8
"""How fast a core fetches what others have written, which sharing the kernel may spare it."""


class Routine(NamedTuple):
    """How to run a kernel."""

    function: str
    arguments: list[Value | Node]
    tasks: int
    is_shared: bool
    rows: tuple[int, int] | None
    """How many rows it has, and how many of them a task takes; None if it works in tiles."""


class KernelLibrary:
    """The functions of a program's kernels. Equal kernels share one."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._by_text: dict[str, Function] = {}
        self._spread: set[Value] = set()
        self.scratch_bytes = abi.ALIGNMENT

    @property
    def functions(self) -> list[Function]:
        return list(self._by_text.values())

    def add(
        self, kernel: Kernel, inlined: Mapping[Value, Node], buffers: Mapping[Value, Buffer]
    ) -> Routine:
        frame = Frame(self._target, kernel, inlined, buffers)
        fetched = self._spread.intersection(read.value for read in kernel.inputs)
        fetching = sum(value.type.nbytes for value in fetched) / _BYTES_PER_CYCLE
        is_worth_sharing = kernel.cycles + fetching >= SHARED_FROM
        if isinstance(kernel.nests[0].root, Contraction):
            tasks, rows = emit_contraction(frame, kernel.nests[0]), None
        else:
            rows = _emit_rows(frame, kernel, is_worth_sharing)
            tasks = ceil_div(*rows)
        function = frame.code.finish("")
        named = function._replace(name=f"kernel_{len(self._by_text)}")
        name = self._by_text.setdefault(print_function(function), named).name
        self.scratch_bytes = max(self.scratch_bytes, frame.scratch_bytes)
        is_shared = tasks > 1 and is_worth_sharing
        if is_shared:
            self._spread.update(kernel.kept)
        return Routine(name, list(frame.arguments), tasks, is_shared, rows)


def _emit_rows(frame: Frame, kernel: Kernel, in_tasks: bool) -> tuple[int, int]:
    code, nests = frame.code, [Loops(frame, nest) for nest in kernel.nests]
    rows = _choose_rows(kernel, nests)
    each = _rows_per_task(kernel, nests, rows) if in_tasks else rows
    passed = dict.fromkeys(
        read.value
        for number, nest in enumerate(kernel.nests)
        for read in nest.reads
        if any(read.value in earlier.outputs for earlier in kernel.nests[:number])
    )

    def emit(first: Index, taken: int) -> None:
        for value in passed:
            if value not in kernel.kept:
                length = value.type.size // rows
                frame.open_window(value, first * length, taken * length)
        for loops in nests:
            loops.emit(rows, first, taken)

    full, rest = divmod(rows, each)
    if full == 1 and not rest:
        emit(Index(), rows)
        return rows, each
    for task in code.loop(frame.begin, frame.end.at_most(full), surely_runs=False):
        emit(Index.below(full, task) * each, each)
    if rest:
        with code.when((frame.begin <= full) & (frame.end > full)):
            emit(Index(full * each), rest)
    return rows, each


def _choose_rows(kernel: Kernel, nests: list[Loops]) -> int:
    """The fewest rows that are plenty, short of cutting across an axis that fills the lanes."""

    def keeps_lanes(rows: int) -> bool:
        return all(
            len(loops.extents) <= 1
            or loops.row_multiple == 1
            or rows <= math.prod(loops.extents[:-1])
            for loops in nests
        )

    candidates = sorted(filter(keeps_lanes, kernel.splits))
    return next((rows for rows in candidates if rows >= _PLENTY_OF_ROWS), candidates[-1])


def _work(nest: Nest) -> int:
    """How many elements a nest goes through, or the like for a procedure."""
    if isinstance(nest.root, Procedure):
        return int(nest.cycles)
    return math.prod((*nest.shape, *reduced_shape(nest.root)))


def _rows_per_task(kernel: Kernel, nests: list[Loops], rows: int) -> int:
    sizes = [*map(_work, kernel.nests)]
    wanted = max(1, min(_TASK_ELEMENTS * rows // max(*sizes, 1), rows // 4))
    multiple = 1
    for nest, loops, size in zip(kernel.nests, nests, sizes, strict=True):
        # Where the lanes go across rows and the work is here, a task must fill them.
        if len(loops.extents) == 1 and (size == max(sizes) or wanted >= loops.row_multiple):
            length = math.prod(nest.shape) // rows
            multiple = max(multiple, loops.row_multiple // math.gcd(loops.row_multiple, length))
        elif loops.transposes and rows == math.prod(loops.extents[:-1]):
            multiple = max(multiple, LINE_ELEMENTS)
    choices = range(max(wanted // multiple, 1) * multiple, wanted // 2, -multiple)
    # A share that divides the rows needs no second copy of the loops for the rest.
    return min(rows, next((each for each in choices if rows % each == 0), choices[0]))
