"""Softmax, attention, normalisation and losses. Those of `f16` and `bf16` are computed in `f32`."""

import math

from ipuc.dtypes import DType
from ipuc.errors import Error
from ipuc.ops.arithmetic import cast, detach, maximum, to_dtype, where, widen
from ipuc.ops.checks import FLOATS, INTEGERS, axis_of, require
from ipuc.ops.creation import counting
from ipuc.ops.definition import Gradients, composite
from ipuc.ops.indexing import in_range
from ipuc.ops.logic import demand, equal
from ipuc.ops.maths import exp, log, rsqrt
from ipuc.ops.parameters import Apart
from ipuc.ops.reductions import LossReduction, max_, mean, reduce_loss, sum_
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import expand_dims, expanded, reshaped, swapaxes


def _below_peak(x: Tensor, axis: int) -> Tensor:
    """`x`, shifted so that its exponential cannot overflow."""
    x = widen(x)
    return x - detach(max_(x, axis, keepdims=True)) if x.shape[axis_of(x, axis)] else x


@composite("softmax(f32[5, 11])", "softmax(f32[3, 5, 9], axis=1)")
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along an axis."""
    weights = exp(_below_peak(x, axis))
    return to_dtype(weights * (1 / sum_(weights, axis, keepdims=True)), x.dtype)


@softmax.differentiates
def _(g: Tensor, y: Tensor, x: Tensor, axis: int) -> Tensor:
    g, y = widen(g), widen(y)
    return to_dtype(y * (g - sum_(g * y, axis, keepdims=True)), x.dtype)


@composite("log_softmax(f32[5, 11])")
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """`log(softmax(x))`, without underflow."""
    shifted = _below_peak(x, axis)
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


def _standardised(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Each row with mean 0 and variance 1, and the factor that it was scaled by."""
    x = widen(x)
    centred = x - mean(x, -1, keepdims=True)
    factor = rsqrt(mean(centred * centred, -1, keepdims=True) + eps)
    return centred * factor, factor


@composite("layer_norm(f32[5, 11], f32[11], f32[11])", "layer_norm(f32[2, 3, 9])")
def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """`x` with mean 0 and variance 1 along its last axis, times `weight`, plus `bias`."""
    given = [each for each in (weight, bias) if each is not None]
    require(FLOATS, x, *given)
    if not x.rank:
        raise Error(f"needs at least one axis, but was given {x}")
    for each in given:
        if each.shape not in ((), x.shape[-1:]):
            raise Error(f"needs a weight and a bias as long as a row of {x}, but was given {each}")
    if not eps >= 0:
        raise Error(f"needs an `eps` that is not negative, but was given {eps}")
    y, _ = _standardised(x, eps)
    y = y if weight is None else y * widen(weight)
    return to_dtype(y if bias is None else y + widen(bias), x.dtype)


@layer_norm.differentiates
def _(
    g: Tensor, y: Tensor, x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Gradients:
    standard, factor = _standardised(x, eps)
    weighted = widen(g) if weight is None else widen(g) * widen(weight)
    along = standard * mean(weighted * standard, -1, keepdims=True)
    by_x = (weighted - mean(weighted, -1, keepdims=True) - along) * factor
    by_weight = [] if weight is None else [g * to_dtype(standard, x.dtype)]
    return [to_dtype(by_x, x.dtype), *by_weight, *[g] * (bias is not None)]


def _is_label(logits: Tensor, labels: Tensor) -> Tensor:
    """True at each row's label."""
    return equal(expand_dims(to_dtype(labels, DType.i32), -1), counting(logits, logits.shape[-1]))


def _counted(labels: Tensor, ignore_index: int, dtype: DType) -> tuple[Tensor, Tensor]:
    """Which labels count, and what a mean over them divides by."""
    counts = ~in_range(labels, ignore_index, ignore_index)
    return counts, maximum(sum_(cast(counts, dtype)), 1)


@composite(
    "cross_entropy(f32[4, 11], [3, 0, 10, 3])",
    'cross_entropy(f32[2, 2, 5], [[3, 0], [4, 1]], reduction="none")',
    "cross_entropy(f32[4, 5], [3, -1, 0, -1], ignore_index=-1)",
)
def cross_entropy(
    logits: Tensor,
    labels: Apart,
    ignore_index: int | None = None,
    reduction: LossReduction = "mean",
) -> Tensor:
    """`-log_softmax(logits)` at each label. The classes lie along the last axis.

    A label that is no class stops the run, unless it is `ignore_index`. Those add nothing to the
    loss, and are left out of its mean.
    """
    require(FLOATS, logits, role="logits")
    require(INTEGERS, labels, role="labels")
    if not logits.rank or labels.shape != logits.shape[:-1]:
        raise Error(f"needs one label for each row of {logits}, but was given {labels}")
    classes = logits.shape[-1]
    valid = in_range(labels, 0, classes - 1)
    if ignore_index is not None:
        valid = valid | in_range(labels, ignore_index, ignore_index)
    demand(valid, labels, f"label {{}} is out of range for {classes} classes")
    shifted = _below_peak(logits, -1)
    picked = sum_(where(_is_label(logits, labels), shifted, 0), -1, keepdims=True)
    losses = reshaped(log(sum_(exp(shifted), -1, keepdims=True)) - picked, labels.shape)
    if ignore_index is None:
        return to_dtype(reduce_loss(losses, reduction), logits.dtype)
    counts, number = _counted(labels, ignore_index, losses.dtype)
    losses = where(counts, losses, 0)
    total = sum_(losses) / number if reduction == "mean" else reduce_loss(losses, reduction)
    return to_dtype(total, logits.dtype)


@cross_entropy.differentiates
def _(
    g: Tensor,
    y: Tensor,
    logits: Tensor,
    labels: Tensor,
    ignore_index: int | None,
    reduction: LossReduction,
) -> Gradients:
    wide = widen(logits)
    error = softmax(wide) - cast(_is_label(logits, labels), wide.dtype)
    number: Tensor | int = labels.size
    if ignore_index is not None:
        counts, number = _counted(labels, ignore_index, wide.dtype)
        error = where(expand_dims(counts, -1), error, 0)
    scale = widen(g) / number if reduction == "mean" else widen(g)
    return to_dtype(error * (expand_dims(scale, -1) if scale.rank else scale), logits.dtype), None
