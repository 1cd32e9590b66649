"""Where the tiles of a matrix product read its operands: in place, or in packed copies.

Where a kernel's other nests come between a worker's tasks, it keeps all the packed blocks of the
right operand for the next.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

from ipuc.loops.index import Index, Indices
from ipuc.loops.instructions import Expr
from ipuc.ops.lowering import Contraction
from ipuc.ops.marks import MEMORY_LIMITS
from ipuc.schedule.elements import lowering_of
from ipuc.schedule.frame import Frame
from ipuc.schedule.packing import Depth, Matrix, Panels, pack_band, pack_strip
from ipuc.schedule.pairs import pair_at
from ipuc.schedule.registers import ceil_div
from ipuc.schedule.steps import Nest, Part
from ipuc.schedule.tiling import BAND_GRAIN, Problem, Tiling

_MOST_KEPT = 8
"""Of a packed right operand that a worker keeps from task to task, in sizes of its cache."""


class Block(NamedTuple):
    """A block of the right operand."""

    batch: Indices
    column: Index
    width: int
    layer: Index
    depth: Depth
    ahead: Callable[[Index, int, Expr], None] | None = None
    """Fetches weights that come later, at some steps in depth of a tile with this number."""


class Operands:
    def __init__(
        self,
        frame: Frame,
        nest: Nest,
        part: Part,
        problem: Problem,
        tiling: Tiling,
        is_paired: bool,
        starts: Expr | None,
    ) -> None:
        """If this runs for several parts of one matrix in turn, `starts` holds for the first."""
        self._frame, self._code, self._within = frame, frame.code, frame.code.block
        self._node, self._top, self._is_paired = nest.nodes[0], part.top, is_paired
        self._problem, self._tiling = problem, tiling
        dtype, target = problem.dtype.wide, frame.code.target
        self._lanes = target.lanes(problem.dtype)
        aligns_bands = problem.rows_jump or any(map(frame.blocks_of, problem.along_rows))
        self._grain = math.gcd(part.rows, BAND_GRAIN) if aligns_bands else 1
        self._layers = ceil_div(problem.depth, tiling.block_depth)
        whole = tiling.right_copy * self._layers * ceil_div(problem.columns, tiling.block_width)
        is_small = whole * dtype.itemsize <= _MOST_KEPT * target.cache_bytes
        is_limited = any(mark.kind in MEMORY_LIMITS for mark in self._node.marks)
        self._starts = starts if is_small and not is_limited else None
        """None if it keeps no blocks."""
        self._packed = frame.scratch_memory(
            dtype, tiling.right_copy if self._starts is None else whole
        )
        self._strip = frame.scratch_memory(dtype, tiling.left_copy)

    def in_place(self, block: Block, top: Index, hinting: bool = False) -> tuple[Matrix, Matrix]:
        """Both, counted from the corners of a tile's rows and of a block."""

        def product() -> Contraction:
            elements = self._frame.hints() if hinting else self._frame.elements(self._within)
            lowering = lowering_of(self._node, elements)
            assert isinstance(lowering, Contraction)
            return lowering

        def step(element: Callable[[Index], Expr], k: Index) -> Expr:
            k += block.layer
            if block.depth.last < block.depth.trips and not block.depth.inner:
                # Its terms' bounds overshoot, so a view would divide it at every step.
                lanes = Index.lanes(k.width)
                k = Index.below(self._problem.depth - lanes.high, (k - lanes).value(self._code))
                k += lanes
            return pair_at(element, k) if self._is_paired else element(k)

        return (
            lambda i, k: step(lambda k: product().left[(*block.batch, top + i, k)], k),
            lambda k, j: step(lambda k: product().right[(*block.batch, k, block.column + j)], k),
        )

    def packed_right(self, block: Block) -> Panels:
        """They hold the block, if the tiling says to pack it."""
        tiling = self._tiling
        panels = Panels(self._packed, self._kept_at(block), tiling.width, self._lanes, block.depth)
        if tiling.packs_right:
            right, ahead = (self.in_place(block, Index(), hinting)[1] for hinting in (False, True))
            pack = panels.pack_columns if self._problem.right_by_columns else panels.pack_rows
            with nullcontext() if self._starts is None else self._code.when(self._starts):
                pack(right, block.width, ahead if tiling.packs_ahead else None)
        return panels

    def _kept_at(self, block: Block) -> Index:
        if self._starts is None:
            return Index()
        across, _ = divmod(block.column, self._tiling.block_width)
        down, _ = divmod(block.layer, self._tiling.block_depth)
        return (across * self._layers + down) * self._tiling.right_copy

    def band(self, block: Block, first: Expr, turn: Expr) -> Expr:
        """The first row of the band that holds a tile's. The first such tile packs it."""
        tiling, rows, grain = self._tiling, self._problem.rows, self._grain
        slack = grain - 1 if tiling.band < rows else 0
        within = turn % ((tiling.band - slack) // tiling.height)
        tiles, last = tiling.groups * tiling.tiles, (rows - tiling.band) // grain
        top = ((first + turn - within) * rows / (tiles * grain)).at_most(last)
        with self._code.when(within.eq(0)):
            start = self._top + Index.below(last + 1, top) * grain
            left, ahead = (self.in_place(block, start, hinting)[0] for hinting in (False, True))
            lanes = self._lanes if grain == 1 else min(grain, self._lanes)
            pack_band(self._strip, left, ahead, tiling.band, lanes, block.depth)
        return top * grain

    def left(self, block: Block, top: Index, height: int, in_band: Expr | None) -> Matrix:
        """A tile's rows."""
        tiling, (left, _) = self._tiling, self.in_place(block, top)
        if in_band is not None:
            start = Index.below(tiling.band, in_band)
            return lambda i, k: self._strip[start + k * tiling.band + i]
        if not tiling.packs_left:
            return left
        ahead, _ = self.in_place(block, top, hinting=True)
        return pack_strip(self._strip, left, ahead, height, block.depth, self._problem)
