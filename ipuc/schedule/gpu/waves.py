"""Packs kernels into *waves*, between which all blocks meet: at a barrier, or at a launch's end.

A wave is some *strands* that run side by side. A strand is kernels with the same tasks, which
pass only a task's own rows to each other, so that one block can take a task through all of them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ipuc.ops.control import while_
from ipuc.schedule.barriers import FAULTS, Access, Barriers
from ipuc.schedule.routines import Routine
from ipuc.schedule.steps import Claim, Collect, Kernel, Nested, Post, Step, Visit, holds, walk

_FURTHEST = 8
"""How many waves a kernel may move up by."""
_FULL_WAVE = 24
MOST_KERNELS = 128
"""In a loop that the GPU runs by itself."""


@dataclass(eq=False)
class Strand:
    tasks: int
    steps: list[Kernel | Nested]
    footprint: set[Access]


@dataclass(eq=False)
class Wave:
    strands: list[Strand] = field(default_factory=list)
    accesses: set[Access] = field(default_factory=set)

    @property
    def tasks(self) -> int:
        return sum(strand.tasks for strand in self.strands)

    @property
    def kernels(self) -> list[Kernel]:
        steps = walk([step for strand in self.strands for step in strand.steps])
        return [step for step in steps if isinstance(step, Kernel)]

    @property
    def may_fault(self) -> bool:
        return any(kernel.may_fault for kernel in self.kernels)


@dataclass(eq=False)
class Around:
    """A block whose regions are waves."""

    block: Nested
    bodies: list[list[Stage]]


Stage = Wave | Around | Claim | Visit | Collect


def every_stage(stages: list[Stage]) -> Iterator[Stage]:
    for stage in stages:
        yield stage
        if isinstance(stage, Around):
            for body in stage.bodies:
                yield from every_stage(body)


class Waves:
    def __init__(self, barriers: Barriers, routines: Mapping[Kernel, Routine]) -> None:
        self._barriers, self._routines = barriers, routines

    def of(self, steps: list[Step]) -> list[Stage]:
        stages: list[Stage] = []
        waves: list[Wave] = []
        for step in steps:
            if isinstance(step, Claim):  # Each has room of its own, so it need not wait.
                stages.append(step)
            elif isinstance(step, Kernel | Nested) and (tasks := self._tasks(step)) is not None:
                self._place(step, tasks, waves)
            elif not isinstance(step, Post):
                last = (
                    Around(step, [*map(self.of, step.bodies)]) if isinstance(step, Nested) else step
                )
                assert isinstance(last, Around | Visit | Collect)
                stages, waves = [*stages, *waves, last], []
        return [*stages, *waves]

    def _tasks(self, step: Kernel | Nested) -> int | None:
        """None for a block that is more than a strand."""
        if isinstance(step, Kernel):
            return self._routines[step].tasks
        kernels = [each for each in walk([step]) if isinstance(each, Kernel)]
        counts = {self._routines[kernel].tasks for kernel in kernels} or {1}
        if holds(step, Claim | Visit | Collect) or any(each.may_fault for each in kernels):
            return None
        if len(kernels) > MOST_KERNELS:
            return None
        is_apart = len(counts) == 1 and 0 not in counts and self._barriers.needs_no_barrier(step)
        return counts.pop() if counts == {1} or is_apart else None

    def _place(self, step: Kernel | Nested, tasks: int, waves: list[Wave]) -> None:
        """In the earliest wave that it can be part of."""
        footprint = self._barriers.footprint(step)
        if any(isinstance(each, Nested) and each.node.op is while_ for each in walk([step])):
            footprint.add(Access(FAULTS, 0, 1, False, None))  # It may end only if the checks hold.
        # Only a new epoch shows that a check has failed, even to the block that made it.
        accesses = {each for each in self._barriers.accesses(step) if each.space is not FAULTS}
        accesses |= {each for each in footprint if each.space is FAULTS}
        chosen, before = None, list[Strand]()
        for wave in waves[: -_FURTHEST - 1 : -1]:
            if _clash(accesses, wave.accesses) or len(wave.kernels) >= _FULL_WAVE:
                break
            chosen, before = wave, [s for s in wave.strands if _clash(footprint, s.footprint)]
            if before or (isinstance(step, Kernel) and step.may_fault and wave.may_fault):
                break
        if chosen is None:
            waves.append(chosen := Wave())
        steps = [*(each for strand in before for each in strand.steps), step]
        joined = Strand(tasks, steps, footprint.union(*(strand.footprint for strand in before)))
        chosen.strands = [*(strand for strand in chosen.strands if strand not in before), joined]
        chosen.accesses |= accesses


def _clash(some: set[Access], others: set[Access]) -> bool:
    return any(one.clashes(other) for one in some for other in others)
