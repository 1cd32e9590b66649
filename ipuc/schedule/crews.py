"""A *crew* is some neighbouring workers that share kernels, with a barrier of their own.

All workers divide into crews for the replicas, and those divide again for the IPUs. With fewer
workers than jobs, each is a crew by itself and takes several in turn. So any number will do.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ipuc.bundle import abi
from ipuc.loops.instructions import Expr
from ipuc.schedule import team

_SCALE = 1 << 12


class Crew(NamedTuple):
    worker: Expr
    rank: Expr
    """The worker's place in it."""
    size: Expr
    depth: int
    """How many times the workers have divided."""

    def part(self, total: int | Expr) -> tuple[Expr, Expr]:
        """This worker's range of so many things."""
        return self.edge(total, 0), self.edge(total, 1)

    def edge(self, total: int | Expr, side: int) -> Expr:
        """The start (side 0) or the stop (side 1) of that range."""
        return (self.rank + side) * total / self.size

    def wait(self, control: team.Control) -> None:
        control.call_or_stop(team.BARRIER, *self._words(control), self.worker, self.rank, self.size)

    def abandon(self, control: team.Control) -> None:
        """Release the others, who would wait for this worker."""
        control.code.return_(control.call(team.HALT, self._words(control)[1]))

    def _words(self, control: team.Control) -> tuple[int | Expr, int | Expr]:
        """The positions of its count of arrivals, and of its signal to stop."""
        if not self.depth:
            return abi.ARRIVALS, abi.STOP
        line = (self.worker - self.rank) * abi.CREW_WORDS + (self.depth - 1) * abi.CREW_WORDS // 2
        first = control[abi.CREWS] + line
        return first, first + 1

    def for_replicas(self, count: Expr) -> Crew:
        """The crew that this worker joins, of those for so many equal jobs."""
        job = ((self.rank + 1) * count - 1) / self.size
        first, stop = job * self.size / count, (job + 1) * self.size / count
        return self._within(self.size >= count, first, stop, self.rank)

    def replicas(self, count: Expr) -> tuple[Expr, Expr]:
        """The range of those jobs that this worker has a part in."""
        start, stop = self.part(count)
        job = ((self.rank + 1) * count - 1) / self.size
        are_plenty = self.size >= count
        return are_plenty.select(job, start), are_plenty.select(job + 1, stop)

    def for_sections(self, times: Sequence[float]) -> Iterator[Crew]:
        """A crew for each job, sized by its time. The worker is in those that have its rank."""
        edges = [round(t / sum(times) * _SCALE) for t in (0, *itertools.accumulate(times))]
        spare = self.size - len(times)
        for number, (start, stop) in enumerate(itertools.pairwise(edges)):
            first, after = spare * start / _SCALE + number, spare * stop / _SCALE + (number + 1)
            lone = self.size * min((start + stop) // 2, _SCALE - 1) / _SCALE
            yield self._within(spare >= 0, first, after, lone)

    def _within(self, are_plenty: Expr, first: Expr, stop: Expr, lone: Expr) -> Crew:
        rank = self.rank - are_plenty.select(first, lone)
        return Crew(self.worker, rank, are_plenty.select(stop - first, 1), self.depth + 1)
