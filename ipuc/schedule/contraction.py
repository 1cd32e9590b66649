"""The register-tiled matrix product, with its nest's other nodes as an epilogue.

A task is one tile's rows, across one block of columns. A worker takes a run of them at once, so
that it packs each block of the right operand only once:

    for each block of depth:
        pack that block of the right operand into panels          (second-level cache)
        for each tile's rows of the left operand:                 (first-level cache)
            for each panel: add up the tile                       (registers)
            after the last block, run the epilogue on those rows

Where there is one block of depth, a short epilogue works on the tile in its registers.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

from ipuc.loops.code import Cell
from ipuc.loops.index import Index, chunks, count, flatten, unflatten
from ipuc.loops.instructions import Expr
from ipuc.schedule.budgets import tiling_within_budget
from ipuc.schedule.frame import Frame
from ipuc.schedule.nests import offsets
from ipuc.schedule.operands import Block, Operands
from ipuc.schedule.packing import Depth, Matrix, Panels
from ipuc.schedule.pairs import dot_pairs, in_pairs
from ipuc.schedule.probe import probe
from ipuc.schedule.registers import ceil_div
from ipuc.schedule.reserving import LaterStores, Share, is_worth_reserving
from ipuc.schedule.routines import Streamed
from ipuc.schedule.shares import Shares
from ipuc.schedule.steps import Nest, Part
from ipuc.schedule.streaming import Weights
from ipuc.schedule.tiling import Problem, Tiling, problem_as_laid_out
from ipuc.schedule.vectors import LINE_ELEMENTS, unrolling

_TRIP_FMAS = 64
_MOST_STEPS = 8
_FEWEST_TRIPS = 32
"""Of a tile's loop. Unrolling a shorter one costs more in code than it saves."""
_RARE = 1 / 8
"""Of a product. Tiles at its edges that do less are not worth the time to compile them unrolled."""
_SHORT_EPILOGUE = 6
"""Instructions. They are repeated for each vector of a tile."""


def emit_tiles(
    frame: Frame, nest: Nest, begin: Expr, end: Expr, following: Expr
) -> tuple[int, Streamed | None]:
    """Build the kernel of a lone contraction, and return its number of tasks.

    `following` is the address of the weights that this worker will stream next, or 0.
    """
    product = _Product(frame, nest, Part.whole(nest), following)
    product.emit(begin, end)
    return product.tasks, product.weights.streamed if product.weights else None


def emit_product_rows(
    frame: Frame, nest: Nest, share: Share, starts: Expr | None, later: Sequence[Nest]
) -> None:
    """If this code runs for several parts of one matrix in turn, `starts` holds for the first."""
    part = Part.of_rows(frame.code, nest, *share)
    starts = starts if part.rows < nest.shape[-2] else None
    product = _Product(frame, nest, part, None, starts, LaterStores(frame, later, share))
    product.emit(frame.code.word(0), frame.code.word(product.tasks))


def _share_of_work(
    problem: Problem, tiling: Tiling, block_width: int, height: int, width: int
) -> float:
    """How much of a product is in tiles of this size, in blocks of this width."""
    tiles = tiling.groups * tiling.tiles
    short = tiles * tiling.height - problem.rows
    down = tiles - short if height == tiling.height else short
    blocks = problem.columns // block_width if block_width == tiling.block_width else 1
    across = blocks * (block_width // width if width == tiling.width else 1)
    return down * height * across * width / (problem.rows * problem.columns)


class _Product:
    def __init__(
        self,
        frame: Frame,
        nest: Nest,
        part: Part,
        following: Expr | None,
        starts: Expr | None = None,
        later: LaterStores | None = None,
    ) -> None:
        """`following` is None for some rows that one worker computes, among other nests."""
        is_shared, self._later = following is not None, later
        self._frame, self._nest, self._code, self._part = frame, nest, frame.code, part
        target, self._within = frame.code.target, frame.code.block
        problem = problem_as_laid_out(target, frame.inlined, nest, frame.blocks_of)
        problem = problem._replace(rows=part.rows, is_shared=is_shared)
        paired = in_pairs(target, problem)
        self._problem = problem = paired or problem
        self._multiply_add = dot_pairs if paired else Expr.fma
        in_blocks = any(map(frame.blocks_of, nest.outputs))
        tiling = tiling_within_budget(target, problem, nest.nodes[0].marks, in_blocks=in_blocks)
        self._tiling = tiling
        self._dtype, self._lanes = problem.dtype.wide, target.lanes(problem.dtype)
        self._pitch = tiling.pitch
        self._layers = ceil_div(problem.depth, tiling.block_depth)
        held = tiling.height * (tiling.most_tiles if self._layers > 1 else 1)
        self._sums = frame.scratch_memory(self._dtype, held * self._pitch)
        self._operands = Operands(frame, nest, part, problem, tiling, bool(paired), starts)
        instructions = probe(target, frame.inlined, nest.nodes).instructions
        own = probe(target, frame.inlined, nest.nodes[:1]).instructions
        epilogue = instructions - own - len(nest.nodes[1:])  # Its nodes load none of their own.
        self._ends_in_registers = self._layers == 1 and epilogue <= _SHORT_EPILOGUE
        self._epilogue_width = self._lanes * unrolling(instructions)
        self._shares = Shares.of(problem, tiling)
        self._shape = (part.matrices, tiling.groups, self._shares.tasks)
        self.tasks = math.prod(self._shape)
        self._following = frame.code.word(0) if following is None else following
        self.weights = (
            Weights(frame, nest, self._shares, 2 if paired else 1) if tiling.streams else None
        )

    def emit(self, begin: Expr, end: Expr) -> None:
        code, tiling = self._code, self._tiling
        full, rest = divmod(self._problem.columns, tiling.block_width)
        if self.weights and tiling.inner_depth:
            self.weights.fetch_left()
        cursor = code.cell(begin)
        with code.forever():
            task = cursor.value
            code.leave_if(task >= end)
            matrix, group, within = unflatten(Index.below(self.tasks, task), self._shape)
            batch = unflatten(self._part.first_matrix + matrix, self._nest.shape[:-2])
            which, first, tiles, taken = self._shares.run(code, within, end - task)
            for is_full in code.either(which < full, can_fail=bool(rest)):
                column = (Index.below(full, which) if is_full else Index(full)) * tiling.block_width
                for layer, depth in self._layers_of_depth():
                    width = tiling.block_width if is_full else rest
                    block = Block(batch, column, width, layer, depth)
                    if self.weights:
                        is_final = (task + taken >= end) & self._is_last(block)
                        following = is_final.select(self._following, 0)
                        block = block._replace(
                            ahead=self.weights.ahead_of(batch, column, layer, following)
                        )
                    self._multiply(block, group, first, tiles)
            cursor.value = task + taken

    def _layers_of_depth(self) -> Iterator[tuple[Index, Depth]]:
        inner = self._tiling.inner_depth
        total, most = (
            n // math.prod(inner) for n in (self._problem.depth, self._tiling.block_depth)
        )
        if total % most and not inner and any(n % most == 0 for n in self._problem.periods):
            # The last block has code of its own, so that each ends before a jump for certain.
            for start, depth in chunks(self._code, total, most):
                yield start, Depth(depth, depth, depth, inner)
            return
        for number in count(self._code, self._layers):
            start = number * most
            now = (total - start.value(self._code)).at_most(most) if total % most else most
            yield start * math.prod(inner), Depth(most, total % most or most, now, inner)

    def _multiply(self, block: Block, group: Index, first: Expr, taken: Expr) -> None:
        code, tiling, rows = self._code, self._tiling, self._problem.rows
        tiles = tiling.groups * tiling.tiles
        start = (group * tiling.tiles).value(code) + first if group.terms else first
        panels = self._operands.packed_right(block)
        for turn in code.loop(0, taken):
            top, bottom = ((start + turn + edge) * rows / tiles for edge in (0, 1))
            band = self._operands.band(block, start, turn) if tiling.band else None
            held = Index.below(tiling.most_tiles, turn) if self._layers > 1 else Index()
            sums = held * (tiling.height * self._pitch)
            is_ragged = rows < tiles * tiling.height
            for is_tall in code.either((bottom - top).eq(tiling.height), can_fail=is_ragged):
                height = tiling.height - (not is_tall)
                own = self._part.top + Index.below(rows - height + 1, top)
                left = self._operands.left(block, own, height, None if band is None else top - band)
                self._multiply_rows(block, panels, left, own, height, sums, first + turn)
            if not self._ends_in_registers:
                with code.when(self._is_last(block)):
                    self._finish_rows(block, top, bottom, sums)

    def _multiply_rows(
        self,
        block: Block,
        panels: Panels,
        left: Matrix,
        top: Index,
        height: int,
        sums: Index,
        tile_number: Expr,
    ) -> None:
        code, lanes, tiling = self._code, self._lanes, self._tiling
        _, right = self._operands.in_place(block, top)
        for panel, width in chunks(code, block.width, tiling.width):
            columns = [
                Index.lanes(lanes if tiling.packs_right else min(lanes, width - j)) + j
                for j in range(0, width, lanes)
            ]
            self._reserve(block, top, height, panel, width)
            self._fetch_sums(sums + panel, height, width)
            code.effect("vacate")  # Or LLVM may keep the epilogue's constants, and spill the sums.
            zeros = [code.constant(0, self._dtype, j.width) for j in columns]
            tile = [[code.cell(zero) for zero in zeros] for _ in range(height)]
            for k in self._steps(block, self._unrolling(block, height, width), tile_number):
                if tiling.packs_right:
                    vectors = [panels.memory[panels.place(panel, k, j)] for j in columns]
                else:
                    vectors = [right(k, panel + j) for j in columns]
                for i, cells in enumerate(tile):
                    factor = left(Index(i), k)
                    for cell, vector in zip(cells, vectors, strict=True):
                        cell.value = self._multiply_add(factor, vector, cell.value)
            if self._ends_in_registers:
                self._finish_tile(block, tile, top, panel, width)
            else:
                self._keep(block, tile, [sums + panel + j for j in columns])

    def _unrolling(self, block: Block, height: int, width: int) -> int:
        """The steps in a trip of a tile's loop. A core that two threads share needs several."""
        if _share_of_work(self._problem, self._tiling, block.width, height, width) < _RARE:
            return 1
        cells = height * ceil_div(width, self._lanes)
        wanted = min(_TRIP_FMAS // cells, _MOST_STEPS, block.depth.most // _FEWEST_TRIPS)
        return block.depth.run_near(max(wanted, 1))

    def _steps(self, block: Block, unrolled: int, tile_number: Expr) -> Iterator[Index]:
        for start, steps in block.depth.runs(self._code, unrolled):
            if block.ahead:
                block.ahead(start, steps, tile_number)
            for step in count(self._code, steps, unrolled=True):
                yield start + step

    def _is_last(self, block: Block) -> Expr:
        return block.layer.value(self._code) >= (self._layers - 1) * self._tiling.block_depth

    def _reserve(self, block: Block, top: Index, height: int, panel: Index, width: int) -> None:
        """A tile's outputs, and its part of later ones. They arrive while it is added up."""
        code, tiling = self._code, self._tiling
        if is_worth_reserving(self._frame, self._nest):
            with code.when(self._is_last(block)):
                for i in count(code, height):
                    for j in range(0, width, LINE_ELEMENTS):
                        offset = self._offset(block, top + i, panel + j)
                        self._frame.reserve_outputs(self._nest, offset)
        if self._later:
            self._later.reserve_part(self.tasks * self._layers * tiling.pitch // tiling.width)

    def _fetch_sums(self, first: Index, height: int, width: int) -> None:
        """Those of the earlier blocks, which have left the cache by now."""
        if self._tiling.prefetches and self._layers > 1:
            for i, j in itertools.product(range(height), range(0, width, LINE_ELEMENTS)):
                self._sums.prefetch(first + (i * self._pitch + j))

    def _keep(self, block: Block, tile: list[list[Cell]], columns: list[Index]) -> None:
        """Add a tile to the sums of the earlier blocks."""
        places = [
            (cell, column + i * self._pitch)
            for i, cells in enumerate(tile)
            for cell, column in zip(cells, columns, strict=True)
        ]
        if self._layers > 1:
            with self._code.when(block.layer.value(self._code) > 0):
                for cell, place in places:
                    cell.value += self._sums[place]
        for cell, place in places:
            self._sums[place] = cell.value

    def _finish_tile(
        self, block: Block, tile: list[list[Cell]], top: Index, panel: Index, width: int
    ) -> None:
        for i, cells in enumerate(tile):
            for j, cell in zip(range(0, width, self._lanes), cells, strict=True):
                lanes = min(self._lanes, width - j)
                total = cell.value.shuffle(range(lanes))
                self._finish(block, top + i, panel + j + Index.lanes(lanes), total)

    def _finish_rows(self, block: Block, top: Expr, bottom: Expr, sums: Index) -> None:
        for number in self._code.loop(0, bottom - top):
            row = self._part.top + Index.below(self._problem.rows, top + number)
            place = sums + Index.below(self._tiling.height, number) * self._pitch
            for column in offsets(self._code, (block.width,), self._epilogue_width):
                self._finish(block, row, column, self._sums[place + column])

    def _finish(self, block: Block, row: Index, column: Index, total: Expr) -> None:
        elements = self._frame.elements(self._within)
        self._frame.finish(self._nest, self._offset(block, row, column), elements, total)

    def _offset(self, block: Block, row: Index, column: Index) -> Index:
        return flatten((*block.batch, row, block.column + column), self._nest.shape)
