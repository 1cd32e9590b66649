"""Finds the steps that different IPUs can take at the same time.

Nothing in the IR promises that. It follows from the memory that the steps touch, so a pipeline that
a program spells out by hand overlaps as well as one that the compiler made.
"""

from collections.abc import Mapping

from ipuc.ir.graph import Value
from ipuc.ops.arithmetic import nop
from ipuc.schedule.barriers import Access, Barriers
from ipuc.schedule.buffers import Buffer
from ipuc.schedule.fusion import SHARED_FROM
from ipuc.schedule.steps import (
    Claim,
    Collect,
    Concurrent,
    Kernel,
    Nested,
    Post,
    Step,
    Visit,
    cycles_of,
    holds,
    walk,
)

_LARGEST_SHARE = 0.7
"""If one IPU has more of the work than this, all workers do better to take the IPUs in turn."""


def in_sections(
    steps: list[Step], barriers: Barriers, buffers: Mapping[Value, Buffer]
) -> list[Step]:
    done: list[Step] = []
    phase = _Phase()
    for step in steps:
        if isinstance(step, Claim) and not phase.touches(step.node.attributes["stream"]):
            done.append(step)  # Before the phase, while the workers are still together.
            continue
        ipu = _sole_ipu(step, buffers)
        footprint = set() if ipu is None else barriers.footprint(step)
        if ipu is None or phase.clashes(ipu, footprint):
            done += phase.steps()
            phase = _Phase()
        if ipu is not None:
            phase.add(step, ipu, footprint)
        elif isinstance(step, Nested):
            done.append(Nested(step.node, [in_sections(b, barriers, buffers) for b in step.bodies]))
        else:
            done.append(step)
    return done + phase.steps()


def _sole_ipu(step: Step, buffers: Mapping[Value, Buffer]) -> int | None:
    """The IPU of a step that needs neither another one nor the host."""
    kernels = [each for each in walk([step]) if isinstance(each, Kernel)]
    ipus = {kernel.ipu for kernel in kernels} - {None}
    if len(ipus) != 1 or holds(step, Claim | Visit | Post | Collect):
        return None
    (ipu,) = ipus
    copies = (kernel for kernel in kernels if kernel.nests[0].nodes[0].op is nop)
    sources = (buffers.get(read.value) for kernel in copies for read in kernel.nests[0].reads)
    return None if any(each and not each.home and each.ipu != ipu for each in sources) else ipu


class _Phase:
    def __init__(self) -> None:
        self._in_order: list[Step] = []
        self._sections: dict[int, list[Step]] = {}
        self._footprints: dict[int, set[Access]] = {}

    def add(self, step: Step, ipu: int, footprint: set[Access]) -> None:
        self._in_order.append(step)
        self._sections.setdefault(ipu, []).append(step)
        self._footprints.setdefault(ipu, set()).update(footprint)

    def touches(self, stream: object) -> bool:
        spaces = (access.space for each in self._footprints.values() for access in each)
        return any(isinstance(space, Buffer) and space.home is stream for space in spaces)

    def clashes(self, ipu: int, footprint: set[Access]) -> bool:
        others = (old for other, each in self._footprints.items() if other != ipu for old in each)
        return any(new.clashes(old) for old in others for new in footprint)

    def steps(self) -> list[Step]:
        times = [*map(cycles_of, self._sections.values())]
        if sum(times) < 2 * SHARED_FROM or max(times) > _LARGEST_SHARE * sum(times):
            return self._in_order
        return [Concurrent([self._sections[ipu] for ipu in sorted(self._sections)])]
