"""The register-tiled matrix product, with its nest's other nodes as an epilogue.

A task is one tile's rows, across one block of columns. A worker takes a run of them at once, so
that it packs each block of the right operand only once:

    for each block of depth:
        pack that block of the right operand into panels          (second-level cache)
        for each tile's rows of the left operand:                 (first-level cache)
            for each panel: add up the tile                       (registers)
            after the last block, run the epilogue on those rows
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ipuc.loops.code import Code
from ipuc.loops.index import Index, Indices, chunks, count, flatten, unflatten
from ipuc.loops.instructions import Expr
from ipuc.loops.lanes import transposed
from ipuc.loops.memory import Memory
from ipuc.ops.lowering import Contraction
from ipuc.schedule.elements import lowering_of
from ipuc.schedule.frame import Frame
from ipuc.schedule.nests import offsets, unrolling
from ipuc.schedule.probe import probe
from ipuc.schedule.steps import Nest
from ipuc.schedule.tiling import ceil_div, choose_tiling

Matrix = Callable[[Index, Index], Expr]


class _Block(NamedTuple):
    """A block of the right operand."""

    batch: Indices
    column: Index
    width: int
    layer: Index
    depth: int | Expr


def emit_contraction(frame: Frame, nest: Nest) -> int:
    """Build the kernel, and return its number of tasks."""
    return _Product(frame, nest).emit()


def _alternatives(code: Code, index: Index, first_sort: int) -> Iterator[tuple[Index, bool]]:
    """Branch on `index < first_sort`, where both can happen."""
    if index.high < first_sort or not first_sort:
        yield index, bool(first_sort)
        return
    value = index.value(code)
    with code.when(value < first_sort):
        yield Index.below(first_sort, value), True
    with code.otherwise():
        yield Index.below(index.high + 1 - first_sort, value - first_sort) + first_sort, False


class _Product:
    def __init__(self, frame: Frame, nest: Nest) -> None:
        self._frame, self._nest, self._code = frame, nest, frame.code
        assert isinstance(nest.root, Contraction)
        type, target = nest.root.left.type, frame.code.target
        *self._batch, self._rows, self._columns = nest.shape
        self._depth, self._dtype, self._lanes = (
            type.shape[-1],
            type.dtype.wide,
            target.lanes(type.dtype),
        )
        self._left_stride, across, self._right_is_transposed = self._strides()
        sizes = self._rows, self._columns, self._depth
        self._tiling = tiling = choose_tiling(
            target, type.dtype, sizes, self._left_stride, across == 1
        )
        self._pitch = ceil_div(tiling.block_width, tiling.width) * tiling.width
        self._layers = ceil_div(self._depth, tiling.block_depth)
        held = tiling.height * (tiling.most_tiles if self._layers > 1 else 1)
        self._sums = self._scratch(held * self._pitch)
        self._panels = self._scratch(tiling.packs_right * tiling.block_depth * self._pitch)
        self._strip = self._scratch(tiling.packs_left * tiling.block_depth * tiling.height)
        self._epilogue_width = self._lanes * unrolling(
            probe(target, frame.inlined, nest.nodes).instructions
        )

    def _scratch(self, size: int) -> Memory:
        return Memory(self._frame.allocate(self._dtype, size), self._dtype)

    def _strides(self) -> tuple[int | None, int | None, bool]:
        """The left's step along the depth, the right's along a row, and if its columns are runs."""
        found = probe(self._code.target, self._frame.inlined, self._nest.nodes[:1])
        (layer,), row, column = found.reduced, *found.position[-2:]

        def stride(index: Index, apart_from: Index) -> int | None:
            if not index.terms:
                return 1
            others = found.strides(apart_from) if apart_from.terms else [0] * len(found.accesses)
            steps = {
                a for a, b in zip(found.strides(index), others, strict=True) if a != 0 and b == 0
            }
            return steps.pop() if len(steps) == 1 else None

        return stride(layer, column), stride(column, row), stride(layer, row) == 1

    def _operands(self, batch: Indices) -> tuple[Matrix, Matrix]:
        product = lowering_of(self._nest.nodes[0], self._frame.elements(self._code.body))
        assert isinstance(product, Contraction)
        return lambda i, k: product.left[(*batch, i, k)], lambda k, j: product.right[(*batch, k, j)]

    def emit(self) -> int:
        code, frame, tiling = self._code, self._frame, self._tiling
        full, rest = divmod(self._columns, tiling.block_width)
        shape = (*self._batch, full + bool(rest), tiling.tiles)
        tasks, cursor = math.prod(shape), code.cell(frame.begin)
        with code.forever():
            task = cursor.value
            code.leave_if(task >= frame.end)
            *batch, number, tile = unflatten(Index.below(tasks, task), shape)
            first = tile.value(code)
            taken = (frame.end - task).at_most(tiling.tiles - first).at_most(tiling.most_tiles)
            for block, is_full in _alternatives(code, number, full):
                column, width = block * tiling.block_width, tiling.block_width if is_full else rest
                for layer in count(code, self._layers):
                    start, depth = layer * tiling.block_depth, tiling.block_depth
                    left = (
                        depth
                        if not self._depth % depth
                        else (self._depth - start.value(code)).at_most(depth)
                    )
                    self._multiply(_Block(tuple(batch), column, width, start, left), first, taken)
            cursor.value = task + taken
        return tasks

    def _multiply(self, block: _Block, first: Expr, taken: Expr) -> None:
        code, tiling = self._code, self._tiling
        if tiling.packs_right:
            self._pack_right(block)
        short = tiling.height - 1
        tall = self._rows - tiling.tiles * short
        for turn in code.loop(0, taken):
            tile = Index.below(tiling.tiles, first + turn)
            held = Index.below(tiling.most_tiles, turn) if self._layers > 1 else Index()
            sums = held * (tiling.height * self._pitch)
            for each, is_tall in _alternatives(code, tile, tall):
                top = each * tiling.height if is_tall else each * short + tall
                self._multiply_rows(block, top, short + is_tall, sums)
            number = tile.value(code)
            top_row, height = (
                number * short + number.at_most(tall),
                (number < tall).to(number.dtype) + short,
            )
            is_last = block.layer.value(code) >= (self._layers - 1) * tiling.block_depth
            with code.when(is_last):
                for row in code.loop(0, height):
                    place = sums + Index.below(tiling.height, row) * self._pitch
                    self._epilogue(block, Index.below(self._rows, top_row + row), place)

    def _multiply_rows(self, block: _Block, top: Index, height: int, sums: Index) -> None:
        code, lanes, tiling = self._code, self._lanes, self._tiling
        operand, right = self._operands(block.batch)

        def left(i: Index, k: Index) -> Expr:
            return operand(top + i, block.layer + k)

        rows = self._pack_left(left, block, height) if tiling.packs_left else left
        for start, width in chunks(code, block.width, tiling.width):
            spans = [(at, min(lanes, width - at)) for at in range(0, width, lanes)]
            if tiling.packs_right:
                spans = [(at, lanes) for at, _ in spans]
            columns = [Index.lanes(span) + at for at, span in spans]
            zeros = [code.constant(0, self._dtype, span) for _, span in spans]
            tile = [[code.cell(zero) for zero in zeros] for _ in range(height)]
            for k in self._along_depth(block):
                if tiling.packs_right:
                    panel = start * tiling.block_depth + k * tiling.width
                    vectors = [self._panels[panel + j] for j in columns]
                else:
                    vectors = [right(block.layer + k, block.column + start + j) for j in columns]
                for i, cells in enumerate(tile):
                    factor = rows(Index(i), k)
                    for cell, vector in zip(cells, vectors, strict=True):
                        cell.value = factor.fma(vector, cell.value)
            places = [
                (cell, sums + start + j + i * self._pitch)
                for i, cells in enumerate(tile)
                for cell, j in zip(cells, columns, strict=True)
            ]
            if self._layers > 1:
                with code.when(block.layer.value(code) > 0):
                    for cell, place in places:
                        cell.value = cell.value + self._sums[place]
            for cell, place in places:
                self._sums[place] = cell.value

    def _along_depth(self, block: _Block, step: int = 1) -> Iterator[Index]:
        for k in self._code.loop(0, block.depth):
            yield Index.below(self._tiling.block_depth, k)

    def _runs(self, block: _Block, length: int) -> Iterator[tuple[Index, int]]:
        """The block's depth in runs of this length, and then what is left, one at a time."""
        code, most = self._code, self._tiling.block_depth // length
        whole = code.word(block.depth) / length
        for number in code.loop(0, whole, surely_runs=False) if most else ():
            yield Index.below(most, number) * length, length
        if self._depth % length or self._tiling.block_depth % length:
            for k in code.loop(whole * length, block.depth, surely_runs=False):
                yield Index.below(self._tiling.block_depth, k), 1

    def _pack_left(self, left: Matrix, block: _Block, height: int) -> Matrix:
        """Copy a tile's rows to where they are wide and close together."""
        strip, depth = self._strip, self._tiling.block_depth
        if self._left_stride != 1:
            for k in self._along_depth(block):
                strip[k * height + Index.lanes(height)] = left(Index.lanes(height), k)
            return lambda i, k: strip[k * height + i]
        for i in count(self._code, height):
            for start, length in self._runs(block, self._lanes):
                k = start + Index.lanes(length)
                strip[i * depth + k] = left(i, k)
        return lambda i, k: strip[i * depth + k]

    def _pack_right(self, block: _Block) -> None:
        code, lanes, tiling = self._code, self._lanes, self._tiling

        def right(k: Index, j: Index) -> Expr:
            return self._operands(block.batch)[1](block.layer + k, block.column + j)

        def put(k: Index, panel: Index, at: Index, vector: Expr) -> None:
            filled = vector.shuffle(tuple(lane % vector.lanes for lane in range(lanes)))
            place = panel * tiling.block_depth + k * tiling.width + at
            self._panels[place + Index.lanes(lanes)] = filled

        if not self._right_is_transposed:
            for k in self._along_depth(block):
                for panel, width in chunks(code, block.width, tiling.width):
                    for at in range(0, width, lanes):
                        j = panel + at + Index.lanes(min(lanes, width - at))
                        put(k, panel, Index(at), right(k, j))
            return
        for panel, width in chunks(code, block.width, tiling.width):
            for start, span in chunks(code, width, lanes):
                for k, length in self._runs(block, lanes):
                    if length == 1:
                        put(k, panel, start, right(k, panel + start + Index.lanes(span)))
                        continue
                    columns = [
                        right(k + Index.lanes(lanes), panel + start + j % span)
                        for j in range(lanes)
                    ]
                    for down, vector in enumerate(transposed([c.spread(lanes) for c in columns])):
                        put(k + down, panel, start, vector)

    def _epilogue(self, block: _Block, row: Index, sums: Index) -> None:
        for column in offsets(self._code, (block.width,), self._epilogue_width):
            offset = flatten((*block.batch, row, block.column + column), self._nest.shape)
            self._frame.finish(self._nest, offset, self._code.body, self._sums[sums + column])
