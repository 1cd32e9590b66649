"""Copies blocks of a contraction's operands to where its tiles can read them fastest."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ipuc.loops.code import Code
from ipuc.loops.index import Index, chunks, count
from ipuc.loops.instructions import Expr
from ipuc.loops.lanes import transposed
from ipuc.loops.memory import Memory

Matrix = Callable[[Index, Index], Expr]

_ROWS_AHEAD = 16


class Depth(NamedTuple):
    """How deep a block is. The last of several may be less deep than the most."""

    most: int
    last: int
    now: int | Expr

    def steps(self, code: Code) -> Iterator[Index]:
        for k in code.loop(0, self.now):
            yield Index.below(self.most, k)

    def runs(self, code: Code, length: int) -> Iterator[tuple[Index, int]]:
        """Runs of this length, and then what is left, one step at a time."""
        whole = self.now // length if isinstance(self.now, int) else self.now / length
        if self.most >= length:
            for number in code.loop(0, whole, surely_runs=self.last >= length):
                yield Index.below(self.most // length, number) * length, length
        if self.most % length or self.last % length:
            for k in code.loop(whole * length, self.now, surely_runs=False):
                yield Index.below(self.most, k), 1


class Panels(NamedTuple):
    """A block of the right operand, in panels as wide as a tile, each one row after another."""

    memory: Memory
    width: int
    lanes: int
    depth: Depth

    def place(self, panel: Index, k: Index, j: Index) -> Index:
        """`panel` is its first column. A spare row keeps the panels in different cache sets."""
        return panel * (self.depth.most + 1) + k * self.width + j

    def prefetch(self, panel: Index, k: Index) -> None:
        self.memory.prefetch(self.place(panel, k + _ROWS_AHEAD // 2, Index()))

    def pack_rows(self, source: Matrix, columns: int, prefetch: Matrix | None) -> None:
        code = self.memory.code
        for k in self.depth.steps(code):
            for panel, width in chunks(code, columns, self.width):
                if prefetch:
                    prefetch(k + _ROWS_AHEAD, panel)
                for j in range(0, width, self.lanes):
                    lanes = Index.lanes(min(self.lanes, width - j))
                    self._put(panel, k, Index(j), source(k, panel + j + lanes))

    def pack_columns(self, source: Matrix, columns: int) -> None:
        """For an operand that lies by columns: turn it over a square of vectors at a time."""
        code, lanes = self.memory.code, self.lanes
        for panel, width in chunks(code, columns, self.width):
            for j, span in chunks(code, width, lanes):
                for k, length in self.depth.runs(code, lanes):
                    if length == 1:
                        self._put(panel, k, j, source(k, panel + j + Index.lanes(span)))
                        continue
                    down = k + Index.lanes(lanes)
                    square = [source(down, panel + j + n % span) for n in range(lanes)]
                    for n, row in enumerate(transposed([each.spread(lanes) for each in square])):
                        self._put(panel, k + n, j, row)

    def _put(self, panel: Index, k: Index, j: Index, vector: Expr) -> None:
        """Store a whole vector: a ragged edge repeats its lanes."""
        filled = vector.shuffle(tuple(lane % vector.lanes for lane in range(self.lanes)))
        self.memory[self.place(panel, k, j + Index.lanes(self.lanes))] = filled


def pack_strip(
    strip: Memory, source: Matrix, prefetch: Matrix, height: int, depth: Depth, by_rows: bool
) -> Matrix:
    """Copy a tile's rows of the left operand to where they are wide and close together."""
    code = strip.code
    if not by_rows:
        for k in depth.steps(code):
            prefetch(Index(2 * height), k)  # The CPU cannot foresee steps that are this long.
            strip[k * height + Index.lanes(height)] = source(Index.lanes(height), k)
        return lambda i, k: strip[k * height + i]
    for i in count(code, height):
        for start, length in depth.runs(code, code.target.lanes(strip.dtype)):
            k = start + Index.lanes(length)
            strip[i * depth.most + k] = source(i, k)
    return lambda i, k: strip[i * depth.most + k]
