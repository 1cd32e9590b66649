"""Chooses a contraction's register tile."""

import math

from ipuc.loops.target import Target

_FMAS_PER_CYCLE = 2
_FMA_LATENCY = 4


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def even(total: int, most: int) -> int:
    """The size of the fewest parts of at most `most`, made as equal as can be."""
    return ceil_div(total, ceil_div(total, most))


def divisors(number: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return small + [number // n for n in reversed(small)]


def register_tile(
    target: Target,
    lanes: int,
    rows: int,
    columns: int,
    rows_jump: bool,
    width: int | None = None,
    *,
    is_near: bool = False,
) -> tuple[int, int]:
    """The tile that takes the fewest cycles. R rows by V vectors need R·V + V + 1 registers.

    `is_near` says that each panel of the right operand serves all tiles, before the next is read.
    """
    vectors = ceil_div(columns, lanes)
    per_row = 1 / 6 if rows_jump else 1 / 16  # Each then has an address of its own to keep.
    per_vector = 1 / 8 if is_near and not rows_jump else 1 / 4

    def cycles(height: float, across: int) -> float:
        issue = max(height * across, height + across) / _FMAS_PER_CYCLE
        issue += height * per_row + across * per_vector
        return max(issue, _FMA_LATENCY + 0.5) if across else 0

    def total(tile: tuple[int, int]) -> float:
        tiles, (panels, rest) = ceil_div(rows, tile[0]), divmod(vectors, tile[1])
        return tiles * (panels * cycles(rows / tiles, tile[1]) + cycles(rows / tiles, rest))

    heights = {
        across: min((target.registers - 1 - across) // across, 12)
        for across in range(1, min(vectors, target.registers // 2 - 1, 8) + 1)
        if width in (None, across * lanes)
    }
    height, across = min(
        ((even(rows, most), across) for across, most in heights.items()), key=total
    )
    return height, across * lanes
