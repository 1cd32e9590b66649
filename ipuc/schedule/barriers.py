"""Puts a barrier wherever memory passes from one worker to another, and nowhere else."""

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from ipuc.ir.declarations import Stream, Variable
from ipuc.ir.graph import Mark, Node, Value
from ipuc.ops import control
from ipuc.schedule.buffers import Buffer
from ipuc.schedule.phases import phase_of
from ipuc.schedule.routines import Routine
from ipuc.schedule.steps import (
    Barrier,
    Claim,
    Collect,
    Concurrent,
    Kernel,
    Nested,
    Read,
    Step,
    Visit,
    holds,
    walk,
)

_FIRST_WORKER = "the first worker"
_ANY_WORKER = None
FAULTS = "whether the run goes on"


class Access(NamedTuple):
    space: Hashable
    start: int
    end: int
    writes: bool
    owner: Hashable
    """Equal for two accesses only if the same worker touches each byte in both."""

    def clashes(self, other: Access) -> bool:
        """Whether they must stay in order. Two checks need not."""
        return self.races(other) and not (self.space is FAULTS and self.writes and other.writes)

    def races(self, other: Access) -> bool:
        return (
            (self.writes or other.writes)
            and self.space is other.space
            and self.start < other.end
            and other.start < self.end
            and (self.owner is _ANY_WORKER or self.owner != other.owner)
        )


class _Pending(dict[Hashable, set[Access]]):
    """The accesses since the last barrier, by owner. One worker's may be very many."""

    def __init__(self, accesses: Iterable[Access] = ()) -> None:
        self.add(accesses)

    def add(self, accesses: Iterable[Access]) -> None:
        for each in accesses:
            self.setdefault(each.owner, set()).add(each)

    def race(self, new: Access) -> bool:
        others = (old for owner, old in self.items() if owner is _ANY_WORKER or owner != new.owner)
        return any(map(new.races, itertools.chain.from_iterable(others)))


class Barriers:
    def __init__(self, buffers: Mapping[Value, Buffer], routines: Mapping[Kernel, Routine]) -> None:
        self._buffers, self._routines = buffers, routines

    def is_shared(self, steps: list[Step]) -> bool:
        """Whether more than one worker has anything to do."""
        return any(
            isinstance(step, Concurrent)
            or (isinstance(step, Kernel) and self._routines[step].is_shared)
            for step in walk(steps)
        )

    def runs_alone(self, block: Nested) -> bool:
        """Whether the first worker can go through a block while the others go on."""
        return not self.is_shared([block]) and not holds(block, Claim | Collect)

    def place(self, steps: list[Step], first: Iterable[Access] = ()) -> list[Step]:
        """The steps with barriers. They start with no work under way, and end so."""
        placed: list[Step] = []
        pending = _Pending(first)
        for number, step in enumerate(steps):
            if isinstance(step, Nested) and not self.runs_alone(step):
                condition = self._condition(step, _ANY_WORKER)
                bodies = [self.place(body, condition) for body in step.bodies]
                placed += [Barrier()] * bool(pending)
                if is_free := self.needs_no_barrier(step):
                    bodies = step.bodies
                placed.append(Nested(step.node, bodies))
                # Workers that leave a `while` have only just read its condition.
                left = condition if step.node.op is control.while_ else set()
                pending = _Pending(self.accesses(step) if is_free else left)
                continue
            if isinstance(step, Concurrent):
                bodies = [self.place(body)[:-1] for body in step.bodies]
                placed += [*[Barrier()] * bool(pending), Concurrent(bodies), Barrier()]
                pending.clear()
                continue
            if isinstance(step, Collect):  # It starts and ends with a barrier of its own.
                pending.clear()
            accesses = self.accesses(step)
            # The products of one phase wait together, before the first of them.
            others = map(self.accesses, _rest_of_phase(steps, number))
            if any(map(pending.race, accesses.union(*others))):
                placed.append(Barrier())
                pending.clear()
            placed.append(step)
            pending.add(accesses)
        return placed if placed and isinstance(placed[-1], Barrier) else [*placed, Barrier()]

    def needs_no_barrier(self, loop: Nested) -> bool:
        """Whether each worker can make all of a loop's trips on its own rows, at its own pace."""
        kernels = [step for step in loop.bodies[0] if isinstance(step, Kernel)]
        if loop.node.op is not control.repeat or kernels != loop.bodies[0]:
            return False
        accesses = self.accesses(loop)
        is_stoppable = any(each.space is FAULTS for each in accesses)
        return not is_stoppable and not any(a.races(b) for a in accesses for b in accesses)

    def footprint(self, step: Step) -> set[Access]:
        """What a step touches, whoever runs it."""
        return {each._replace(owner=_ANY_WORKER) for each in self.accesses(step)}

    def accesses(self, step: Step) -> set[Access]:
        found: set[Access] = set()
        for inner in walk([step]):
            if isinstance(inner, Nested):
                found |= self._condition(inner, _FIRST_WORKER)
            elif isinstance(inner, Kernel):
                found |= self._of_kernel(inner)
            elif isinstance(inner, Visit):
                found |= self._of_visit(inner.node)
        return found

    def _of_visit(self, node: Node) -> set[Access]:
        """It waits for the checks before it, and may itself stop the run."""
        touched = (value for value in (*node.inputs, *node.outputs) if value in self._buffers)
        found = {self._access(value, value in node.outputs, _FIRST_WORKER) for value in touched}
        return found | {Access(FAULTS, 0, 1, True, _FIRST_WORKER)}

    def _condition(self, block: Nested, owner: Hashable) -> set[Access]:
        if block.node.op is control.repeat:
            return set()
        return {self._access(block.node.inputs[0], False, owner)}

    def _of_kernel(self, kernel: Kernel) -> set[Access]:
        routine = self._routines[kernel]

        rows = routine.rows and routine.rows.total

        def owner(value: Value, uses: Sequence[Read]) -> Hashable:
            """`uses` say where it is touched. An output without any is written in step."""
            if not routine.is_shared:
                return _FIRST_WORKER
            buffer = self._buffers[value]
            place = buffer.offset, buffer.size, buffer.blocks, routine.rows
            if rows and all(rows in each.splits for each in uses):
                return place
            is_by_slabs = rows and len(uses) == 1 and uses[0].slab and kernel.takes_more
            return (place, uses[0].slab * value.type.dtype.itemsize) if is_by_slabs else _ANY_WORKER

        reads = [read for read in kernel.inputs if read.value in self._buffers]
        found = {self._access(read.value, False, owner(read.value, [read])) for read in reads}
        for value in kernel.kept:
            updates = kernel.updates_of(value)
            is_orderly = kernel.takes_more or not routine.is_shared
            found.add(
                self._access(value, True, owner(value, updates) if is_orderly else _ANY_WORKER)
            )
        # No variable may change until every worker has passed the checks before it.
        whoever = _ANY_WORKER if routine.is_shared else _FIRST_WORKER
        if any(isinstance(self._buffers[value].home, Variable) for value in kernel.kept):
            found.add(Access(FAULTS, 0, 1, False, whoever))
        if kernel.may_fault:
            found.add(Access(FAULTS, 0, 1, True, whoever))
        return found

    def _access(self, value: Value, writes: bool, owner: Hashable) -> Access:
        buffer = self._buffers[value]
        # Each transfer has a place of its own.
        space = buffer if isinstance(buffer.home, Stream) else buffer.home
        return Access(space, buffer.offset, buffer.offset + buffer.size, writes, owner)


def _rest_of_phase(steps: list[Step], number: int) -> list[Step]:
    """If the products of a `multi_conv` start at this step, those that follow it."""

    def phase(step: Step) -> Mark | None:
        return (
            phase_of(step.nests[0].nodes[0]) if isinstance(step, Kernel) and step.products else None
        )

    own = phase(steps[number])
    if not own or (number and phase(steps[number - 1]) is own):
        return []
    return [*itertools.takewhile(lambda step: phase(step) is own, steps[number + 1 :])]
