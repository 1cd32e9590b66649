"""Gives each worker a share of the tasks that follows its speed.

Cores differ: by design, or for as long as another thread runs on the same one. Workers time their
long kernels, and the first moves the boundaries between their shares while the others wait. So all
kernels between two barriers are divided alike, and rows stay with their worker.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from ipuc.bundle import abi
from ipuc.dtypes import DType
from ipuc.loops.code import WORD, Code
from ipuc.loops.index import Index
from ipuc.loops.instructions import Expr, Function
from ipuc.loops.memory import Memory
from ipuc.loops.target import Target
from ipuc.schedule.crews import Crew
from ipuc.schedule.logs import now
from ipuc.schedule.team import Control

REBALANCE = "rebalance"
"""`(control)`"""
LONG_STRETCH = 2_000_000
"""Cycles. A barrier more costs nothing beside so many."""

_BOUNDARY, _NOTE = "boundary_of_share", "note_time"
_LONG_KERNEL = 100_000
"""Cycles. Reading the clock costs nothing beside so many."""
_TASKS_PER_BOUNDARY = 8
"""With fewer, rounding a boundary to a whole task would cost more than moving it gains."""
_USUAL, _SLOWEST, _FASTEST = 16, 10, 22
"""Speeds go in steps that noise seldom crosses."""
_GRAIN = 256
"""Boundaries are counted in so many parts of an equal share."""
_NANOSECONDS, _CYCLES, _START, _STOP = (Index(abi.BALANCE + n) for n in range(4))
"""A worker's recent time and work, and how far the ends of its share have moved."""


class Balance(NamedTuple):
    """For a crew of all the workers."""

    crew: Crew
    header: Expr
    """The address of the worker's scratch memory."""
    clock: Expr
    """The address of two words for reading the clock into."""

    def edge(self, tasks: int, side: int) -> Expr:
        """Like the crew's. It is the same for all kernels with so many tasks."""
        if tasks < _TASKS_PER_BOUNDARY:  # Too few for even two workers.
            return self.crew.edge(tasks, side)
        crew = self.crew
        return self.header.code.call(_BOUNDARY, self.header, crew.size, tasks, crew.rank, side)

    @contextmanager
    def timing(self, tasks: int, taken: Expr, cycles: float) -> Iterator[None]:
        """Note how long the worker needs for the tasks that it has taken."""
        if cycles < _LONG_KERNEL or tasks < _TASKS_PER_BOUNDARY:
            yield
            return
        note = partial(self.header.code.call, _NOTE, self.header, self.crew.size, tasks, self.clock)
        note(-1, 0)
        yield
        note(1, taken * math.ceil(cycles / tasks))


def balance_functions(target: Target) -> list[Function]:
    return [_boundary(Code(target)), _note(Code(target)), _rebalance(Control(target))]


def _applies(workers: Expr, tasks: Expr) -> Expr:
    return (workers > 1) & ((workers - 1) * _TASKS_PER_BOUNDARY <= tasks)


def _boundary(code: Code) -> Function:
    """The first task of a worker's share or, if `is_stop`, the one after its last.

    It is the nearest to the boundary, so a move gains as much one way as the other.
    """
    header, workers, tasks, rank, is_stop = (code.parameter() for _ in range(5))
    moved = Memory(header, WORD)[_START + Index.below(2, is_stop)]
    place = (rank + is_stop) * _GRAIN + _applies(workers, tasks).select(moved, 0)
    whole = workers * _GRAIN
    code.return_((place * tasks + (whole - 1) / 2) / whole)
    return code.finish(_BOUNDARY)


def _note(code: Code) -> Function:
    """Takes the clock's reading away before a kernel, and adds it after."""
    header, workers, tasks, clock, sign, cycles = (code.parameter() for _ in range(6))
    with code.when(_applies(workers, tasks)):
        words = Memory(header, WORD)
        words[_NANOSECONDS] += sign * now(clock)
        words[_CYCLES] += cycles
    return code.finish(_NOTE)


def _rebalance(control: Control) -> Function:
    code, workers = control.code, control[abi.WORKERS]

    def headers() -> Iterator[tuple[Expr, Memory]]:
        for rank in code.loop(0, workers):
            yield rank, Memory(control.scratch_of(rank), WORD)

    totals = {word: code.cell(1) for word in (_CYCLES, _NANOSECONDS)}
    for _, header in headers():
        for word, total in totals.items():
            total.value += header[word]

    def speed(header: Memory) -> Expr:
        """A worker that has had no work is taken to have the usual one."""
        work, time = (header[w].to(DType.f64) / t.value.to(DType.f64) for w, t in totals.items())
        steps = ((work + 1e-6) / (time + 1e-6) * _USUAL).apply("round")
        return steps.at_least(_SLOWEST).at_most(_FASTEST).to(WORD)

    whole, before, moved = code.cell(0), code.cell(0), code.cell(0)
    for _, header in headers():
        whole.value += speed(header)
    for rank, header in headers():
        before.value += speed(header)
        boundary = before.value * workers * _GRAIN / whole.value
        header[_START], moved.value = moved.value, boundary - (rank + 1) * _GRAIN
        header[_STOP] = moved.value
        for word in totals:
            header[word] -= header[word] / 2  # The past fades.
    return code.finish(REBALANCE)
