"""Chooses which of a nest's elements go into the lanes of a vector, and how many at once."""

import itertools
import math
from collections.abc import Mapping

from ipuc.dtypes import DType
from ipuc.ir.graph import Node, Value
from ipuc.loops.index import Index
from ipuc.loops.target import Target
from ipuc.ops.lowering import Check, Element, Procedure, Reduction, Scatter, is_pointwise
from ipuc.schedule.probe import probe, reduced_shape
from ipuc.schedule.steps import Nest

MOST_UNROLLED = 4
LINE_ELEMENTS = 16
SHORT = 16
"""Instructions. The code of a longer nest is not repeated to save a loop."""
MOST_TAPS = 9
"""A reduction that is this short, as a window's is, needs no loop."""
_MOST_ABREAST = 8
_FEWEST_GROUPS = 7
"""Of windows that go abreast. Each is at most one task."""
_FEW_ELEMENTS = 1 << 12
_SET_PERIOD = 512
"""Elements. Rows of such a length start in only one or two sets of the first-level cache."""
_NARROW = 8
"""A vector takes in several rows that are shorter, such as points, or the scores of few classes."""


class Vectors:
    def __init__(self, target: Target, inlined: Mapping[Value, Node], nest: Nest) -> None:
        self._nest = nest
        self.probe = found = probe(target, inlined, nest.nodes)
        self.extents = found.merged(found.position)
        values = *(value for value, _ in found.accesses), *nest.outputs
        streamed = [value.type.dtype for value in values if value.type.size > 1]
        self.lanes = min(map(target.lanes, [DType.f32, *streamed]))
        self.along_reduced = not self._rows_fill_lanes() and found.reduces_along_lanes()
        self.turned = self._turned_axis()
        """If it transposes: the axis along which an operand lies, counted back from the end."""
        self.joins_rows = self._has_narrow_rows()
        self.width = self._width()
        self.abreast = self._windows_abreast()
        """How many of a reduction's rows go together."""

    @property
    def row_multiple(self) -> int:
        """How many elements a task should have a multiple of, to fill the lanes."""
        return 1 if self.along_reduced else self.width

    @property
    def most_rows(self) -> int:
        """The most that the nest can be cut into, and still go through whole cache lines."""
        return math.prod(self.extents[: (self.turned or -2) + 1])

    def rows_together(self, rows: int) -> int:
        """Of the nest cut into `rows`, how many a task should have a multiple of."""
        if rows != self.most_rows:
            return 1
        if self.joins_rows:
            return self.width // self.extents[-1]
        return LINE_ELEMENTS if self.turned else self.abreast

    def turned_in_squares(self, rows: int, first: Index) -> frozenset[Value]:
        """The operands to load a square of vectors at a time, and to turn over in registers."""
        found = self.probe
        outer, (height, *inner) = self.extents[: self.turned], self.extents[self.turned :]
        is_aligned = height % self.width == 0 and divmod(first, self.width)[1] == Index()
        may_cross = outer and rows == self.most_rows and not is_aligned
        if may_cross or found.instructions > SHORT or math.prod(self.extents) < _FEW_ELEMENTS:
            return frozenset()
        down = self._strides(math.prod(inner))
        others = {value for (value, _), step in zip(found.accesses, down, strict=True) if step != 1}
        return frozenset(value for value, _ in found.accesses) - others

    def _is_narrow(self, rows: int, length: int) -> bool:
        return 1 < length < min(self.lanes, _NARROW) and rows >= self.lanes

    def _rows_fill_lanes(self) -> bool:
        """Whether a reduction's rows start next to each other, or are narrow and lie end to end."""
        rows, length = math.prod(self.extents[-1:]), math.prod(reduced_shape(self._nest.root))
        steps = {0, 1, length} if self._is_narrow(rows, length) else {0, 1}
        return rows >= self.lanes and steps.issuperset(self._strides(1))

    def _has_narrow_rows(self) -> bool:
        """And each operand has them close together, or one element for each, or one row for all."""
        if not isinstance(self._nest.root, Element | Reduction) or self._nest.scatters:
            return False
        if len(self.extents) < 2 or self.along_reduced:
            return False
        *_, rows, length = self.extents
        plain = {(length, 1), (1, 0), (0, 1), (0, 0)}
        plain |= {(-length, 1), (length, -1), (2 * length, 1)}  # A shuffle puts these in order.
        return self._is_narrow(rows, length) and plain.issuperset(self._steps_down_and_across())

    def _turned_axis(self) -> int:
        """Where a load takes a cache line for each lane, which the next step needs again; or 0.

        Within a border, the step to the next row is not constant.
        """
        if len(self.extents) < 2 or not is_pointwise(self._nest.root):
            return 0
        are_far = [(across or 0) >= LINE_ELEMENTS for across in self._strides(1)]
        outer = [n for n in range(-len(self.extents), -2) if self.extents[n] >= LINE_ELEMENTS]
        for axis, wanted in ((-2, 1), *((axis, 1) for axis in outer), (-2, None)):
            steps = self._strides(math.prod(self.extents[axis + 1 :]))
            if wanted in itertools.compress(steps, are_far):
                return axis
        return 0

    def _windows_abreast(self) -> int:
        if not isinstance(self._nest.root, Reduction) or len(self.extents) < 2:
            return 1
        if self.along_reduced or self.joins_rows:
            return 1
        if (0, 1) not in self._steps_down_and_across() or self.probe.instructions > 4 * SHORT:
            return 1
        most = min(math.prod(self.extents[:-1]) // _FEWEST_GROUPS, _MOST_ABREAST)
        return next((n for n in range(most, 0, -1) if self.extents[-2] % n == 0), 1)

    def _steps_down_and_across(self) -> list[tuple[int | None, int | None]]:
        """How far each access moves along the last two axes."""
        return list(zip(self._strides(self.extents[-1]), self._strides(1), strict=True))

    def _strides(self, step: int) -> list[int | None]:
        """How far each access moves along the axis on which the nest takes this step."""
        shape, position = self.probe.shape, self.probe.position
        axis = min(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) == step)
        return self.probe.strides(position[axis])

    def _width(self) -> int:
        root = self._nest.root
        colliding = root.colliding if isinstance(root, Scatter) else range(0)
        if colliding and math.prod(self._nest.shape[colliding.stop :]) == 1:
            return 1  # Two lanes might have one destination.
        if isinstance(root, Procedure) and not root.across_lanes:
            return 1
        if isinstance(root, Check) or self.turned:
            return self.lanes
        if self.joins_rows:
            return self.lanes * self.extents[-1]
        if is_pointwise(root) and self.extents and self._goes_lane_by_lane():
            return self.lanes  # More vectors would only be more code.
        if self._adds_up_picked_rows():
            return 2 * MOST_UNROLLED * self.lanes
        width = self.lanes * unrolling(self.probe.instructions)
        return 2 * width if self._rows_share_cache_sets() else width

    def _adds_up_picked_rows(self) -> bool:
        """Each vector of a row would go through the indices again, which is most of the work."""
        is_down_columns = isinstance(self._nest.root, Reduction) and not self.along_reduced
        is_short = self.probe.instructions <= 2 * SHORT
        return is_down_columns and is_short and bool(self.probe.lookups())

    def _goes_lane_by_lane(self) -> bool:
        return any((step or 0) >= LINE_ELEMENTS for step in self._strides(1))

    def _rows_share_cache_sets(self) -> bool:
        """Whether a long reduction down columns evicts what the CPU has prefetched of each row."""
        found, root = self.probe, self._nest.root
        if not isinstance(root, Reduction) or self.along_reduced:
            return False
        is_long = math.prod(reduced_shape(root)) > MOST_TAPS
        return (
            is_long
            and math.prod(self.extents[-1:]) % _SET_PERIOD == 0
            and found.instructions <= SHORT // 2
        )


def unrolling(instructions: int) -> int:
    """How many vectors to work on at once: enough to hide latency, and few enough not to spill."""
    return MOST_UNROLLED if instructions <= 8 else 2


def widest_step(target: Target) -> int:
    """Of a loop along one row, in elements. A vector that straddles two blocks of it is slow."""
    return MOST_UNROLLED * target.lanes(DType.f32)
