"""Work across the lanes of vectors."""

from collections.abc import Callable, Sequence

from ipuc.loops.instructions import Expr


def fold(vector: Expr, combine: Callable[[Expr, Expr], Expr]) -> Expr:
    """Combine all lanes into a scalar, half with half."""
    if vector.lanes == 1:
        return vector
    half = 1 << (vector.lanes - 1).bit_length() - 1
    low, high = vector.shuffle(range(half)), vector.shuffle(range(half, vector.lanes))
    return fold(combine_leading(low, high, combine), combine)


def combine_leading(vector: Expr, part: Expr, combine: Callable[[Expr, Expr], Expr]) -> Expr:
    """Combine a narrower `part` into the first lanes of `vector`."""
    if part.lanes == vector.lanes:
        return combine(vector, part)
    lanes = range(vector.lanes)
    combined = combine(vector, part.shuffle(tuple(lane % part.lanes for lane in lanes)))
    chosen = tuple(lane if lane < part.lanes else vector.lanes + lane for lane in lanes)
    return combined.shuffle(chosen, vector)


def transposed(rows: Sequence[Expr]) -> list[Expr]:
    """The columns of a square of vectors, whose side is a power of two."""
    rows, side = list(rows), len(rows)
    distance = side // 2
    while distance:
        # Swap the two off-diagonal quarters of every square of side `2 * distance`.
        kept = tuple(side + n - distance if n & distance else n for n in range(side))
        moved = tuple(lane + distance for lane in kept)
        for top in range(side):
            if not top & distance:
                upper, lower = rows[top], rows[top + distance]
                rows[top] = upper.shuffle(kept, lower)
                rows[top + distance] = upper.shuffle(moved, lower)
        distance //= 2
    return rows
