"""The loops of elementwise nodes, reductions, scatters, checks and procedures."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial

from ipuc.bundle import abi
from ipuc.dtypes import DType, Shape
from ipuc.ir.graph import Node, Value
from ipuc.loops.code import WORD, Code
from ipuc.loops.index import Index, Indices, chunks, count, flatten, unflatten
from ipuc.loops.instructions import Block, Expr
from ipuc.loops.lanes import combine_leading, fold
from ipuc.loops.memory import Memory
from ipuc.ops.lowering import Check, Element, Procedure, Reduction, Scatter
from ipuc.schedule.elements import Elements, lowering_of
from ipuc.schedule.frame import Frame
from ipuc.schedule.lookups import Lookups
from ipuc.schedule.probe import interleaved, reduced_shape
from ipuc.schedule.reserving import reserve_ahead
from ipuc.schedule.squares import Squares
from ipuc.schedule.steps import Nest
from ipuc.schedule.vectors import LINE_ELEMENTS, MOST_TAPS, SHORT, Vectors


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


class Bench:
    """A procedure's `Workshop`."""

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
        self.vectors = Vectors(frame.code.target, frame.inlined, nest)
        self._lookups = Lookups(frame, self.vectors.probe)

    def emit(self, rows: int, first: Index, taken: int) -> None:
        """Loop over `taken` rows from `first`, of the nest cut into `rows`."""
        length, within = math.prod(self._nest.shape) // rows, self._code.block
        start, extents = first * length, self._extents(length, taken)
        if isinstance(root := self._nest.root, Element) and root.together:
            self._work_together(root.together, rows, first, taken)
            return
        if (
            self.vectors.turned
            and rows <= self.vectors.most_rows
            and len(extents) >= -self.vectors.turned
        ):
            self._transpose(start, extents, self.vectors.turned_in_squares(rows, first))
            return
        if self._goes_abreast(start, extents):
            self._reduce_abreast(start, extents)
            return
        if self.vectors.joins_rows:
            extents = *extents[:-2], math.prod(extents[-2:])
        for offset in offsets(self._code, extents, self.vectors.row_multiple):
            offset = start + offset
            match self._nest.root:
                case Reduction():
                    self._reduce([offset], within)
                case Check():
                    self._check(offset, within)
                case Procedure():
                    self._run(offset, within)
                case _:
                    reserve_ahead(self._frame, self._nest, offset)
                    self._lookups.prefetch(offset, self._read)
                    self._frame.finish(self._nest, offset, self._frame.elements(within))

    def _read(self, elements: Elements, offset: Index) -> None:
        for node in self._nest.nodes:
            if isinstance(scatter := lowering_of(node, elements), Scatter):
                scatter.updates[unflatten(offset, scatter.updates.type.shape)]
            else:
                elements.compute(node, unflatten(offset, node.outputs[0].type.shape))

    def _term(self, place: Index, elements: Elements, offset: Index) -> Expr:
        """What a reduction takes in at a place along it, for an offset of the nest."""
        root = lowering_of(self._nest.nodes[0], elements)
        assert isinstance(root, Reduction)
        position = unflatten(offset, self._nest.shape), unflatten(place, reduced_shape(root))
        return root.source[interleaved(root, *position)]

    def _work_together(self, axes: Shape, rows: int, first: Index, taken: int) -> None:
        """Each trip does all the positions along those of the axes that lie within a row."""
        within, shape = self._code.block, self._nest.shape
        cut = min(axis for axis in range(len(shape) + 1) if math.prod(shape[:axis]) == rows)
        looped = taken, *(1 if axis in axes else shape[axis] for axis in range(cut, len(shape)))
        unrolled = [shape[axis] if axis in axes else 1 for axis in range(cut, len(shape))]
        for trip in offsets(self._code, looped, LINE_ELEMENTS):
            row, *position = unflatten(trip, looped)
            start = flatten((first + row, *position), (rows, *shape[cut:]))
            elements = self._frame.elements(within)
            for steps in itertools.product(*map(range, unrolled)):
                offset = start + flatten([*map(Index, steps)], shape[cut:])
                self._frame.finish(self._nest, offset, elements)

    def _transpose(self, start: Index, extents: Shape, turned: frozenset[Value]) -> None:
        """Go down the columns, so that each cache line that is read is used up at once."""
        code, within, axis = self._code, self._code.block, self.vectors.turned
        height, width = extents[axis], math.prod(extents[axis + 1 :])
        for matrix in offsets(code, extents[:axis], 1):
            for column in offsets(code, extents[axis + 1 :], self.vectors.width):
                side = self.vectors.width if turned and column.width == self.vectors.width else 1
                for top, taken in chunks(code, height, side):
                    squares = Squares(turned if taken == side > 1 else frozenset())
                    for row in map(Index, range(side)) if taken == side else count(code, taken):
                        offset = start + (matrix * height + top + row) * width + column
                        elements = self._frame.elements(within, squares.at(row))
                        self._frame.finish(self._nest, offset, elements)

    def _extents(self, length: int, taken: int) -> Shape:
        """The last merged axes that make up a row, and before them one that holds the rows."""
        inner: Shape = ()
        for extent in reversed(self.vectors.extents):
            if math.prod(inner) * extent > length:
                break
            inner = (extent, *inner)
        rest = length // math.prod(inner)
        if rest > 1 and len(inner) + 1 < len(self.vectors.extents):
            return (taken, rest, *inner)  # One run of rows may cross into the next outer axis.
        return (taken * rest, *inner) if taken * rest > 1 else inner

    def _goes_abreast(self, start: Index, extents: Shape) -> bool:
        if self.vectors.abreast == 1 or len(extents) < 2 or extents[-2] % self.vectors.abreast:
            return False
        return divmod(start, self.vectors.abreast * extents[-1])[1] == Index()

    def _reduce_abreast(self, start: Index, extents: Shape) -> None:
        """Several neighbouring windows at once, which share their weights and many elements."""
        code, within, (*outer, count, width) = self._code, self._code.block, extents
        for group in offsets(code, (*outer, count // self.vectors.abreast), 1):
            for column in offsets(code, (width,), self.vectors.lanes):
                first = start + group * (self.vectors.abreast * width) + column
                self._reduce([first + n * width for n in range(self.vectors.abreast)], within)

    def _reduce(self, own: Sequence[Index], within: Block) -> None:
        """Finish the nest at these offsets, which have one width."""
        code, vectors, node, root = self._code, self.vectors, self._nest.nodes[0], self._nest.root
        assert isinstance(root, Reduction)
        shape, dtype, lanes = reduced_shape(root), node.outputs[0].type.dtype.wide, own[0].width
        extents = vectors.probe.merged(vectors.probe.reduced) if math.prod(shape) else (0,)
        width = max(min(vectors.width, extents[-1]), 1) if vectors.along_reduced else 1
        totals = [code.cell(code.constant(root.neutral, dtype, width * lanes)) for _ in own]
        for place in self._places(extents, width, is_abreast=len(own) > 1):
            elements, term = self._frame.elements(within), partial(self._term, place)
            for total, offset in zip(totals, own, strict=True):
                self._lookups.prefetch(offset, term)
                element = term(elements, offset).spread(place.width * lanes)
                total.value = combine_leading(total.value, element, root.combine)
        for total, offset in zip(totals, own, strict=True):
            value = fold(total.value, root.combine) if vectors.along_reduced else total.value
            self._frame.finish(self._nest, offset, self._frame.elements(within), value)

    def _places(self, extents: Shape, width: int, is_abreast: bool) -> Iterator[Index]:
        """The offsets along a reduction. A window needs no loop, or none along its rows."""
        taps = math.prod(extents)
        if width == 1 and taps <= MOST_TAPS and self.vectors.probe.instructions <= SHORT:
            yield from map(Index, range(taps))
        elif is_abreast and extents[-1] <= MOST_TAPS:
            for row in offsets(self._code, extents[:-1], 1):
                yield from (row * extents[-1] + tap for tap in range(extents[-1]))
        else:
            yield from offsets(self._code, extents, width)

    def _run(self, offset: Index, within: Block) -> None:
        node = self._nest.nodes[0]
        procedure = lowering_of(node, self._frame.elements(within))
        assert isinstance(procedure, Procedure)
        procedure.run(Bench(self._frame, node), unflatten(offset, self._nest.shape))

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
