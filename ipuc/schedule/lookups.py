"""Prefetches the rows that indices will pick from large tables, which no CPU can foresee."""

import math
from collections.abc import Callable
from functools import partial

from ipuc.bundle.abi import ALIGNMENT
from ipuc.ir.graph import Value
from ipuc.loops.index import Index
from ipuc.loops.instructions import Expr
from ipuc.schedule.elements import Elements
from ipuc.schedule.frame import Frame
from ipuc.schedule.probe import Probe
from ipuc.schedule.registers import ceil_div

_BYTES_AHEAD = 2048
"""About as much as a core can wait for at once."""


class Lookups:
    def __init__(self, frame: Frame, found: Probe) -> None:
        self._frame, self._size = frame, math.prod(found.shape)
        self._terms = math.prod(index.high + 1 for index in found.reduced)
        large = 4 * frame.code.target.cache_bytes
        self._lengths = {t: n for t, n in found.lookups().items() if t.type.nbytes > large}

    def prefetch(self, offset: Index, read: Callable[[Elements, Index], object]) -> None:
        """Start on what these lanes will need some rows later. `read` asks for an offset's."""
        code = self._frame.code
        for table, length in self._lengths.items():
            row_bytes = max(length * self._terms * table.type.dtype.itemsize, ALIGNMENT)
            rows, (row, within) = self._size // length, divmod(offset, length)
            later = (row + ceil_div(_BYTES_AHEAD, row_bytes)).value(code).at_most(rows - 1)
            elements = Elements(code, self._frame.inlined, partial(self._load, table))
            read(elements, Index.below(rows, later) * length + within)

    def _load(self, table: Value, value: Value, offset: Index) -> Expr:
        if value is not table:
            return self._frame.guess(value, offset)
        memory, place = self._frame.locate(table, offset)
        line = ALIGNMENT // table.type.dtype.itemsize
        lanes = {*range(0, offset.width, line)}
        if table.type.shape[-1] % line:  # Then rows start anywhere in a line.
            lanes.add(offset.width - 1)
        for lane in sorted(lanes):
            memory.prefetch(place.lane(lane))
        return self._frame.code.constant(0, table.type.dtype.wide)
