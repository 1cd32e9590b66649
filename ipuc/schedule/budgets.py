"""Shrinks a contraction's blocks until its working memory is within what the program allows."""

import itertools
import math
from collections.abc import Sequence

from ipuc.ir.graph import Mark, innermost
from ipuc.loops.target import Target
from ipuc.ops.marks import AVAILABLE_MEMORY, SERIALIZED
from ipuc.schedule.registers import ceil_div
from ipuc.schedule.tiling import Problem, Tiling, choose_tiling, cut_depth

_SHALLOWEST = 8
"""Below this depth, a tile would spend longer on keeping its sums than on adding to them."""


def tiling_within_budget(
    target: Target, problem: Problem, marks: Sequence[Mark], *, in_blocks: bool
) -> Tiling:
    """The fastest blocks that fit what the marks allow, or else the smallest."""
    usual = choose_tiling(target, problem, in_blocks=in_blocks)
    available, serialized = innermost(marks, AVAILABLE_MEMORY), innermost(marks, SERIALIZED)
    if not (available or serialized):
        return usual
    budget = _working_bytes(problem, usual)
    if serialized:
        budget //= serialized.attributes["factor"]
    if available:
        budget = min(budget, int(available.attributes["proportion"] * target.cache_bytes))

    def ladder(mode: str, whole: int, start: int, least: int = 1) -> list[int]:
        if serialized and serialized.attributes["mode"] == mode:
            start = min(start, ceil_div(whole, serialized.attributes["factor"]))
        sizes = [start]
        while sizes[-1] >= 2 * least:
            sizes.append(ceil_div(sizes[-1], 2))
        return sizes

    panels = [ceil_div(each, usual.width) for each in (problem.columns, usual.block_width)]
    depths = ladder("reducing_dim", problem.depth, usual.block_depth, _SHALLOWEST)
    candidates = [
        usual._replace(
            most_tiles=tiles,
            band=0,
            block_depth=depth,
            inner_depth=inner,
            block_width=min(problem.columns, across * usual.width),
        )
        for tiles, (depth, inner), across in itertools.product(
            ladder("input_channels", usual.tiles, usual.most_tiles),
            [cut_depth(problem.depth, problem.periods, deepest) for deepest in depths],
            ladder("output_channels", *panels),
        )
    ]
    return min(
        candidates, key=lambda each: (max(_working_bytes(problem, each), budget), _traffic(each))
    )


def _working_bytes(problem: Problem, tiling: Tiling) -> int:
    """The sums, the packed panels of the right operand, and the packed strip of the left one."""
    waiting = tiling.most_tiles if tiling.block_depth < problem.depth else 1
    sums = waiting * tiling.height * tiling.pitch
    return (sums + tiling.right_copy + tiling.left_copy) * problem.dtype.wide.itemsize


def _traffic(tiling: Tiling) -> float:
    """The elements that a block moves for each multiplication that it makes."""
    sizes = tiling.most_tiles * tiling.height, tiling.block_depth, tiling.block_width
    return math.fsum(1 / size for size in sizes)
