"""Sources that feed an array: in order, over and over, or shuffled.

The array's values are known to fit the stream. They are converted a window at a time, so that a
mapped file of any size, element type and layout is fed in flat memory.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from ipuc.arrays import release_pages
from ipuc.bundle.signature import Source
from ipuc.dtypes import Array
from ipuc.runtime.feeding.cutting import Cut
from ipuc.runtime.feeding.windows import SMALL_WINDOW_BYTES, capacity

_SHUFFLED_AT_ONCE = 8192
"""Short epochs are shuffled together, up to about this many rows."""


def in_order(array: Array, cut: Cut, transfers: int, passes: int | None) -> Source:
    """The array's first `transfers` transfers, `passes` times over, or without end."""
    if transfers == 0:
        return
    pieces = array.reshape(cut.pieces, *cut.piece_shape)
    if transfers > capacity(cut.port.together):
        for _ in itertools.count() if passes is None else range(passes):
            yield from _one_pass(pieces, cut, transfers)
        return
    (window,) = _one_pass(pieces, cut, transfers)
    copies = max(1, capacity(cut.port.together, SMALL_WINDOW_BYTES) // transfers)
    copies = min(copies, passes or copies)
    if copies > 1:
        window = np.tile(window, (copies, *[1] * cut.port.together.rank))
    if passes is None:
        yield from itertools.repeat(window)
    else:
        for done in range(0, passes, copies):
            yield window[: min(copies, passes - done) * transfers]


def shuffled(array: Array, cut: Cut, transfers: int, epochs: int, seed: int) -> Source:
    """Like `in_order`, with the array's first axis in a new order in each epoch."""
    if transfers == 0:
        return
    pieces = array.reshape(cut.pieces, *cut.piece_shape)
    together = cut.pieces // len(array)  # More than 1 where there are several leading axes.
    for orders in _permutations(len(array), epochs, seed):
        indices = orders[:, :, np.newaxis] * together + np.arange(together)
        indices = _stretch(indices.reshape(len(orders), -1).T, transfers * cut.per_transfer)
        indices = indices.T.ravel()
        for start, stop in _stretches(cut, len(orders) * transfers):
            yield _as_window(pieces[_own(indices[start:stop], cut)], cut)
            release_pages(array)


def after(source: Source, transfers: int) -> Source:
    """A source without its first transfers."""
    for window in source:
        if transfers < len(window):
            yield window[transfers:]
        transfers = max(0, transfers - len(window))


def _permutations(length: int, epochs: int, seed: int) -> Iterator[Array]:
    """Blocks of orders, a row to an epoch.

    An epoch's order depends on nothing but the length and the seed, so inputs stay paired.
    """
    block = max(1, _SHUFFLED_AT_ONCE // length)
    for first in range(0, epochs, block):
        identity = np.tile(np.arange(length), (min(block, epochs - first), 1))
        yield np.random.default_rng([seed, first]).permuted(identity, axis=1, out=identity)


def _one_pass(pieces: Array, cut: Cut, transfers: int) -> Source:
    for start, stop in _stretches(cut, transfers):
        first = min(start, cut.pieces - 1)  # A window may hold nothing but padding.
        yield _as_window(_own(_stretch(pieces[first:stop], stop - start), cut), cut)
        release_pages(pieces)


def _stretches(cut: Cut, transfers: int) -> Iterator[tuple[int, int]]:
    """The range of pieces in each window."""
    total = transfers * cut.per_transfer
    step = capacity(cut.port.together) * cut.per_transfer
    for start in range(0, total, step):
        yield start, min(start + step, total)


def _stretch(rows: Array, length: int) -> Array:
    """Trim or pad. Padding repeats the last row: unlike zeros, it is surely valid data."""
    if length <= len(rows):
        return rows[:length]
    return np.concatenate([rows, np.repeat(rows[-1:], length - len(rows), axis=0)])


def _own(pieces: Array, cut: Cut) -> Array:
    """The pieces that this process's replicas take, with an axis for the transfers."""
    counts = len(pieces) // cut.per_transfer, cut.port.share.replicas, cut.per_replica
    return cut.port.own(pieces.reshape(*counts, *pieces.shape[1:]))


def _as_window(pieces: Array, cut: Cut) -> Array:
    dtype, shape = cut.port.together
    window = np.require(pieces, dtype.numpy, ["C_CONTIGUOUS", "ALIGNED"])
    return window.reshape(len(pieces), *shape)
