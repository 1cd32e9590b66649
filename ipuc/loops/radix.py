"""A stable sort of many items by the bytes of their keys, the lowest byte first."""

from collections.abc import Sequence

from ipuc.loops.code import WORD, Code
from ipuc.loops.index import Index, chunks, count
from ipuc.loops.instructions import Expr
from ipuc.loops.memory import Memory

BUCKETS = 256
_AHEAD = 8
"""Words. No CPU prefetches along so many buckets by itself."""
_AT_ONCE = 4
"""Items. A load may have to wait until the address of each earlier store is known."""


def radix_sort(
    code: Code, words: Sequence[Memory], total: int, key_bytes: int, counts: Memory
) -> Index:
    """Sort the first `total` items, whose keys are the upper bytes of their first words.

    They go back and forth between there and the next `total` places. Returns where they end up.
    `counts` has room for the buckets of each byte.
    """

    def bucket(key: Expr, byte: Index) -> Index:
        shift = (byte * 8 + 64 - 8 * key_bytes).value(code)
        return byte * BUCKETS + Index.below(BUCKETS, (key ^ WORD.limits[0]) >> shift & BUCKETS - 1)

    for place in count(code, key_bytes * BUCKETS):
        counts[place] = code.word(0)
    for first, taken in chunks(code, total, 2):
        keys = [words[0][first + n] for n in range(taken)]
        for own in [bucket(key, Index(n)) for key in keys for n in range(key_bytes)]:
            counts[own] += 1
    start = code.cell(0)
    for byte in count(code, key_bytes):
        source = Index.below(total + 1, start.value)
        with code.when(counts[bucket(words[0][source], byte)] < total):  # Or all keys agree here.
            start.value = total - start.value
            end = code.cell(start.value)
            for place in count(code, BUCKETS):
                size = counts[own := byte * BUCKETS + place]
                counts[own], end.value = end.value, end.value + size
            for place, taken in chunks(code, total, _AT_ONCE):
                items = [[memory[source + place + n] for memory in words] for n in range(taken)]
                places = [_claim(counts, own) for own in [bucket(each[0], byte) for each in items]]
                for item, free in zip(items, places, strict=True):
                    for memory, word in zip(words, item, strict=True):
                        memory[at := Index.below(2 * total, free)] = word
                        memory.prefetch(at + _AHEAD)
    return Index.below(total + 1, start.value)


def _claim(counts: Memory, bucket: Index) -> Expr:
    counts[bucket] = (free := counts[bucket]) + 1
    return free
