"""Gives each worker a share of the tasks that follows its speed.

Cores differ: by design, or for as long as another thread runs on the same one. Workers time their
long kernels, and the first moves the boundaries between their shares while the others wait. So all
kernels between two barriers are divided alike, and rows stay with their worker.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ipuc.bundle import abi
from ipuc.dtypes import DType
from ipuc.loops.code import WORD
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

_LONG_KERNEL = 100_000
"""Cycles. Nor does reading the clock."""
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
    header: Memory
    clock: Expr
    """The address of two spare words."""

    def part(self, tasks: int) -> tuple[Expr, Expr]:
        """This worker's range of tasks. It follows from their number alone."""
        crew, whole = self.crew, self.crew.size * _GRAIN
        if tasks < _TASKS_PER_BOUNDARY:
            return crew.part(tasks)

        def boundary(rank: Expr, moved: Index) -> Expr:
            place = rank * _GRAIN + self._applies(tasks).select(self.header[moved], 0)
            return (place * tasks + (whole - 1) / 2) / whole

        return boundary(crew.rank, _START), boundary(crew.rank + 1, _STOP)

    @contextmanager
    def timing(self, tasks: int, cycles: float) -> Iterator[None]:
        """Note how long this worker's part of a kernel takes."""
        if cycles < _LONG_KERNEL or tasks < _TASKS_PER_BOUNDARY:
            yield
            return
        start = now(self.clock)
        yield
        with self.header.code.when(self._applies(tasks)):
            begin, end = self.part(tasks)
            self.header[_NANOSECONDS] += now(self.clock) - start
            self.header[_CYCLES] += (end - begin) * math.ceil(cycles / tasks)

    def _applies(self, tasks: int) -> Expr:
        return (self.crew.size > 1) & (self.crew.size <= 1 + tasks // _TASKS_PER_BOUNDARY)


def rebalance_function(target: Target) -> Function:
    control = Control(target)
    code, workers = control.code, control[abi.WORKERS]

    def headers() -> Iterator[tuple[Expr, Memory]]:
        for rank in code.loop(0, workers):
            yield rank, Memory(control[abi.SCRATCH] + control[abi.SCRATCH_STRIDE] * rank, WORD)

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
