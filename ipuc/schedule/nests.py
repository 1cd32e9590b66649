"""The loops of elementwise nodes, reductions, scatters, checks and procedures."""

import itertools
import math
from collections.abc import Iterator, Sequence

from ipuc.bundle import abi
from ipuc.dtypes import DType, Shape
from ipuc.ir.graph import Node, Value
from ipuc.loops.code import WORD, Code
from ipuc.loops.index import Index, Indices, chunks, count, flatten, unflatten
from ipuc.loops.instructions import Block, Expr
from ipuc.loops.lanes import combine_leading, fold
from ipuc.loops.memory import Memory
from ipuc.ops.arithmetic import mul
from ipuc.ops.lowering import Check, Element, Procedure, Reduction, Scatter, is_pointwise
from ipuc.ops.reductions import sum_
from ipuc.schedule.elements import lowering_of
from ipuc.schedule.frame import Frame
from ipuc.schedule.probe import interleaved, probe, reduced_shape
from ipuc.schedule.squares import Squares
from ipuc.schedule.steps import Nest

MOST_UNROLLED = 4
LINE_ELEMENTS = 16
_SHORT = 16
"""Instructions. The code of a longer nest is not repeated to save a loop."""
_MOST_TAPS = 9
"""A reduction that is this short, as a window's is, needs no loop."""
_MOST_ABREAST = 8
_FEWEST_GROUPS = 7
"""Of windows that go abreast. Each is at most one task."""
_FEW_ELEMENTS = 1 << 12
_SET_PERIOD = 512
"""Elements. Rows of such a length start in only one or two sets of the first-level cache."""


def offsets(code: Code, extents: Shape, width: int) -> Iterator[Index]:
    """Loops over a shape in row-major order, with up to `width` lanes along its last axis.

    What is left of that axis gets a vector of just its width. So there are no spare lanes, which
    could read too far or leak into a result.
    """
    if len(extents) <= 1:
        for start, lanes in chunks(code, math.prod(extents), width):
            yield start + Index.lanes(lanes)
        return
    for index in count(code, extents[0]):
        for inner in offsets(code, extents[1:], width):
            yield index * math.prod(extents[1:]) + inner


class _Workshop:
    def __init__(self, frame: Frame, node: Node) -> None:
        self.code, self._frame, self._outputs = frame.code, frame, node.outputs

    def scratch(self, dtype: DType, count: int) -> Memory:
        return self._frame.scratch_memory(dtype, count)

    def store(self, position: Indices, element: Expr, output: int = 0) -> None:
        value = self._outputs[output]
        self._frame.store(value, flatten(position, value.type.shape), element)


class Loops:
    """Builds a nest's loops, for any run of its rows."""

    def __init__(self, frame: Frame, nest: Nest) -> None:
        self._frame, self._nest, self._code = frame, nest, frame.code
        self._probe = found = probe(frame.code.target, frame.inlined, nest.nodes)
        self.extents = found.merged(found.position)
        values = *(value for value, _ in found.accesses), *nest.outputs
        streamed = [value.type.dtype for value in values if value.type.size > 1]
        self._lanes = min(map(frame.code.target.lanes, [DType.f32, *streamed]))
        self._along_reduced = self._reduces_along_lanes()
        self.transposes = self._reads_down_columns()
        self.width = self._width()
        self.abreast = self._windows_abreast()
        """How many of a reduction's rows go together."""

    def _reduces_along_lanes(self) -> bool:
        """Whether the last reduced axis suits the loads at least as well as the last other."""

        def ease(position: Indices) -> tuple[float, int]:
            for index in [index for index in position if index.terms][-1:]:
                strides = self._probe.strides(index)
                return strides.count(0) + strides.count(1), strides.count(1)
            return -math.inf, 0

        reduced = ease(self._probe.reduced)
        return reduced[0] >= 0 and reduced >= ease(self._probe.position)

    def _reads_down_columns(self) -> bool:
        """Whether a load takes a cache line for each lane, which the next row needs again."""
        if len(self.extents) < 2 or not is_pointwise(self._nest.root):
            return False
        pairs = zip(self._strides(self.extents[-1]), self._strides(1), strict=True)
        return any(down == 1 and (across or 0) >= LINE_ELEMENTS for down, across in pairs)

    def _windows_abreast(self) -> int:
        if (
            not isinstance(self._nest.root, Reduction)
            or self._along_reduced
            or len(self.extents) < 2
        ):
            return 1
        steps = zip(self._strides(self.extents[-1]), self._strides(1), strict=True)
        if (0, 1) not in steps or self._probe.instructions > 4 * _SHORT:
            return 1
        most = min(math.prod(self.extents[:-1]) // _FEWEST_GROUPS, _MOST_ABREAST)
        return next((n for n in range(most, 0, -1) if self.extents[-2] % n == 0), 1)

    def _strides(self, step: int) -> list[int | None]:
        """How far each access moves along the axis on which the nest takes this step."""
        shape, position = self._probe.shape, self._probe.position
        axis = min(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) == step)
        return self._probe.strides(position[axis])

    def _width(self) -> int:
        root = self._nest.root
        colliding = root.colliding if isinstance(root, Scatter) else range(0)
        if colliding and math.prod(self._nest.shape[colliding.stop :]) == 1:
            return 1  # Two lanes might have one destination.
        if isinstance(root, Procedure) and not root.across_lanes:
            return 1
        if isinstance(root, Check) or self.transposes:
            return self._lanes
        width = self._lanes * unrolling(self._probe.instructions)
        return 2 * width if self._rows_share_cache_sets() else width

    def _rows_share_cache_sets(self) -> bool:
        """Whether a long reduction down columns evicts what the CPU has prefetched of each row."""
        found, root = self._probe, self._nest.root
        if not isinstance(root, Reduction) or self._along_reduced:
            return False
        is_long = math.prod(reduced_shape(root)) > _MOST_TAPS
        return (
            is_long
            and math.prod(self.extents[-1:]) % _SET_PERIOD == 0
            and found.instructions <= _SHORT // 2
        )

    @property
    def row_multiple(self) -> int:
        """How many elements a task should have a multiple of, to fill the lanes."""
        return 1 if self._along_reduced else self.width

    def rows_together(self, rows: int) -> int:
        """Of the nest cut into `rows`, how many a task should have a multiple of."""
        if rows != math.prod(self.extents[:-1]):
            return 1
        return LINE_ELEMENTS if self.transposes else self.abreast

    def emit(self, rows: int, first: Index, taken: int) -> None:
        """Loop over `taken` rows from `first`, of the nest cut into `rows`."""
        length, within = math.prod(self._nest.shape) // rows, self._code.block
        extents = self._extents(length, taken)
        if self.transposes and len(extents) > 1:
            self._transpose(first * length, extents, self._turned_in_squares(rows, first))
            return
        if self._goes_abreast(first * length, extents):
            self._reduce_abreast(first * length, extents)
            return
        if isinstance(root := self._nest.root, Element) and root.together:
            self._work_together(root.together, rows, first, taken)
            return
        for offset in offsets(self._code, extents, self.row_multiple):
            offset = first * length + offset
            match self._nest.root:
                case Reduction():
                    self._reduce([offset], within)
                case Check():
                    self._check(offset, within)
                case Procedure():
                    self._run(offset, within)
                case _:
                    self._frame.finish(self._nest, offset, within)

    def _work_together(self, axes: Shape, rows: int, first: Index, taken: int) -> None:
        """Each trip does all the positions along those of the axes that lie within a row."""
        within, shape = self._code.block, self._nest.shape
        cut = min(axis for axis in range(len(shape) + 1) if math.prod(shape[:axis]) == rows)
        looped = taken, *(1 if axis in axes else shape[axis] for axis in range(cut, len(shape)))
        unrolled = [shape[axis] if axis in axes else 1 for axis in range(cut, len(shape))]
        for trip in offsets(self._code, looped, LINE_ELEMENTS):
            row, *position = unflatten(trip, looped)
            start = flatten((first + row, *position), (rows, *shape[cut:]))
            for steps in itertools.product(*map(range, unrolled)):
                self._frame.finish(
                    self._nest, start + flatten([*map(Index, steps)], shape[cut:]), within
                )

    def _turned_in_squares(self, rows: int, first: Index) -> frozenset[Value]:
        """The operands to load a square of vectors at a time, and to turn over in registers."""
        found, (*outer, height, _) = self._probe, self.extents
        is_aligned = height % self.width == 0 and divmod(first, self.width)[1] == Index()
        may_cross = outer and rows == math.prod(self.extents[:-1]) and not is_aligned
        if may_cross or found.instructions > _SHORT or math.prod(self.extents) < _FEW_ELEMENTS:
            return frozenset()
        down = self._strides(self.extents[-1])
        others = {value for (value, _), step in zip(found.accesses, down, strict=True) if step != 1}
        return frozenset(value for value, _ in found.accesses) - others

    def _transpose(self, start: Index, extents: Shape, turned: frozenset[Value]) -> None:
        """Go down the columns, so that each cache line that is read is used up at once."""
        code, within, (*outer, height, width) = self._code, self._code.block, extents
        for matrix in offsets(code, tuple(outer), 1):
            for column in offsets(code, (width,), self.width):
                side = self.width if turned and column.width == self.width else 1
                for top, taken in chunks(code, height, side):
                    squares = Squares(turned if taken == side > 1 else frozenset())
                    for row in map(Index, range(side)) if taken == side else count(code, taken):
                        offset = start + (matrix * height + top + row) * width + column
                        self._frame.finish(self._nest, offset, within, squares=squares.at(row))

    def _extents(self, length: int, taken: int) -> Shape:
        """The last merged axes that make up a row, and before them one that holds the rows."""
        inner: Shape = ()
        for extent in reversed(self.extents):
            if math.prod(inner) * extent > length:
                break
            inner = (extent, *inner)
        rest = length // math.prod(inner)
        if rest > 1 and len(inner) + 1 < len(self.extents):
            return (taken, rest, *inner)  # One run of rows may cross into the next outer axis.
        return (taken * rest, *inner) if taken * rest > 1 else inner

    def _goes_abreast(self, start: Index, extents: Shape) -> bool:
        if self.abreast == 1 or len(extents) < 2 or extents[-2] % self.abreast:
            return False
        return divmod(start, self.abreast * extents[-1])[1] == Index()

    def _reduce_abreast(self, start: Index, extents: Shape) -> None:
        """Several neighbouring windows at once, which share their weights and many elements."""
        code, within, (*outer, count, width) = self._code, self._code.block, extents
        for group in offsets(code, (*outer, count // self.abreast), 1):
            for column in offsets(code, (width,), self._lanes):
                first = start + group * (self.abreast * width) + column
                self._reduce([first + n * width for n in range(self.abreast)], within)

    def _reduce(self, own: Sequence[Index], within: Block) -> None:
        """Finish the nest at these offsets, which have one width."""
        code, node, root = self._code, self._nest.nodes[0], self._nest.root
        assert isinstance(root, Reduction)
        shape, dtype, lanes = reduced_shape(root), node.outputs[0].type.dtype.wide, own[0].width
        extents = self._probe.merged(self._probe.reduced) if math.prod(shape) else (0,)
        width = max(min(self.width, extents[-1]), 1) if self._along_reduced else 1
        totals = [code.cell(code.constant(root.neutral, dtype, width * lanes)) for _ in own]
        positions = [unflatten(offset, self._nest.shape) for offset in own]
        maker = self._frame.inlined.get(node.inputs[0])
        combine = _multiply_add if node.op is sum_ and maker and maker.op is mul else root.combine
        for place in self._places(extents, width, is_abreast=len(own) > 1):
            reduction = lowering_of(node, self._frame.elements(within))
            assert isinstance(reduction, Reduction)
            for total, position in zip(totals, positions, strict=True):
                element = reduction.source[interleaved(root, position, unflatten(place, shape))]
                element = element.spread(place.width * lanes)
                total.value = combine_leading(total.value, element, combine)
        for total, offset in zip(totals, own, strict=True):
            value = fold(total.value, root.combine) if self._along_reduced else total.value
            self._frame.finish(self._nest, offset, within, value)

    def _places(self, extents: Shape, width: int, is_abreast: bool) -> Iterator[Index]:
        """The offsets along a reduction. A window needs no loop, or none along its rows."""
        taps = math.prod(extents)
        if width == 1 and taps <= _MOST_TAPS and self._probe.instructions <= _SHORT:
            yield from map(Index, range(taps))
        elif is_abreast and extents[-1] <= _MOST_TAPS:
            for row in offsets(self._code, extents[:-1], 1):
                yield from (row * extents[-1] + tap for tap in range(extents[-1]))
        else:
            yield from offsets(self._code, extents, width)

    def _run(self, offset: Index, within: Block) -> None:
        node = self._nest.nodes[0]
        procedure = lowering_of(node, self._frame.elements(within))
        assert isinstance(procedure, Procedure)
        procedure.run(_Workshop(self._frame, node), unflatten(offset, self._nest.shape))

    def _check(self, offset: Index, within: Block) -> None:
        frame, node, position = (
            self._frame,
            self._nest.nodes[0],
            unflatten(offset, self._nest.shape),
        )
        check = lowering_of(node, frame.elements(within))
        assert isinstance(check, Check)
        failed = ~check.valid[position].spread(offset.width)
        with self._code.when(failed.any()):
            values = check.value[position].spread(offset.width)
            first = values.shuffle((offset.width - 1,))
            for lane in reversed(range(offset.width - 1)):
                first = failed.shuffle((lane,)).select(values.shuffle((lane,)), first)
            Memory(frame.scratch + 8 * abi.FAULT_VALUE, check.value.type.dtype)[Index()] = first
            Memory(frame.scratch, WORD)[Index(abi.FAULT)] = frame.argument(node)
            self._code.return_(1)


def _multiply_add(total: Expr, term: Expr) -> Expr:
    """A sum of products rounds as a contraction does: once for each."""
    if term.op == "mul" and term.dtype.is_float:
        return term.operands[0].fma(term.operands[1], total)
    return total + term


def unrolling(instructions: int) -> int:
    """How many vectors to work on at once: enough to hide latency, and few enough not to spill."""
    return MOST_UNROLLED if instructions <= 8 else 2
