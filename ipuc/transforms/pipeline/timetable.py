"""When each stage works on each micro-batch.

Time goes in *slots*. Stage `s` has micro-batch `m` in slot `slots[s] + m * period`, and `period`
slots make a *cycle*. That is all that the schedules differ in.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from ipuc.errors import Remark, Span
from ipuc.ops.control import Schedule
from ipuc.transforms.pipeline.stages import Stages, resources


class Timetable(NamedTuple):
    slots: list[int]
    period: int
    remarks: list[Remark]

    def delay(self, stage: int) -> int:
        """The cycle in which a stage starts."""
        return self.slots[stage] // self.period

    @property
    def latency(self) -> int:
        return self.delay(-1)


def timetable(found: Stages, schedule: Schedule, span: Span | None) -> Timetable:
    places = [stage.place for stage in found.stages]
    if schedule == "sharded":
        return Timetable([0] * len(places), 1, [])
    # One forward and one backward pass take turns on each IPU, so half as many are under way.
    alternates = schedule == "1f1b" and any(place.backward for place in places)
    steps = [
        a.ipu != b.ipu or (alternates and a.backward != b.backward)
        for a, b in itertools.pairwise(places)
    ]
    remarks = []
    for first, last, reason in _ties(found):
        if any(steps[first:last]):
            steps[first:last] = [False] * (last - first)
            ipus = sorted({place.ipu for place in places[first : last + 1]})
            where = f"IPU{'s' * (len(ipus) > 1)} {', '.join(map(str, ipus))}"
            remarks.append(Remark(f"stages on {where} cannot overlap: {reason}", span))
    return Timetable([0, *itertools.accumulate(map(int, steps))], 1 + alternates, remarks)


def _ties(found: Stages) -> Iterator[tuple[int, int, str]]:
    """Each range of stages that must be done with one micro-batch before it starts the next."""
    first_users: dict[str, int] = {}
    for number, stage in enumerate(found.stages):
        for value in stage.needs:
            if (home := found.homes.get(value, 0)) > number:
                name = f"`{value.name}`" if value.name else "a value"
                yield number, home, f"one needs {name}, which a later one set in the trip before"
        for name in (each for node in stage.nodes for each in resources(node)):
            yield first_users.setdefault(name, number), number, f"several use {name}, in order"
