"""Chooses a contraction's register tile and cache blocks from the target's description."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ipuc.bundle.abi import aligned
from ipuc.dtypes import DType, Shape
from ipuc.ir.graph import Node, Value
from ipuc.loops.index import Index, Symbol
from ipuc.loops.target import Target
from ipuc.ops import views
from ipuc.ops.lowering import Contraction
from ipuc.schedule.panels import panel_width
from ipuc.schedule.probe import probe
from ipuc.schedule.registers import ceil_div, divisors, even, register_tile
from ipuc.schedule.steps import Blocks, Nest

_DEEPEST_BLOCK = 1024
_NEAR = 32
"""Elements. Steps of this length still fill all of a cache's sets, and are prefetched."""
_BAND = 48
"""An odd number of cache lines, so that steps of this length use all of a cache's sets."""
BAND_GRAIN = 8
"""Bands of rows that jump start at a multiple of this if they can, so no vector spans a jump."""
_GROUP_ROWS = 48
"""Their arithmetic hides the time in which weights come from memory."""
_STREAMED_DEPTH = 8
"""Rows of a right operand that is read in place: few enough for the CPU to prefetch each."""


class Problem(NamedTuple):
    """A contraction's sizes, and the ways that its operands lie."""

    dtype: DType
    rows: int
    columns: int
    depth: int
    left_by_rows: bool
    left_by_columns: bool
    right_by_rows: bool
    right_by_columns: bool
    along_depth: list[Value]
    """The operands whose neighbouring elements are neighbours in depth."""
    periods: frozenset[int]
    """The numbers of steps in depth after which an operand jumps, as a convolution's windows do."""
    left_step: float
    """How far apart the left operand's elements are in depth, between jumps."""
    rows_jump: bool
    panel_width: int | None
    """That of the panels which the right operand lies in already, if it does."""
    along_rows: Sequence[Value] = ()
    """Like `along_depth`, for neighbouring rows of the result."""
    right_stays: bool = False
    """Whether the right operand is still in the cache, from a loop's last trip."""
    is_shared: bool = True
    """Whether workers divide it among them."""
    right_blocks: int | None = None
    """The width of the blocks of columns that the right operand lies in, if it does."""

    @property
    def is_readable(self) -> bool:
        """Whether a tile can load its vectors from the right operand as it lies."""
        return self.right_by_rows and self.dtype is self.dtype.wide

    def in_panels(self, width: int) -> bool:
        """Whether the right operand lies in panels already, for tiles of this width."""
        return self.panel_width is not None or (self.is_readable and self.right_blocks == width)


class Tiling(NamedTuple):
    height: int
    """The rows of a tile. Some tiles have one fewer, so that none is left very short."""
    tiles: int
    """In each group."""
    groups: int
    """The rows are cut into so many, each of which goes through all of the right operand."""
    width: int
    """The columns of a tile, and of a panel of the right operand."""
    block_width: int
    block_depth: int
    inner_depth: Shape
    """The loops that one step of a block's own loop holds, so that none has to divide."""
    most_tiles: int
    """How many tiles' partial sums are kept while the blocks of one column go by."""
    packs_right: bool
    packs_left: bool
    band: int
    """If the left operand lies by columns: how many rows are packed at once, for some tiles."""
    streams: bool
    """Whether each block fetches the next from memory while it is in use. It is then one panel."""
    prefetches: bool
    """Whether the operands are so large that hints pay for their instructions."""
    packs_ahead: bool
    """The same, for packing the right operand. A CPU foresees little of one that is turned over."""

    @property
    def pitch(self) -> int:
        """The columns of a block's whole panels."""
        return aligned(self.block_width, self.width)

    @property
    def right_copy(self) -> int:
        """The elements of a packed block of the right operand."""
        return self.packs_right * panel_rows(self.block_depth) * self.pitch

    @property
    def left_copy(self) -> int:
        """The elements of a packed strip or band of the left operand."""
        return self.packs_left * self.block_depth * (self.band or self.height)


def panel_rows(depth: int) -> int:
    """The rows that a panel takes up: an odd number, so that each starts in another cache set."""
    return depth | 1


def problem_of(target: Target, inlined: Mapping[Value, Node], nest: Nest) -> Problem:
    assert isinstance(nest.root, Contraction)
    found, left = probe(target, inlined, nest.nodes[:1]), nest.root.left.type
    (layer,), row, column = found.reduced, *found.position[-2:]

    def periods(index: Index) -> frozenset[int]:
        each = (offset.periods(term) for term in index.terms for _, offset in found.accesses)
        return frozenset[int]().union(*each)

    def steps(index: Index) -> list[int | None]:
        return found.strides(index) if index.terms else [0] * len(found.accesses)

    def steps_between_jumps(index: Index) -> list[int | None]:
        if not (jumps := periods(index) - {1}):
            return steps(index)
        (term,) = index.terms
        assert isinstance(term, Symbol)
        run = replace(term, high=min(jumps) - 1)
        return [offset.where(term, Index.of(run)).stride(run) for _, offset in found.accesses]

    in_depth, in_rows = steps_between_jumps(layer), steps_between_jumps(row)

    def moves(along: list[int | None], unmoved_by: Index) -> set[int | None]:
        return {step for step, other in zip(along, steps(unmoved_by), strict=True) if other == 0}

    def contiguous(along: list[int | None]) -> list[Value]:
        return [value for (value, _), step in zip(found.accesses, along, strict=True) if step == 1]

    left_steps = [math.inf if step is None else abs(step) for step in moves(in_depth, column)]
    return Problem(
        left.dtype,
        nest.shape[-2],
        nest.shape[-1],
        left.shape[-1],
        left_by_rows=moves(in_depth, column) <= {0, 1},
        left_by_columns=all(period % BAND_GRAIN == 0 for period in periods(row) - {1})
        and moves(in_rows, column) - {0} == {1}
        and 1 not in left_steps,
        right_by_rows=moves(steps(column), row) <= {0, 1},
        right_by_columns=moves(in_depth, row) <= {0, 1},
        along_depth=contiguous(in_depth),
        periods=periods(layer),
        left_step=max(left_steps, default=0),
        rows_jump=bool(periods(row)),
        panel_width=panel_width(inlined, nest.nodes[0].inputs[1]),
        along_rows=contiguous(in_rows),
        right_stays=nest.weights_stay,
    )


def right_matrix(inlined: Mapping[Value, Node], product: Nest) -> Value:
    """A product's right operand, or the tensor whose rows that stacks."""
    right = product.nodes[0].inputs[1]
    while (view := inlined.get(right)) and view.op is views.reshape:
        if view.inputs[0].type.shape[-1:] != right.type.shape[-1:]:
            break
        right = view.inputs[0]
    return right


def problem_as_laid_out(
    target: Target,
    inlined: Mapping[Value, Node],
    nest: Nest,
    blocks_of: Callable[[Value], Blocks | None],
) -> Problem:
    """With what follows from the layouts of the operands."""
    problem = problem_of(target, inlined, nest)
    runs = {blocks.width for each in problem.along_depth if (blocks := blocks_of(each))}
    right = blocks_of(right_matrix(inlined, nest))
    return problem._replace(periods=problem.periods | runs, right_blocks=right and right.width)


def choose_tiling(target: Target, problem: Problem, *, in_blocks: bool) -> Tiling:
    """`in_blocks` says that the outputs lie in whatever blocks of columns this chooses."""
    dtype, rows, columns, depth = problem[:4]
    itemsize = dtype.wide.itemsize
    height, width = register_tile(
        target, target.lanes(dtype), rows, columns, problem.rows_jump, problem.panel_width
    )
    right_bytes = depth * columns * itemsize
    is_small = right_bytes <= target.cache_bytes // 8
    is_steady, in_panels = problem.panel_width is not None, problem.in_panels(width)
    # Weights that no core writes cost less to read twice than activations cost to pass around.
    is_tall = problem.is_shared and rows >= 2 * _GROUP_ROWS
    groups = 2 if is_steady and is_tall and not is_small else 1
    tiles = ceil_div(rows, groups * height)
    height = ceil_div(rows, groups * tiles)
    is_compact = is_small or columns <= 2 * width or in_panels
    in_place = in_panels or (problem.is_readable and (is_compact or tiles <= 2))
    left_strays = problem.left_step > _NEAR and depth * rows * itemsize > target.cache_bytes // 16
    streamed = _STREAMED_DEPTH * (1 if rows <= 2 else 2)
    deepest = streamed if in_place and not is_compact else _DEEPEST_BLOCK
    if not in_place or (left_strays and problem.right_blocks == width):
        # Wide blocks are packed from long runs, and the left operand less often.
        shallow = min(_DEEPEST_BLOCK // 5, target.cache_bytes // 4096)
        deepest = shallow if left_strays else _DEEPEST_BLOCK // 2
    block_depth, inner_depth = cut_depth(depth, problem.periods, deepest)
    panels = ceil_div(columns, width)
    step = width if in_panels else target.lanes(dtype)  # The finer, the more equal the blocks.
    widest = max(width, target.cache_bytes // 2 // (block_depth * step * itemsize) * step)
    left_stays = rows // groups * block_depth * itemsize <= target.cache_bytes
    by_panels = is_steady and not is_small and left_stays
    blocks = panels if by_panels else ceil_div(columns, widest)
    # Workers' columns of a row-major result would meet in every row: too often, in a tall one.
    may_split = in_blocks or not (is_small or rows > depth)
    if problem.is_shared and 2 * columns >= rows and may_split:
        # Workers then split the columns, and each keeps its part of the larger operand.
        blocks += blocks % 2
    block_width = min(columns, ceil_div(ceil_div(columns, step), blocks) * step)
    sums = 4 * target.cache_bytes // (height * block_width * itemsize)
    packs_left = dtype is not dtype.wide or (left_strays and block_width > width)
    prefetches = not in_place and min(rows, depth) * columns * itemsize > 2 * target.cache_bytes
    is_turned_from_afar = problem.right_by_columns and right_bytes >= target.cache_bytes // 4
    return Tiling(
        height=height,
        tiles=tiles,
        groups=groups,
        width=width,
        block_width=block_width,
        block_depth=block_depth,
        inner_depth=inner_depth,
        most_tiles=tiles if block_depth == depth else even(tiles, max(sums, 1)),
        packs_right=not in_place,
        packs_left=packs_left,
        band=min(_BAND, rows) if packs_left and problem.left_by_columns else 0,
        streams=by_panels and not problem.right_stays,
        prefetches=prefetches,
        packs_ahead=prefetches or is_turned_from_afar,
    )


def cut_depth(depth: int, periods: Iterable[int], deepest: int) -> tuple[int, Shape]:
    """The depth of a block, and its inner loops. No block's own loop runs over a jump."""
    inner: Shape = ()
    for period in sorted(periods):
        run = math.prod(inner)
        if run == 1 and period < depth < 2 * period:  # What follows the jump is shorter.
            return _factor_near(period, deepest), inner
        if depth % period or period % run or period in (run, depth):
            continue
        if period > deepest:
            return run * _factor_near(period // run, deepest // run), inner
        inner = (period // run, *inner)
    run = math.prod(inner)
    return run * even(depth // run, deepest // run), inner


def _factor_near(number: int, most: int) -> int:
    """The largest up to `most` or, if that is far smaller, the next."""
    factors = divisors(number)
    below = max(n for n in factors if n <= most)
    return below if 8 * below > most else next((n for n in factors if n > most), below)
