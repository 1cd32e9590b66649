"""Attention, in memory that is linear in the length, forward and backward.

It is made of ordinary products and row-wise ops. The scheduler joins those into one kernel, in
which the scores of a few queries at a time live in scratch memory.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ipuc.dtypes import DType, Shape
from ipuc.errors import Error
from ipuc.ir.graph import Mark
from ipuc.ops.arithmetic import clip, detach, to_dtype, where, widen
from ipuc.ops.checks import FLOATS, INTEGERS, broadcast, require, stretches_to
from ipuc.ops.creation import counting
from ipuc.ops.definition import Gradients, composite
from ipuc.ops.linear import batch_matmul, flipped
from ipuc.ops.logic import equal
from ipuc.ops.marks import IN_SEQUENCE
from ipuc.ops.maths import exp
from ipuc.ops.parameters import Apart
from ipuc.ops.reductions import max_, sum_
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import concat, expand_dims, expanded, slice_

_MOST_SCORES = 1 << 17
"""In one head. Up to here a worker holds them all, and the gradient takes one pass over them."""
_NARROWEST_BAND, _MOST_BANDS = 256, 8


class _Scores(NamedTuple):
    """What the scores are made from. The operands have one batch shape, and a wide type."""

    q: Tensor
    k: Tensor
    v: Tensor
    added: Tensor | None
    visible: list[Tensor]
    scale: float
    bands: list[range]
    """Of a long causal sequence. No query sees a key of a later band, so those are skipped."""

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
        bands = _bands(shape[-1]) if causal and offset is None else []
        return cls(q, k, v, added, visible, scale, bands)

    def between(self, queries: range, keys: range) -> _Scores:
        def part(scores: Tensor) -> Tensor:
            return slice_(_rows(scores, queries), keys.start, keys.stop, axis=-1)

        q, k, v = _rows(self.q, queries), _rows(self.k, keys), _rows(self.v, keys)
        added = self.added and part(self.added)
        return _Scores(q, k, v, added, [*map(part, self.visible)], self.scale, [])

    def compute(self, by_keys: bool = False) -> Tensor:
        """A row for each query, or else for each key."""
        rows, columns = (self.k, self.q) if by_keys else (self.q, self.k)
        scores = batch_matmul(rows, flipped(columns)) * self.scale
        if self.added is not None:
            scores += flipped(self.added) if by_keys else self.added
        for visible in self.visible:
            scores = where(flipped(visible) if by_keys else visible, scores, -math.inf)
        return scores


def _bands(length: int) -> list[range]:
    count = min(length // _NARROWEST_BAND, _MOST_BANDS)
    edges = [length * number // count // 16 * 16 for number in range(count)]
    return [*itertools.starmap(range, itertools.pairwise([*edges, length]))] if count > 1 else []


def _rows(x: Tensor, rows: range) -> Tensor:
    return slice_(x, rows.start, rows.stop, axis=-2)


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

    parts = [attend(scores.between(band, range(band.stop))) for band in scores.bands]
    return concat(parts, -2) if parts else attend(scores)


@attention.differentiates
def _(g: Tensor, y: Tensor, *arguments: Any) -> Gradients:
    mask, _, offset, _ = arguments[3:]
    # The mark keeps the scores from being merged with those of the forward pass, and so kept.
    with g.builder.marked(Mark(IN_SEQUENCE, {})):
        scores, g = _Scores.of(*arguments), widen(g)
        expected = sum_(g * widen(y), -1, keepdims=True)
        if scores.bands and scores.added is None:
            found, by_mask = _gradients_in_bands(scores, g, expected), None
        else:
            *found, by_mask = _gradients(scores, g, expected, mask)
    gradients: list[Tensor | None] = [to_dtype(each, y.dtype) for each in found]
    if mask is not None:
        gradients.append(scores.added and by_mask and to_dtype(by_mask, y.dtype))
    return gradients + [None] * (offset is not None)


def _gradients(scores: _Scores, g: Tensor, expected: Tensor, mask: Tensor | None) -> list[Tensor]:
    """Those of `q`, `k`, `v` and the mask."""
    by_q, peak, factor, weights, by_scores = _by_queries(scores, g, expected)
    if math.prod(weights.shape[-2:]) <= _MOST_SCORES:
        weights, by_keys = flipped(weights), flipped(by_scores)
    else:
        weights, by_keys = _by_keys(scores, g, expected, peak, factor)
    by_mask = by_scores
    if mask is not None and mask.shape[-2:-1] in ((), (1,)):
        by_mask = flipped(sum_(by_keys, -1, keepdims=True))
    return [by_q, *_of_keys(scores, g, weights, by_keys), by_mask]


def _gradients_in_bands(scores: _Scores, g: Tensor, expected: Tensor) -> list[Tensor]:
    def of_queries(band: range) -> Sequence[Tensor]:
        part = scores.between(band, range(band.stop))
        return _by_queries(part, _rows(g, band), _rows(expected, band))[:3]

    def of_keys(band: range) -> Sequence[Tensor]:
        part = scores.between(later := range(band.start, g.shape[-2]), band)
        own, *others = (_rows(each, later) for each in (g, expected, peak, factor))
        return _of_keys(part, own, *_by_keys(part, own, *others))

    def joined(of_band: Callable[[range], Sequence[Tensor]]) -> list[Tensor]:
        return [concat([*parts], -2) for parts in zip(*map(of_band, scores.bands), strict=True)]

    by_q, peak, factor = joined(of_queries)
    return [by_q, *joined(of_keys)]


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


def _of_keys(scores: _Scores, g: Tensor, weights: Tensor, by_keys: Tensor) -> Sequence[Tensor]:
    """The gradients of `k` and `v`."""
    return batch_matmul(by_keys, scores.q) * scores.scale, batch_matmul(weights, g)
