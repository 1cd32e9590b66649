"""Bitonic sorting networks, on items in vector registers."""

from collections.abc import Iterator, Sequence

from ipuc.loops.instructions import Expr

Items = tuple[Expr, ...]
"""One item in each lane. Items compare by their first word, and then by the next."""

_Stage = list[tuple[int, int]]
"""Pairs of wires. The first of each gets the lesser item."""


def precedes(a: Items, b: Items) -> Expr:
    if len(a) == 1:
        return a[0] < b[0]
    return (a[0] < b[0]) | (a[0].eq(b[0]) & precedes(a[1:], b[1:]))


def sorted_vectors(vectors: Sequence[Items]) -> list[Items]:
    """The items in order. There must be at least two vectors, and a power of two of items."""
    wires = len(vectors) * vectors[0][0].lanes
    lengths = [2 << level for level in range(wires.bit_length() - 1)]
    return _through(vectors, [stage for length in lengths for stage in _merging(wires, length)])


def merged_vectors(vectors: Sequence[Items]) -> list[Items]:
    """As `sorted_vectors`, where each half is in order already."""
    wires = len(vectors) * vectors[0][0].lanes
    return _through(vectors, list(_merging(wires, wires)))


def _merging(wires: int, length: int) -> Iterator[_Stage]:
    """The stages that make runs of this length from runs of half of it."""
    halvings = [length >> level for level in range(2, length.bit_length())]
    for flipped in (length - 1, *halvings):
        yield [(wire, wire ^ flipped) for wire in range(wires) if wire < wire ^ flipped]


def _through(vectors: Sequence[Items], stages: Sequence[_Stage]) -> list[Items]:
    """A stage leaves its lesser and greater items in separate vectors, so no lane idles."""
    lanes = vectors[0][0].lanes
    starts = range(0, len(vectors) * lanes, lanes)
    places = [(vector, lane) for vector in vectors for lane in range(lanes)]
    for stage in stages:
        for first in range(0, len(stage), lanes):
            sides = list(zip(*stage[first : first + lanes], strict=True))
            a, b = (_collected([places[wire] for wire in side]) for side in sides)
            for side, vector in zip(sides, _ordered(a, b), strict=True):
                for lane, wire in enumerate(side):
                    places[wire] = vector, lane
    return [_collected(places[start : start + lanes]) for start in starts]


def _ordered(a: Items, b: Items) -> tuple[Items, Items]:
    stays = precedes(a, b)
    return tuple(map(stays.select, a, b, strict=True)), tuple(map(stays.select, b, a, strict=True))


def _collected(places: Sequence[tuple[Items, int]]) -> Items:
    """A vector of these lanes, which in a bitonic network come from two vectors at most."""
    sources = list(dict.fromkeys(vector for vector, _ in places))
    assert len(sources) <= 2
    lanes = tuple(sources.index(vector) * len(places) + lane for vector, lane in places)
    return tuple(a.shuffle(lanes, b) for a, b in zip(sources[0], sources[-1], strict=True))
