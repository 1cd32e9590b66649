"""Chooses a contraction's register tile and cache blocks from the target's description."""

from typing import NamedTuple

from ipuc.dtypes import DType
from ipuc.loops.target import Target

_FMAS_PER_CYCLE = 2
_FMA_LATENCY = 4
_DEEPEST_BLOCK = 512
_STREAMED_DEPTH = 16
"""Rows of a right operand that is read in place: few enough for the CPU to prefetch each."""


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


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def choose_tiling(
    target: Target,
    dtype: DType,
    sizes: tuple[int, int, int],
    left_stride: int | None,
    right_is_contiguous: bool,
) -> Tiling:
    """`sizes` are the rows, columns and depth; `left_stride` is the left's step along the depth."""
    rows, columns, depth = sizes
    itemsize = dtype.wide.itemsize
    height, width = _register_tile(target, target.lanes(dtype), rows, columns)
    tiles = ceil_div(rows, height)
    is_small = depth * columns * itemsize <= target.cache_bytes // 8
    in_place = right_is_contiguous and dtype is dtype.wide and (is_small or tiles <= 2)
    block_depth = _even(depth, _STREAMED_DEPTH if in_place and not is_small else _DEEPEST_BLOCK)
    panels = ceil_div(columns, width)
    most_panels = max(1, target.cache_bytes // 2 // (block_depth * width * itemsize))
    if 2 * columns >= rows:
        # Workers then split the columns, and each keeps its part of the larger operand.
        most_panels = min(most_panels, ceil_div(panels, 2))
    block_width = min(columns, _even(panels, most_panels) * width)
    sums = 2 * target.cache_bytes // (height * block_width * itemsize)
    strays = left_stride != 1 and depth * rows * itemsize > target.cache_bytes // 16
    return Tiling(
        height=height,
        tiles=tiles,
        width=width,
        block_width=block_width,
        block_depth=block_depth,
        most_tiles=tiles if block_depth == depth else _even(tiles, max(sums, 1)),
        packs_right=not in_place,
        packs_left=dtype is not dtype.wide or (strays and block_width > width),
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
