"""Chooses a contraction's register tile and cache blocks from the target's description."""

from collections.abc import Mapping
from typing import NamedTuple

from ipuc.dtypes import DType
from ipuc.ir.graph import Node, Value
from ipuc.loops.index import Index
from ipuc.loops.target import Target
from ipuc.ops.lowering import Contraction
from ipuc.schedule.probe import probe
from ipuc.schedule.steps import Nest

_FMAS_PER_CYCLE = 2
_FMA_LATENCY = 4
_DEEPEST_BLOCK = 1024
_STREAMED_DEPTH = 8
"""Rows of a right operand that is read in place: few enough for the CPU to prefetch each."""


class Problem(NamedTuple):
    """A contraction's sizes, and the ways that its operands lie."""

    dtype: DType
    rows: int
    columns: int
    depth: int
    left_by_rows: bool
    right_by_rows: bool
    right_by_columns: bool
    along_depth: list[Value]
    """The operands whose neighbouring elements are neighbours in depth."""


class Tiling(NamedTuple):
    height: int
    """The rows of a tile. Some tiles have one fewer, so that none is left very short."""
    tiles: int
    width: int
    """The columns of a tile, and of a panel of the right operand."""
    block_width: int
    block_depth: int
    most_tiles: int
    """How many tiles' partial sums are kept while the blocks of one column go by."""
    packs_right: bool
    packs_left: bool
    prefetches: bool
    """Whether the operands are so large that hints pay for their instructions."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def problem_of(target: Target, inlined: Mapping[Value, Node], nest: Nest) -> Problem:
    assert isinstance(nest.root, Contraction)
    found, left = probe(target, inlined, nest.nodes[:1]), nest.root.left.type
    (layer,), row, column = found.reduced, *found.position[-2:]

    def steps(index: Index) -> list[int | None]:
        return found.strides(index) if index.terms else [0] * len(found.accesses)

    def is_contiguous(along: Index, unmoved_by: Index) -> bool:
        pairs = zip(steps(along), steps(unmoved_by), strict=True)
        return {step for step, other in pairs if other == 0} <= {0, 1}

    accesses = zip(found.accesses, steps(layer), strict=True)
    return Problem(
        left.dtype,
        nest.shape[-2],
        nest.shape[-1],
        left.shape[-1],
        left_by_rows=is_contiguous(layer, column),
        right_by_rows=is_contiguous(column, row),
        right_by_columns=is_contiguous(layer, row),
        along_depth=[value for (value, _), step in accesses if step == 1],
    )


def choose_tiling(target: Target, problem: Problem, *, in_blocks: bool, run: int = 0) -> Tiling:
    """`in_blocks` says that the outputs lie in whatever blocks of columns this chooses.

    With `run`, an operand is contiguous for only that many steps in depth.
    """
    dtype, rows, columns, depth = problem[:4]
    itemsize = dtype.wide.itemsize
    height, width = _register_tile(target, target.lanes(dtype), rows, columns)
    tiles = ceil_div(rows, height)
    is_small = depth * columns * itemsize <= target.cache_bytes // 8
    in_place = problem.right_by_rows and dtype is dtype.wide and (is_small or tiles <= 2)
    streamed = _STREAMED_DEPTH * (1 if rows <= 2 else 2)
    block_depth = _even(depth, streamed if in_place and not is_small else _DEEPEST_BLOCK)
    panels = ceil_div(columns, width)
    most_panels = max(1, target.cache_bytes // 2 // (block_depth * width * itemsize))
    blocks = ceil_div(panels, most_panels)
    if 2 * columns >= rows and (in_blocks or not is_small):
        # Workers then split the columns, and each keeps its part of the larger operand.
        blocks += blocks % 2
    block_width = min(columns, ceil_div(panels, blocks) * width)
    if run and (run < block_depth or run % block_depth):
        block_depth = max(each for each in range(1, block_depth + 1) if run % each == 0)
    sums = 4 * target.cache_bytes // (height * block_width * itemsize)
    left_is_large = depth * rows * itemsize > target.cache_bytes // 16
    strays = not problem.left_by_rows and left_is_large and block_width > width
    return Tiling(
        height=height,
        tiles=tiles,
        width=width,
        block_width=block_width,
        block_depth=block_depth,
        most_tiles=tiles if block_depth == depth else _even(tiles, max(sums, 1)),
        packs_right=not in_place,
        packs_left=dtype is not dtype.wide or strays,
        prefetches=not in_place and min(rows, depth) * columns * itemsize > 2 * target.cache_bytes,
    )


def _even(total: int, most: int) -> int:
    """The size of the fewest parts of at most `most`, made as equal as can be."""
    return ceil_div(total, ceil_div(total, most))


def _register_tile(target: Target, lanes: int, rows: int, columns: int) -> tuple[int, int]:
    """The tile that takes the fewest cycles. R rows by V vectors need R·V + V + 1 registers."""
    vectors = ceil_div(columns, lanes)

    def cycles(height: float, across: int) -> float:
        # The right operand comes from further away, so fewer of its vectors are better.
        issue = max(height * across, height + across) / _FMAS_PER_CYCLE + height / 16 + across / 4
        return max(issue, _FMA_LATENCY + 0.5) if across else 0

    def total(tile: tuple[int, int]) -> float:
        tiles, (panels, rest) = ceil_div(rows, tile[0]), divmod(vectors, tile[1])
        return tiles * (panels * cycles(rows / tiles, tile[1]) + cycles(rows / tiles, rest))

    heights = {
        across: min((target.registers - 1 - across) // across, 12)
        for across in range(1, min(vectors, target.registers // 2 - 1, 8) + 1)
    }
    height, across = min(
        ((_even(rows, most), across) for across, most in heights.items()), key=total
    )
    return height, across * lanes
