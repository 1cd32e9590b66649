"""Reserves the cache lines of a kernel's stores beforehand, while arithmetic hides the wait.

A line that another core has read must be taken from it before a store. Stores wait for that in
order, which is slow where the cores are far apart. A plain prefetch leaves the line shared.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ipuc.loops.index import Index, count
from ipuc.schedule.frame import Frame
from ipuc.schedule.registers import ceil_div
from ipuc.schedule.steps import Nest
from ipuc.schedule.vectors import LINE_ELEMENTS

_AHEAD = 8 * LINE_ELEMENTS
_MOST_AT_ONCE = 32
"""Lines of one output. A tile would have to wait for more."""


def is_worth_reserving(frame: Frame, nest: Nest) -> bool:
    return nest.takes_more and frame.stored_bytes(nest) >= frame.code.target.cache_bytes // 4


def reserve_ahead(frame: Frame, nest: Nest, offset: Index) -> None:
    """A few lines on from these lanes, for a pointwise nest's own loop."""
    if is_worth_reserving(frame, nest) and (lanes := offset.by_lane()):
        for line in range(offset.width // LINE_ELEMENTS):
            frame.reserve_outputs(nest, lanes[0] + line * LINE_ELEMENTS, _AHEAD)


class Share(NamedTuple):
    """Which rows of a kernel a task has."""

    total: int
    first: Index
    taken: int


class LaterStores:
    """A task's stores in the pointwise nests after a product. Each of its tiles takes a part."""

    def __init__(self, frame: Frame, nests: Sequence[Nest], rows: Share) -> None:
        self._frame, self._rows, code = frame, rows, frame.code
        wanted = [nest for nest in nests if is_worth_reserving(frame, nest)]
        self._done = {nest: code.cell(code.word(0)) for nest in wanted}

    def reserve_part(self, parts: int) -> None:
        for nest, done in self._done.items():
            length = math.prod(nest.shape) // self._rows.total
            start, size = self._rows.first * length, self._rows.taken * length
            lines = min(ceil_div(size, parts * LINE_ELEMENTS), _MOST_AT_ONCE)
            for _ in count(self._frame.code, lines):
                self._frame.reserve_outputs(nest, start + Index.below(size, done.value))
                done.value = (done.value + LINE_ELEMENTS).at_most(size - 1)
