"""Finds the key of one rank without sorting. Each count of the keys below a guess gives one bit."""

from collections.abc import Callable

from ipuc.dtypes import DType
from ipuc.loops.code import Code
from ipuc.loops.index import Index, chunks, count
from ipuc.loops.instructions import Expr
from ipuc.loops.lanes import combine_leading, fold
from ipuc.loops.memory import Memory


def place_of_rank(code: Code, keys: Memory, total: int, rank: int) -> Expr:
    """The first `i32` place of the `sort_key` that has this rank."""
    dtype, width = keys.dtype, 4 * code.target.lanes(keys.dtype)

    def reduced(
        term: Callable[[Index], Expr], combine: Callable[[Expr, Expr], Expr], neutral: int
    ) -> Expr:
        so_far = code.cell(code.constant(neutral, dtype, width))
        for first, lanes in chunks(code, total, width):
            terms = term(first + Index.lanes(lanes)).spread(lanes)
            so_far.value = combine_leading(so_far.value, terms, combine)
        return fold(so_far.value, combine)

    def count_below(key: Expr) -> Expr:
        return reduced(lambda at: (keys[at] < key).to(dtype), Expr.__add__, 0)

    found, bit = (code.cell(code.constant(dtype.limits[0], dtype)) for _ in range(2))
    for _ in count(code, 8 * dtype.itemsize):
        tried = found.value ^ bit.value
        found.value = (count_below(tried) <= rank).select(tried, found.value)
        bit.value = (bit.value.bitcast(dtype.unsigned) >> 1).bitcast(dtype)
    key = found.value
    first = reduced(
        lambda at: keys[at].eq(key).select(at.value_as(code, dtype), total), Expr.at_most, total
    )
    return first.to(DType.i32)
