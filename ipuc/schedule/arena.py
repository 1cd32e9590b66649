"""Lays buffers out in one arena. Those that are never live in the same step may overlap."""

import bisect
from collections.abc import Iterable

from ipuc.bundle.abi import aligned
from ipuc.schedule.buffers import Buffer


def lay_out(buffers: Iterable[Buffer]) -> int:
    """Set the offset of each buffer that has no other home, and return the arena's size."""
    spans = [(b.start.step, b.end.step, b) for b in dict.fromkeys(buffers) if b.home is None]
    placed: list[tuple[int, int, int]] = []
    """The start, the end and the last step of each buffer that is live, by address."""
    total = 0
    for first, last, buffer in sorted(spans, key=lambda span: (span[0], -span[2].size)):
        placed = [each for each in placed if each[2] >= first]
        size, free_from, gaps = aligned(buffer.size), 0, []
        for start, end, _ in placed:
            if start - free_from >= size:
                gaps.append((start - free_from, free_from))
            free_from = max(free_from, end)
        buffer.offset = min(gaps)[1] if gaps else free_from
        bisect.insort(placed, (buffer.offset, buffer.offset + size, last))
        total = max(total, buffer.offset + size)
    return total
