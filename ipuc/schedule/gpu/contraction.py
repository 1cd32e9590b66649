"""A matrix product for a block of threads, with its nest's other nodes as an epilogue.

It is made for sizes at which latency counts, since cuBLAS takes the others. So the threads divide
the depth too, read straight through the first-level cache, and meet only once for each tile:

    each thread adds up a few rows by a few columns, over its slice of the depth    (registers)
    it leaves those sums beside the other slices'                                   (shared memory)
    each thread adds the slices of some elements, and runs the epilogue on them
"""

import math
from collections.abc import Callable

from ipuc.loops.code import Cell
from ipuc.loops.index import Index, Indices, chunks, count, flatten, unflatten
from ipuc.loops.instructions import Block, Expr
from ipuc.loops.target import WARP
from ipuc.ops.lowering import Contraction
from ipuc.schedule.elements import lowering_of
from ipuc.schedule.gpu.nests import vector_lanes
from ipuc.schedule.gpu.threads import BlockFrame
from ipuc.schedule.gpu.tiling import IN_FLIGHT, Shapes, Side, choose_tiling
from ipuc.schedule.probe import probe
from ipuc.schedule.registers import ceil_div
from ipuc.schedule.steps import Nest, Part
from ipuc.schedule.tiling import problem_of

_MOST_ADDED_AT_ONCE = 16


def emit_tiles(frame: BlockFrame, nest: Nest) -> int:
    """Build the kernel of a lone contraction, and return its number of tasks."""
    product = _Product(frame, nest, Part.whole(nest), frame.gpu.processors)
    product.emit(Index.below(product.tiles, frame.task))
    return product.tiles


def emit_product_rows(frame: BlockFrame, nest: Nest, rows: int, first: Index, taken: int) -> None:
    product = _Product(frame, nest, Part.of_rows(frame.code, nest, rows, first, taken), 1)
    for tile in count(frame.code, product.tiles):
        product.emit(tile)
        if product.tiles > 1:
            frame.sync()


class _Product:
    def __init__(self, frame: BlockFrame, nest: Nest, part: Part, processors: int) -> None:
        self._frame, self._nest, self._part, self._code = frame, nest, part, frame.code
        self._within, target = frame.code.block, frame.code.target
        self._problem = problem = problem_of(target, frame.inlined, nest)
        self._along_depth = (
            problem.left_by_rows,
            not problem.right_by_rows and problem.right_by_columns,
        )
        runs = (
            part.rows * (problem.left_by_columns and not problem.left_by_rows),
            problem.columns * problem.right_by_rows,
            math.gcd(problem.depth, *problem.periods - {1}) if any(self._along_depth) else 1,
        )
        epilogue = probe(target, frame.inlined, nest.nodes).instructions
        sizes = part.matrices, part.rows, problem.columns, problem.depth, problem.dtype.itemsize
        shapes = Shapes(*sizes, runs, self._along_depth, epilogue, processors)
        self._tiling = rows, columns, depth = choose_tiling(frame.gpu, shapes)
        self._shape = (
            part.matrices,
            ceil_div(part.rows, rows.span),
            ceil_div(problem.columns, columns.span),
        )
        self.tiles = math.prod(self._shape)
        # The slices of one warp start in different banks.
        self._pitch = rows.span * columns.span + columns.in_warp * columns.lanes % WARP * (
            depth.in_warp > 1
        )
        self._sums = frame.workspace(problem.dtype.wide, depth.threads * self._pitch)

    def emit(self, tile: Index) -> None:
        frame, (rows, columns, depth) = self._frame, self._tiling
        matrix, down, across = unflatten(tile, self._shape)
        batch = unflatten(self._part.first_matrix + matrix, self._nest.shape[:-2])
        top, left = down * rows.span, across * columns.span
        for own in frame.shared_out(rows.threads * columns.threads * depth.threads):
            self._add_up(batch, top, left, *self._position(own))
        frame.sync()
        self._finish(batch, top, left)

    def _position(self, thread: Index) -> Indices:
        """Among the threads of the rows, the columns and the depth."""
        order = (0, 1, 2) if self._along_depth[1] else (2, 0, 1)
        sides = [self._tiling[axis] for axis in order]
        shape = (*(s.threads // s.in_warp for s in sides), *(s.in_warp for s in sides))
        digits = unflatten(thread, shape)
        own = [digits[n] * side.in_warp + digits[n + 3] for n, side in enumerate(sides)]
        return tuple(own[order.index(axis)] for axis in range(3))

    def _vectors(self, side: Side, own: Index) -> list[Index]:
        """Where each of a thread's vectors starts, in the tile."""
        return [(own + n * side.threads) * side.lanes for n in range(side.each // side.lanes)]

    def _clamped(self, start: Index, lanes: int, extent: int) -> Index:
        """A thread that is past the edge works on the last vector again, and nobody looks."""
        if start.high + lanes <= extent:
            return start
        last = extent // lanes - 1
        return (
            Index.below(last + 1, divmod(start, lanes)[0].value(self._code).at_most(last)) * lanes
        )

    def _add_up(
        self, batch: Indices, top: Index, left: Index, y: Index, x: Index, z: Index
    ) -> None:
        code, problem, (rows, columns, depth) = self._code, self._problem, self._tiling
        own_rows, own_columns = self._vectors(rows, y), self._vectors(columns, x)
        down = [
            self._part.top + self._clamped(top + i, rows.lanes, self._part.rows) for i in own_rows
        ]
        across = [self._clamped(left + j, columns.lanes, problem.columns) for j in own_columns]
        zero = code.constant(0, problem.dtype.wide)
        sums = [[code.cell(zero) for _ in range(columns.each)] for _ in range(rows.each)]

        def multiply(starts: list[Index], steady_within: Block = self._within) -> None:
            product, right = self._operands(self._within), self._operands(steady_within).right
            factors = [
                pair
                for k in starts
                for pair in zip(
                    self._load(0, lambda i, k: product.left[(*batch, i, k)], down, k),
                    self._load(1, lambda j, k: right[(*batch, k, j)], across, k),
                    strict=True,
                )
            ]
            _accumulate(sums, factors)

        whole, rest = divmod(problem.depth, depth.span)
        at_once = max(IN_FLIGHT // ((rows.each + columns.each) * depth.each), 1)
        held = 0
        if (loop := self._frame.loop) and self.tiles == 1:
            each = depth.each * columns.each * ceil_div(problem.dtype.itemsize, 4)
            held = min(loop.registers.get(self._nest, 0) // each, whole)
            multiply([z * depth.each + step * depth.span for step in range(held)], loop.before)
        for first, steps in chunks(code, whole - held, at_once):
            multiply([(first + held + n) * depth.span + z * depth.each for n in range(steps)])
        if rest:
            for last in self._frame.shared_out(rest // depth.each, z):
                multiply([last * depth.each + whole * depth.span])
        for i, cells in enumerate(sums):
            row = own_rows[i // rows.lanes] + i % rows.lanes
            for n, column in enumerate(own_columns):
                vector = [cell.value for cell in cells[n * columns.lanes :][: columns.lanes]]
                place = z * self._pitch + row * columns.span + column + Index.lanes(columns.lanes)
                self._sums[place] = code.vector(vector)

    def _operands(self, steady_within: Block) -> Contraction:
        product = lowering_of(self._nest.nodes[0], self._frame.elements(steady_within))
        assert isinstance(product, Contraction)
        return product

    def _load(
        self, operand: int, element: Callable[[Index, Index], Expr], starts: list[Index], k: Index
    ) -> list[list[Expr]]:
        """At each depth of a step, an operand's element in each of the thread's rows or columns."""

        def lanes(vector: Expr, width: int) -> list[Expr]:
            return [vector.spread(width).shuffle((lane,)) for lane in range(width)]

        width, deep = self._tiling[operand].lanes, self._tiling.depth.each
        if self._along_depth[operand]:
            vectors = [lanes(element(start, k + Index.lanes(deep)), deep) for start in starts]
            return [list(each) for each in zip(*vectors, strict=True)]
        return [
            [
                x
                for start in starts
                for x in lanes(element(start + Index.lanes(width), k + n), width)
            ]
            for n in range(deep)
        ]

    def _finish(self, batch: Indices, top: Index, left: Index) -> None:
        frame, nest, (rows, columns, _) = self._frame, self._nest, self._tiling
        area, width = rows.span * columns.span, self._problem.columns
        lanes = vector_lanes(math.gcd(columns.span, width), area // frame.gpu.threads)
        for number in frame.shared_out(area // lanes):
            i, j = divmod(number * lanes, columns.span)
            position = (*batch, self._part.top + top + i, left + j + Index.lanes(lanes))
            with frame.where_below((top + i, self._part.rows), (left + j, width)):
                total = self._total(number * lanes + Index.lanes(lanes))
                frame.finish(
                    nest, flatten(position, nest.shape), frame.elements(self._within), total
                )

    def _total(self, place: Index) -> Expr:
        total = self._code.cell(self._code.constant(0, self._sums.dtype, place.width))
        for first, taken in chunks(self._code, self._tiling.depth.threads, _MOST_ADDED_AT_ONCE):
            slices = [self._sums[place + (first + n) * self._pitch] for n in range(taken)]
            total.value = sum(slices, start=total.value)
        return total.value


def _accumulate(sums: list[list[Cell]], factors: list[tuple[list[Expr], list[Expr]]]) -> None:
    totals = [[cell.value for cell in cells] for cells in sums]
    for column, row in factors:
        totals = [
            [a.fma(b, total) for b, total in zip(row, own, strict=True)]
            for a, own in zip(column, totals, strict=True)
        ]
    for cells, own in zip(sums, totals, strict=True):
        for cell, total in zip(cells, own, strict=True):
            cell.value = total
