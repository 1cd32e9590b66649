"""Loads of a transposed operand: a square of vectors at once, turned over in registers."""

from ipuc.ir.graph import Value
from ipuc.loops.index import Index
from ipuc.loops.instructions import Expr
from ipuc.loops.lanes import transposed
from ipuc.schedule.elements import Load


class Squares:
    """For as many neighbouring rows as a vector has lanes."""

    def __init__(self, turned: frozenset[Value]) -> None:
        self._turned = turned
        """The operands whose elements in those rows are neighbours in memory."""
        self._squares: dict[tuple[Value, Index, int], list[Expr]] = {}
        self._row = 0

    def at(self, row: Index) -> Squares:
        self._row = row.constant
        return self

    def load(self, plain: Load, hint: Load, value: Value, offset: Index) -> Expr:
        first, step = offset.by_lane() or (offset, 0)
        if value not in self._turned or step in (0, 1):
            return plain(value, offset)
        top, lanes = first - self._row, Index.lanes(offset.width)
        if (value, top, step) not in self._squares:
            columns = [plain(value, top + lane * step + lanes) for lane in range(offset.width)]
            for lane in range(offset.width, 2 * offset.width):  # No CPU foresees such steps.
                hint(value, top + (lane + offset.width) * step)
            self._squares[value, top, step] = transposed(columns)
        return self._squares[value, top, step][self._row]
