"""Copies blocks of a contraction's operands to where its tiles can read them fastest."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ipuc.dtypes import Shape
from ipuc.loops.code import Code
from ipuc.loops.index import Index, chunks, count
from ipuc.loops.instructions import Expr
from ipuc.loops.lanes import transposed
from ipuc.loops.memory import Memory
from ipuc.schedule.registers import divisors
from ipuc.schedule.tiling import Problem, panel_rows

Matrix = Callable[[Index, Index], Expr]

_ROWS_AHEAD = 16
_MOST_UNROLLED = 3


class Depth(NamedTuple):
    """How deep a block is: the trips of its loop, around any inner ones.

    The last of several blocks may take fewer trips than the most.
    """

    trips: int
    last: int
    now: int | Expr
    inner: Shape

    @property
    def most(self) -> int:
        return self.trips * math.prod(self.inner)

    def run_near(self, wanted: int) -> int:
        """A length for `runs`: one that leaves no rest and is off by at most half, or else this."""
        extents = self.inner[-1:] or (self.trips, self.last)
        if max(extents) <= _MOST_UNROLLED:
            return 1
        near = (n for n in divisors(math.gcd(*extents)) if 2 * abs(n - wanted) <= wanted)
        return min(near, key=lambda n: abs(n - wanted), default=wanted)

    def steps(self, code: Code) -> Iterator[Index]:
        return (k for k, _ in self.runs(code, 1))

    def runs(self, code: Code, length: int) -> Iterator[tuple[Index, int]]:
        """Runs of this length along the innermost loop, and then what is left."""
        if self.inner:
            extent, *others = self.inner
            for trip in code.loop(0, self.now):
                for k, taken in Depth(extent, extent, extent, tuple(others)).runs(code, length):
                    yield Index.below(self.trips, trip) * math.prod(self.inner) + k, taken
            return
        whole = self.now // length if isinstance(self.now, int) else self.now / length
        if isinstance(whole, int):
            is_short = self.trips <= _MOST_UNROLLED
            yield from ((n * length, length) for n in count(code, whole, unrolled=is_short))
        elif self.trips >= length:
            for number in code.loop(0, whole, surely_runs=self.last >= length):
                yield Index.below(self.trips // length, number) * length, length
        if self.trips == self.last and (rest := self.trips % length):
            yield Index(self.trips - rest), rest
        elif self.trips % length or self.last % length:
            for step in code.loop(whole * length, self.now, surely_runs=False):
                yield Index.below(self.trips, step), 1


class Panels(NamedTuple):
    """A block of the right operand, in panels as wide as a tile, each one row after another."""

    memory: Memory
    start: Index
    width: int
    lanes: int
    depth: Depth

    def place(self, panel: Index, k: Index, j: Index) -> Index:
        """`panel` is its first column."""
        return self.start + panel * panel_rows(self.depth.most) + k * self.width + j

    def pack_rows(self, source: Matrix, columns: int, prefetch: Matrix | None) -> None:
        code = self.memory.code
        for k in self.depth.steps(code):
            for panel, width in chunks(code, columns, self.width):
                if prefetch:
                    prefetch(k + _ROWS_AHEAD, panel)
                for j in range(0, width, self.lanes):
                    lanes = Index.lanes(min(self.lanes, width - j))
                    self._put(panel, k, Index(j), source(k, panel + j + lanes))

    def pack_columns(self, source: Matrix, columns: int, prefetch: Matrix | None) -> None:
        """For an operand that lies by columns: turn it over a square of vectors at a time."""
        code, lanes = self.memory.code, self.lanes
        for panel, width in chunks(code, columns, self.width):
            for j, span in chunks(code, width, lanes):
                for k, length in self.depth.runs(code, lanes):
                    if length == 1:
                        self._put(panel, k, j, source(k, panel + j + Index.lanes(span)))
                        continue
                    if prefetch:
                        for n in range(lanes):
                            prefetch(k, panel + j + n + _ROWS_AHEAD)
                    down = k + Index.lanes(length)
                    square = [source(down, panel + j + n % span) for n in range(lanes)]
                    rows = transposed([each.repeated(lanes) for each in square])
                    for n, row in enumerate(rows[:length]):
                        self._put(panel, k + n, j, row)

    def _put(self, panel: Index, k: Index, j: Index, vector: Expr) -> None:
        """Store a whole vector: a ragged edge repeats its lanes."""
        self.memory[self.place(panel, k, j + Index.lanes(self.lanes))] = vector.repeated(self.lanes)


def pack_band(
    band: Memory, source: Matrix, prefetch: Matrix, rows: int, lanes: int, depth: Depth
) -> None:
    """Copy the rows of several tiles, of a left operand that lies by columns, in whole vectors."""
    for k in depth.steps(band.code):
        for top in range(0, rows, lanes):
            prefetch(Index(top), k + _ROWS_AHEAD)  # The CPU cannot foresee steps this long.
            i = Index.lanes(min(lanes, rows - top)) + top
            band[k * rows + i] = source(i, k)


def pack_strip(
    strip: Memory, source: Matrix, prefetch: Matrix, height: int, depth: Depth, problem: Problem
) -> Matrix:
    """Copy a tile's rows of the left operand to where they are wide and close together."""
    code = strip.code
    if not problem.left_by_rows:
        lanes = [*map(Index, range(height))] if problem.rows_jump else [Index.lanes(height)]
        for k in depth.steps(code):
            prefetch(Index(2 * height), k)  # The CPU cannot foresee steps that are this long.
            for i in lanes:
                strip[k * height + i] = source(i, k)
        return lambda i, k: strip[k * height + i]
    for i in count(code, height):
        for start, length in depth.runs(code, code.target.lanes(strip.dtype)):
            k = start + Index.lanes(length)
            strip[i * depth.most + k] = source(i, k)
    return lambda i, k: strip[i * depth.most + k]
