"""Lays buffers out in an arena for each IPU. Those that are never live together may overlap."""

import bisect
import heapq
from collections.abc import Iterable

from ipuc.bundle.abi import ALIGNMENT, PAGE, aligned, arenas_span
from ipuc.schedule.buffers import Buffer

_SMALL = 4 << 20


def lay_out(entries: Iterable[Iterable[Buffer]], rest: int = 0) -> list[int]:
    """Set the offset of each buffer that has no other home, and return the arenas' sizes.

    Entries take turns with the same arenas, which lie one after the other. A small buffer's memory
    stays unused for `rest` steps more, so that those need not wait for its readers.
    """
    each = [[b for b in dict.fromkeys(own) if b.home is None and b.size] for own in entries]
    sizes: list[int] = []
    for ipu in range(max((buffer.ipu for own in each for buffer in own), default=0) + 1):
        start, here = arenas_span(sizes), [[b for b in own if b.ipu == ipu] for own in each]
        sizes.append(max((_fill(own, start, rest) for own in here), default=0))
    return sizes


def _fill(homeless: list[Buffer], start: int, rest: int) -> int:
    arena = _Arena()
    live: list[tuple[int, int, int]] = []
    """A heap of each live buffer's last step, offset and size."""
    for buffer in sorted(homeless, key=lambda each: (each.start.step, -each.size)):
        while live and live[0][0] < buffer.start.step:
            arena.free(*heapq.heappop(live)[1:])
        alignment = _alignment(buffer)
        size = aligned(buffer.size + _stagger(buffer), alignment)
        buffer.offset = start + (offset := arena.allocate(size, alignment))
        heapq.heappush(live, (buffer.end.step + rest * (size <= _SMALL), offset, size))
    return aligned(arena.size)


def _stagger(buffer: Buffer) -> int:
    """Spare bytes after a buffer, so that a kernel finds equal ones in different cache sets."""
    is_round = buffer.size >= 16 * PAGE and buffer.size % PAGE == 0 and not buffer.blocks
    return 4 * ALIGNMENT if is_round else 0


def _alignment(buffer: Buffer) -> int:
    """Prefetchers stop at the edge of a page. Scalars share lines, and so cross cores as one."""
    if buffer.blocks:
        return PAGE
    return ALIGNMENT if buffer.size > 8 else 8


class _Arena:
    def __init__(self) -> None:
        self.size = 0
        self._top = 0
        """Everything from here on is free."""
        self._gaps: list[tuple[int, int]] = []
        """The start and the end of each free range below the top, in order."""

    def allocate(self, size: int, alignment: int) -> int:
        """Take the start of the tightest gap that will do, or else the top."""
        fits = [(b - a, a, b) for a, b in self._gaps if aligned(a, alignment) + size <= b]
        if fits:
            _, start, end = min(fits)
            self._gaps.remove((start, end))
        else:
            start, end = self._top, aligned(self._top, alignment) + size
            self._top, self.size = end, max(self.size, end)
        offset = aligned(start, alignment)
        for first, last in ((start, offset), (offset + size, end)):
            if first < last:
                self.free(first, last - first)
        return offset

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
