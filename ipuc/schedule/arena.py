"""Lays buffers out in one arena. Those that are never live in the same step may overlap."""

import bisect
import heapq
from collections.abc import Iterable

from ipuc.bundle.abi import aligned
from ipuc.schedule.buffers import Buffer


def lay_out(buffers: Iterable[Buffer]) -> int:
    """Set the offset of each buffer that has no other home, and return the arena's size."""
    homeless = [buffer for buffer in dict.fromkeys(buffers) if buffer.home is None and buffer.size]
    arena = _Arena()
    live: list[tuple[int, int, int]] = []
    """A heap of each live buffer's last step, offset and size."""
    for buffer in sorted(homeless, key=lambda each: (each.start.step, -each.size)):
        while live and live[0][0] < buffer.start.step:
            arena.free(*heapq.heappop(live)[1:])
        size = aligned(buffer.size)
        buffer.offset = arena.allocate(size)
        heapq.heappush(live, (buffer.end.step, buffer.offset, size))
    return arena.size


class _Arena:
    def __init__(self) -> None:
        self.size = 0
        self._top = 0
        """Everything from here on is free."""
        self._gaps: list[tuple[int, int]] = []
        """The start and the end of each free range below the top, in order."""

    def allocate(self, size: int) -> int:
        """Take the start of the tightest gap that will do, or else the top."""
        fits = [(b - a, number) for number, (a, b) in enumerate(self._gaps) if b - a >= size]
        if not fits:
            self._top += size
            self.size = max(self.size, self._top)
            return self._top - size
        _, number = min(fits)
        start, end = self._gaps[number]
        self._gaps[number : number + 1] = [(start + size, end)] if start + size < end else []
        return start

    def free(self, start: int, size: int) -> None:
        gaps, end = self._gaps, start + size
        number = bisect.bisect(gaps, (start, end))
        if number < len(gaps) and gaps[number][0] == end:
            _, end = gaps.pop(number)
        if number and gaps[number - 1][1] == start:
            number -= 1
            start, _ = gaps.pop(number)
        if end == self._top:
            self._top = start
        else:
            gaps.insert(number, (start, end))
