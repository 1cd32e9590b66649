"""Softmax and attention. Those of `f16` and `bf16` are computed in `f32`."""

import math

from ipuc.dtypes import DType
from ipuc.errors import Error
from ipuc.ops.arithmetic import detach, to_dtype, where, widen
from ipuc.ops.checks import FLOATS, INTEGERS, axis_of, require
from ipuc.ops.creation import counting
from ipuc.ops.definition import composite
from ipuc.ops.logic import equal
from ipuc.ops.maths import exp, log
from ipuc.ops.parameters import Apart
from ipuc.ops.reductions import max_, sum_
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import expand_dims, expanded, swapaxes


def below_peak(x: Tensor, axis: int) -> Tensor:
    """`x`, shifted so that its exponential cannot overflow."""
    x = widen(x)
    return x - detach(max_(x, axis, keepdims=True)) if x.shape[axis_of(x, axis)] else x


@composite("softmax(f32[5, 11])", "softmax(f32[3, 5, 9], axis=1)")
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along an axis."""
    weights = exp(below_peak(x, axis))
    return to_dtype(weights * (1 / sum_(weights, axis, keepdims=True)), x.dtype)


@softmax.differentiates
def _(g: Tensor, y: Tensor, x: Tensor, axis: int) -> Tensor:
    g, y = widen(g), widen(y)
    return to_dtype(y * (g - sum_(g * y, axis, keepdims=True)), x.dtype)


@composite("log_softmax(f32[5, 11])")
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """`log(softmax(x))`, without underflow."""
    shifted = below_peak(x, axis)
    return to_dtype(shifted - log(sum_(exp(shifted), axis, keepdims=True)), x.dtype)


@composite(
    "attention(f32[2, 5, 3], f32[2, 7, 3], f32[2, 7, 4])",
    "attention(f32[5, 3], f32[5, 3], f32[5, 4], mask=f32[5, 5], causal=true)",
    "attention(f32[2, 3], f32[6, 3], f32[6, 4], mask=bool[6], causal=true, offset=3, scale=0.5)",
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
    require(FLOATS, q, k, v)
    if min(q.rank, k.rank, v.rank) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        wanted = "[..., queries, width], [..., keys, width] and [..., keys, any]"
        raise Error(f"needs {wanted}, but was given {q}, {k} and {v}")
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else scale
    scores = widen(q) @ swapaxes(widen(k), -1, -2) * scale
    if mask is not None and mask.dtype is DType.bool:
        scores = where(expanded(mask, scores.shape), scores, -math.inf)
    elif mask is not None:
        require(FLOATS, q, mask)
        scores += expanded(widen(mask), scores.shape)
    if causal:
        scores = where(_not_later(q, k, offset), scores, -math.inf)
    elif offset is not None:
        raise Error("takes an `offset` only with causal=true")
    if not k.shape[-2]:
        return to_dtype(scores @ widen(v), q.dtype)
    peak = detach(max_(scores, -1, keepdims=True))
    sees_none = equal(peak, -math.inf)
    weights = exp(scores - where(sees_none, 0, peak))
    weights *= 1 / where(sees_none, 1, sum_(weights, -1, keepdims=True))
    return to_dtype(weights @ widen(v), q.dtype)


def _not_later(q: Tensor, k: Tensor, offset: Tensor | None) -> Tensor:
    """For each query and key, whether the key's position is the query's or an earlier one."""
    queries, keys = counting(q, q.shape[-2]), counting(k, k.shape[-2])
    if offset is not None:
        require(INTEGERS, offset, role="offset")
        if offset.rank:
            raise Error(f"needs a scalar for `offset`, but was given {offset}")
        queries += to_dtype(offset, DType.i32)
    elif queries.shape != keys.shape:
        hint = f"the last query is at the last key with offset={keys.size - queries.size}"
        raise Error(f"of {q} and {k} needs an `offset` to be causal", hint=hint)
    return keys <= expand_dims(queries, -1)
