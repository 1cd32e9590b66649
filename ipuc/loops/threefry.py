"""Threefry-2x32 with 20 rounds: a keyed permutation of 64-bit counters, whose outputs look random.

From Salmon and others, "Parallel random numbers: as easy as 1, 2, 3" (SC11). It only adds, shifts
and xors 32-bit words, which every vector unit can do. Word `n` of a key's *sequence* is word
`n % 2` of the block for the counter `n // 2`.
"""

import numpy as np

from ipuc.dtypes import Array, DType
from ipuc.loops.index import Index
from ipuc.loops.instructions import Expr

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def threefry[Words: (Expr, Array)](
    key: tuple[Words, Words], counter: tuple[Words, Words]
) -> tuple[Words, Words]:
    """One block, from `u32` words that are all arrays or all generated code."""
    keys = key[0], key[1], key[0] ^ key[1] ^ _PARITY
    a, b = counter[0] + keys[0], counter[1] + keys[1]
    for group in range(1, 6):
        for places in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = (b << places | b >> 32 - places) ^ a
        a, b = a + keys[group % 3], b + (keys[(group + 1) % 3] + group)
    return a, b


def first_words(key: Array, count: int) -> Array:
    """The start of a key's sequence."""
    blocks = np.arange(-(-count // 2), dtype=np.uint64)
    counter = blocks.astype(np.uint32), (blocks >> 32).astype(np.uint32)
    return np.stack(threefry((key[:1], key[1:]), counter), axis=1).reshape(-1)[:count]


def word_at(key: tuple[Expr, Expr], place: Index) -> Expr:
    """The word of a key's sequence at a place, in each lane."""
    first, step = place.by_lane() or (place, 0)
    block, half = divmod(first, 2)
    if step == 1 and not half.terms:  # Neighbouring lanes share a block.
        halves = range(half.constant, half.constant + place.width)
        a, b = _block(key, block + Index.lanes(halves[-1] // 2 + 1))
        return a.shuffle(tuple(n // 2 + n % 2 * a.lanes for n in halves), b)
    block, half = divmod(place, 2)
    a, b = _block(key, block)
    if not half.terms:
        return b if half.constant else a
    return half.value_as(a.code, DType.u32).eq(0).select(a, b)


def _block(key: tuple[Expr, Expr], number: Index) -> tuple[Expr, Expr]:
    code, u32 = key[0].code, DType.u32
    high = (number.value(code) >> 32).to(u32) if number.high >> 32 else code.constant(0, u32)
    return threefry(key, (number.value_as(code, u32), high))
