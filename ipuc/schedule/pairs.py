"""A product of `bf16`s as one of half the depth, with two elements in the bits of each `f32`."""

from collections.abc import Callable

from ipuc.dtypes import DType
from ipuc.loops.index import Index
from ipuc.loops.instructions import Expr
from ipuc.loops.target import Target
from ipuc.schedule.registers import ceil_div
from ipuc.schedule.tiling import Problem

_NARROWEST = 4
"""Lanes, of the instruction."""


def in_pairs(target: Target, problem: Problem) -> Problem | None:
    """None unless the CPU gains by it, and no pair would lie across a jump."""
    periods = problem.periods - {1}
    is_even = not any(each % 2 for each in (problem.depth, *periods))
    if not (target.dots_pairs and problem.dtype is DType.bf16 and is_even):
        return None
    return problem._replace(
        depth=problem.depth // 2,
        periods=frozenset(each // 2 for each in periods),
        left_step=2 * problem.left_step,
    )


def pair_at(element: Callable[[Index], Expr], k: Index) -> Expr:
    """The elements `2k` and `2k + 1`. The lanes of `k`, if it has any, are neighbours."""
    if (lanes := k.width) == 1:
        low, high = element(k * 2), element(k * 2 + 1)
    else:
        both = element((k - Index.lanes(lanes)) * 2 + Index.lanes(2 * lanes)).spread(2 * lanes)
        low, high = (both.shuffle(range(first, 2 * lanes, 2)) for first in (0, 1))
    return (low.bitcast(DType.u32) >> 16 | high.bitcast(DType.u32)).bitcast(DType.f32)


def dot_pairs(left: Expr, right: Expr, total: Expr) -> Expr:
    lanes = total.lanes
    whole = _NARROWEST << (ceil_div(lanes, _NARROWEST) - 1).bit_length()
    a, b, c = (each.repeated(whole) for each in (left, right, total))
    return a.apply("dot_pairs", b, c).shuffle(range(lanes))
