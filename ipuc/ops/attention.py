"""Attention, in memory that is linear in the length, forward and backward.

It is made of ordinary products and row-wise ops. The scheduler joins those into one kernel, in
which the scores of a few queries at a time live in scratch memory. The gradient needs them by
keys too, so it either holds a band of them, or makes them twice.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ipuc.dtypes import DType, Shape, TensorType
from ipuc.errors import Error
from ipuc.ir.graph import Mark
from ipuc.ops.arithmetic import clip, detach, to_dtype, where, widen
from ipuc.ops.checks import FLOATS, INTEGERS, broadcast, replaced, require, stretches_to
from ipuc.ops.creation import counting, filled
from ipuc.ops.definition import Gradients, composite
from ipuc.ops.linear import batch_matmul, flipped
from ipuc.ops.logic import equal
from ipuc.ops.marks import IN_SEQUENCE
from ipuc.ops.maths import exp
from ipuc.ops.parameters import Apart
from ipuc.ops.reductions import max_, sum_
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import concat, expand_dims, expanded, slice_, update_slice

_CACHED_SCORES = 1 << 17
"""In one head's band. So many stay in a worker's cache, from one product to the next."""
_MOST_HELD = 4 * _CACHED_SCORES
"""Up to here the gradient holds a band of each head, which spares it a second pass."""
_MOST_BANDS = 8
"""Each has code of its own."""
_SHORTEST_IN_BANDS = 128


class _Scores(NamedTuple):
    """What the scores are made from. The operands have one batch shape, and a wide type."""

    q: Tensor
    k: Tensor
    v: Tensor
    added: Tensor | None
    visible: list[Tensor]
    scale: float
    is_triangle: bool
    """Whether each query sees no key after the one of its own number."""

    @classmethod
    def of(
        cls,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None,
        causal: bool,
        offset: Tensor | None,
        scale: float | None,
    ) -> _Scores:
        require(FLOATS, q, k, v)
        ranks = q.rank, k.rank, v.rank
        if min(ranks) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
            wanted = "[..., queries, width], [..., keys, width] and [..., keys, any]"
            raise Error(f"needs {wanted}, but was given {q}, {k} and {v}")
        if offset is not None and not causal:
            raise Error("takes an `offset` only with causal=true")
        batch = broadcast([each.shape[:-2] for each in (q, k, v)], [q, k, v])
        shape: Shape = (*batch, q.shape[-2], k.shape[-2])
        added, visible = None, [expanded(_not_later(q, k, offset), shape)] if causal else []
        if mask is not None and not stretches_to(mask.shape, shape):
            raise Error(f"cannot broadcast the mask {mask} to the scores, {list(shape)}")
        if mask is not None and mask.dtype is DType.bool:
            visible.append(expanded(mask, shape))
        elif mask is not None:
            require(FLOATS, q, mask)
            added = expanded(widen(mask), shape)
        q, k, v = (expanded(widen(each), batch + each.shape[-2:]) for each in (q, k, v))
        scale = max(q.shape[-1], 1) ** -0.5 if scale is None else scale
        return cls(q, k, v, added, visible, scale, causal and offset is None)

    @property
    def queries(self) -> int:
        return self.q.shape[-2]

    @property
    def keys(self) -> int:
        return self.k.shape[-2]

    @property
    def bands(self) -> list[range]:
        """Of the queries. A long triangle has several, so that later bands' keys are skipped."""
        is_cut = self.is_triangle and self.queries >= _SHORTEST_IN_BANDS
        return _bands(self.queries, math.isqrt(self.queries // 16) if is_cut else 1)

    def seen_by(self, band: range) -> _Scores:
        return self.between(band, range(band.stop if self.is_triangle else self.keys))

    def between(self, queries: range, keys: range) -> _Scores:
        def part(scores: Tensor) -> Tensor:
            return _rows(_rows(scores, queries), keys, axis=-1)

        q, k, v = _rows(self.q, queries), _rows(self.k, keys), _rows(self.v, keys)
        added = self.added and part(self.added)
        return _Scores(q, k, v, added, [*map(part, self.visible)], self.scale, False)

    def compute(self, by_keys: bool = False) -> Tensor:
        """A row for each query, or else for each key."""
        rows, columns = (self.k, self.q) if by_keys else (self.q, self.k)
        scores = batch_matmul(rows, flipped(columns)) * self.scale
        if self.added is not None:
            scores += flipped(self.added) if by_keys else self.added
        for visible in self.visible:
            scores = where(flipped(visible) if by_keys else visible, scores, -math.inf)
        return scores


def _bands(length: int, wanted: int) -> list[range]:
    count = max(min(wanted, _MOST_BANDS, length // 16), 1)
    edges = [length * number // count // 16 * 16 for number in range(count)]
    return [*itertools.starmap(range, itertools.pairwise([*edges, length]))]


def _rows(x: Tensor, rows: range, axis: int = -2) -> Tensor:
    return slice_(x, rows.start, rows.stop, axis=axis)


def _softmax_parts(scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's peak, the exponentials below it, and the factor that makes their sum 1."""
    peak = detach((max_ if scores.shape[-1] else sum_)(scores, -1, keepdims=True))
    peak = where(equal(peak, -math.inf), 0, peak)
    weights = exp(scores - peak)
    total = sum_(weights, -1, keepdims=True)
    return peak, weights, 1 / where(equal(total, 0), 1, total)


def _not_later(q: Tensor, k: Tensor, offset: Tensor | None) -> Tensor:
    """For each query and key, whether the key's position is the query's or an earlier one."""
    queries, keys = counting(q, q.shape[-2]), counting(k, k.shape[-2])
    if offset is not None:
        require(INTEGERS, offset, role="offset")
        if offset.rank:
            raise Error(f"needs a scalar for `offset`, but was given {offset}")
        # Beyond these bounds, each query sees every key or none.
        queries += to_dtype(clip(to_dtype(offset, DType.f64), -queries.size, keys.size), DType.i32)
    elif queries.shape != keys.shape:
        hint = f"the last query is at the last key with offset={keys.size - queries.size}"
        raise Error(f"of {q} and {k} needs an `offset` to be causal", hint=hint)
    return keys <= expand_dims(queries, -1)


@composite(
    "attention(f32[2, 5, 3], f32[2, 7, 3], f32[2, 7, 4])",
    "attention(f32[5, 3], f32[5, 3], f32[5, 4], mask=f32[5, 5], causal=true)",
    "attention(f32[2, 3], f32[6, 3], f32[6, 4], mask=bool[6], causal=true, offset=3, scale=0.5)",
    "attention(f32[2, 2, 3, 2], f32[2, 1, 4, 2], f32[4, 3], mask=f32[2, 1, 1, 4])",
)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Apart | None = None,
    causal: bool = False,
    offset: Apart | None = None,
    scale: float | None = None,
) -> Tensor:
    """`softmax(q @ kᵀ * scale) @ v`, for `[..., length, width]`; by default over `sqrt(width)`.

    A boolean `mask` is true where a query may see a key, and a float one is added to the scores.
    With `causal`, a query sees no later key; `offset` is the first query's position, and is needed
    if the lengths differ. A query that sees no key gives zeros.
    """
    scores = _Scores.of(q, k, v, mask, causal, offset, scale)

    def attend(part: _Scores) -> Tensor:
        _, weights, factor = _softmax_parts(part.compute())
        return to_dtype(batch_matmul(weights, part.v) * factor, q.dtype)

    return concat([attend(scores.seen_by(band)) for band in scores.bands], -2)


@attention.differentiates
def _(g: Tensor, y: Tensor, *arguments: Any) -> Gradients:
    mask, _, offset, _ = arguments[3:]
    # The mark keeps the scores from being merged with those of the forward pass, and so kept.
    with g.builder.marked(Mark(IN_SEQUENCE, {})):
        scores, g = _Scores.of(*arguments), widen(g)
        expected = sum_(g * widen(y), -1, keepdims=True)
        if scores.added is not None:  # Its gradient has a place for each score.
            scores = scores._replace(is_triangle=False)
        wanted = math.ceil(scores.queries * scores.keys / _CACHED_SCORES)
        bands = _bands(scores.queries, max(wanted, len(scores.bands)))
        if max(map(len, bands)) * scores.keys <= _MOST_HELD:
            (*found, by_each_key), by_scores = _in_one_pass(scores, g, expected, bands)
        else:
            (*found, by_each_key), by_scores = _in_two_passes(scores, g, expected)
        by_mask = None
        if mask is not None and scores.added is not None:
            is_one_row = mask.shape[-2:-1] in ((), (1,))
            by_mask = flipped(by_each_key) if is_one_row else concat(by_scores, -2)
    gradients = [*found, *[by_mask] * (mask is not None), *[None] * (offset is not None)]
    return [each and to_dtype(each, y.dtype) for each in gradients]


type _Found = tuple[list[Tensor], list[Tensor]]
"""The gradient of `q` and those of `_of_keys`; and that of the scores, in bands."""


class _Assembly:
    """Tensors that are made band by band. Each part goes to its place as soon as it is made."""

    def __init__(self, count: int, add: bool = False) -> None:
        self._count, self._add = count, add
        self.wholes: list[Tensor] = []

    def put(self, band: range, *parts: Tensor) -> None:
        if len(band) == self._count and not self.wholes:
            self.wholes = list(parts)
            return
        types = (
            TensorType(part.dtype, replaced(part.shape, part.rank - 2, self._count))
            for part in parts
        )
        wholes = self.wholes or [filled(parts[0], 0, type) for type in types]
        self.wholes = [
            update_slice(whole, part, band.start, band.stop, axis=-2, add=self._add)
            for whole, part in zip(wholes, parts, strict=True)
        ]


def _in_one_pass(scores: _Scores, g: Tensor, expected: Tensor, bands: list[range]) -> _Found:
    """Each band of queries adds its share to the gradients of the keys that it sees."""
    of_queries, of_keys = _Assembly(scores.queries), _Assembly(scores.keys, add=True)
    of_bands = []
    for band in reversed(bands):  # The last one sees all the keys.
        part, own = scores.seen_by(band), _rows(g, band)
        by_q, _, _, weights, by_scores = _by_queries(part, own, _rows(expected, band))
        of_queries.put(band, by_q)
        of_keys.put(range(part.keys), *_of_keys(part, own, flipped(weights), flipped(by_scores)))
        of_bands.append(by_scores)
    return of_queries.wholes + of_keys.wholes, of_bands[::-1]


def _in_two_passes(scores: _Scores, g: Tensor, expected: Tensor) -> _Found:
    """The scores are made again for the keys, so that no more than a few rows are ever held."""
    of_queries, of_keys, of_bands = _Assembly(scores.queries), _Assembly(scores.keys), []
    for band in scores.bands:
        part, own = scores.seen_by(band), _rows(g, band)
        by_q, peak, factor, _, by_scores = _by_queries(part, own, _rows(expected, band))
        of_queries.put(band, by_q, peak, factor)
        of_bands.append(by_scores)
    by_q, peak, factor = of_queries.wholes
    for band in scores.bands if scores.is_triangle else [range(scores.keys)]:
        part = scores.between(later := range(band.start, scores.queries), band)
        own, *others = (_rows(each, later) for each in (g, expected, peak, factor))
        of_keys.put(band, *_of_keys(part, own, *_by_keys(part, own, *others)))
    return [by_q, *of_keys.wholes], of_bands


def _by_queries(scores: _Scores, g: Tensor, expected: Tensor) -> Sequence[Tensor]:
    """The gradient of `q`; each row's peak and factor; the weights; and the scores' gradient."""
    peak, weights, factor = _softmax_parts(scores.compute())
    weights *= factor
    by_scores = weights * (batch_matmul(g, flipped(scores.v)) - expected)
    return batch_matmul(by_scores, scores.k) * scores.scale, peak, factor, weights, by_scores


def _by_keys(
    scores: _Scores, g: Tensor, expected: Tensor, peak: Tensor, factor: Tensor
) -> tuple[Tensor, Tensor]:
    """The weights and the scores' gradient again, with a row for each key."""
    weights = exp(scores.compute(by_keys=True) - flipped(peak)) * flipped(factor)
    return weights, weights * (batch_matmul(scores.v, flipped(g)) - flipped(expected))


def _of_keys(scores: _Scores, g: Tensor, weights: Tensor, by_keys: Tensor) -> list[Tensor]:
    """The gradients of `k` and `v`, and that of each key's scores together."""
    by_k, by_v = batch_matmul(by_keys, scores.q) * scores.scale, batch_matmul(weights, g)
    return [by_k, by_v, sum_(by_keys, -1, keepdims=True)]
