"""Losses. Classes lie along the last axis, and `f16` and `bf16` are computed in `f32`. A label that
is no class stops the run, unless it is `ignore_index`: those add nothing to the loss, and are left
out of its mean. A `target` has the prediction's shape, or is a scalar.
"""

from typing import Literal

from ipuc.dtypes import DType
from ipuc.errors import Error
from ipuc.ops.activations import softplus
from ipuc.ops.arithmetic import abs_, cast, clip, maximum, to_dtype, where, widen
from ipuc.ops.checks import FLOATS, INTEGERS, require, stretches_to
from ipuc.ops.creation import counting
from ipuc.ops.definition import Gradients, composite
from ipuc.ops.indexing import in_range, take
from ipuc.ops.logic import demand, equal
from ipuc.ops.maths import exp, log, log1p
from ipuc.ops.networks import below_peak, log_softmax
from ipuc.ops.parameters import Apart
from ipuc.ops.reductions import LossReduction, mean, reduce_loss, sum_
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import expand_dims, flatten, reshaped


class _Labels:
    """One checked label for each row of scores, and how much each counts."""

    def __init__(
        self, scores: Tensor, labels: Tensor, ignore_index: int | None, weight: Tensor | None
    ) -> None:
        require(INTEGERS, labels, role="labels")
        if not scores.rank or labels.shape != scores.shape[:-1]:
            raise Error(f"needs one label for each row of {scores}, but was given {labels}")
        self._labels, self._classes, self._dtype = labels, scores.shape[-1], scores.dtype.wide
        valid = in_range(labels, 0, self._classes - 1)
        self._counted = None
        if ignore_index is not None:
            ignored = in_range(labels, ignore_index, ignore_index)
            valid, self._counted = valid | ignored, ~ignored
        demand(valid, labels, f"label {{}} is out of range for {self._classes} classes")
        self._weights = None if weight is None else take(_class_weights(scores, weight), labels)

    def one_hot(self) -> Tensor:
        labels = expand_dims(to_dtype(self._labels, DType.i32), -1)
        return equal(labels, counting(labels, self._classes))

    def picked(self, scores: Tensor) -> Tensor:
        starts = counting(scores, self._labels.size, DType.i64) * self._classes
        columns = self.masked(to_dtype(self._labels, DType.i64))
        return take(flatten(scores), reshaped(starts, columns.shape) + columns)

    def masked(self, rows: Tensor) -> Tensor:
        """With zeros for the rows that are ignored, even if those hold NaN."""
        if self._counted is None:
            return rows
        shape = self._counted.shape + (1,) * (rows.rank - self._counted.rank)
        return where(reshaped(self._counted, shape), rows, 0)

    def weighted(self, losses: Tensor) -> Tensor:
        return losses if self._weights is None else losses * self._weights

    def total(self) -> Tensor | int:
        """What a mean divides by. That is 1 if nothing counts."""
        if self._weights is not None:
            total = sum_(self.masked(self._weights))
        elif self._counted is not None:
            total = sum_(cast(self._counted, self._dtype))
        else:
            return self._labels.size
        return where(equal(total, 0), 1, total)

    def reduced(self, losses: Tensor, reduction: LossReduction) -> Tensor:
        losses = self.masked(losses)
        return (
            sum_(losses) / self.total() if reduction == "mean" else reduce_loss(losses, reduction)
        )


def _class_weights(scores: Tensor, weight: Tensor) -> Tensor:
    require(FLOATS, scores, weight)
    if weight.shape != scores.shape[-1:]:
        raise Error(f"needs one `weight` for each class of {scores}, but was given {weight}")
    return widen(weight)


@composite(
    "cross_entropy(f32[4, 11], [3, 0, 10, 3])",
    'cross_entropy(f32[2, 2, 5], [[3, 0], [4, 1]], reduction="none")',
    "cross_entropy(f32[4, 5], [3, -1, 0, -1], ignore_index=-1)",
    "cross_entropy(f32[3, 5], [3, 1, 0], ignore_index=1, weight=exp(f32[5]), label_smoothing=0.1)",
    "cross_entropy(f32[3, 5], softmax(f32[3, 5]), weight=f32[5], label_smoothing=0.1)",
)
def cross_entropy(
    logits: Tensor,
    labels: Apart,
    ignore_index: int | None = None,
    reduction: LossReduction = "mean",
    weight: Tensor | None = None,
    label_smoothing: float = 0,
) -> Tensor:
    """`-log_softmax(logits)` at each label, times its class's `weight`.

    The mean divides by the sum of the labels' weights. `label_smoothing` is the share of each label
    that is spread over all classes. Labels of the type of `logits` are probabilities.
    """
    require(FLOATS, logits, role="logits")
    if not 0 <= label_smoothing <= 1:
        raise Error(f"needs a `label_smoothing` from 0 to 1, but was given {label_smoothing}")

    def surprises() -> Tensor:
        logs = log_softmax(wide)
        return -logs if weight is None else -logs * _class_weights(logits, weight)

    wide = widen(logits)
    if labels.type == logits.type:
        if ignore_index is not None:
            raise Error("takes an `ignore_index` only with integer labels")
        spread = label_smoothing / max(logits.shape[-1], 1) if logits.rank else 0
        losses = sum_(surprises() * (widen(labels) * (1 - label_smoothing) + spread), -1)
        return to_dtype(reduce_loss(losses, reduction), logits.dtype)
    rows = _Labels(logits, labels, ignore_index, weight)
    wide = rows.masked(wide)
    shifted = below_peak(wide, -1)
    picked = sum_(where(rows.one_hot(), shifted, 0), -1, keepdims=True)
    losses = log(sum_(exp(shifted), -1, keepdims=True)) - picked
    losses = rows.weighted(reshaped(losses, labels.shape))
    if label_smoothing:
        losses = losses * (1 - label_smoothing) + mean(surprises(), -1) * label_smoothing
    return to_dtype(rows.reduced(losses, reduction), logits.dtype)


@composite(
    "nll_loss(softmax(f32[4, 5]), [3, 0, 4, 3])",
    "nll_loss(f32[2, 2, 5], [[3, -1], [4, 1]], ignore_index=-1, log_prob=true, weight=exp(f32[5]))",
)
def nll_loss(
    probs: Tensor,
    labels: Apart,
    ignore_index: int | None = None,
    reduction: LossReduction = "mean",
    log_prob: bool = False,
    weight: Tensor | None = None,
) -> Tensor:
    """`-log(probs)` at each label, weighted as in `cross_entropy`.

    A probability counts as at least 1e-7, or 2⁻¹⁴ in `f16`, and a negative one stops the run. With
    `log_prob=true` they are logarithms already, as PyTorch has them.
    """
    require(FLOATS, probs, role="probs")
    rows = _Labels(probs, labels, ignore_index, weight)
    picked = rows.masked(widen(rows.picked(probs)))
    if not log_prob:
        demand(~(picked < 0), picked, "probability {} is negative; for logarithms, log_prob=true")
        picked = log(clip(picked, 2**-14 if probs.dtype is DType.f16 else 1e-7))
    return to_dtype(rows.reduced(rows.weighted(-picked), reduction), probs.dtype)


@composite("nll_loss_with_softmax_grad(softmax(f32[4, 5]), [3, 0, 4, 3], 2, ignore_index=0)")
def nll_loss_with_softmax_grad(
    probs: Tensor,
    labels: Apart,
    loss_grad: Tensor | None = None,
    ignore_index: int | None = None,
    reduction: LossReduction = "mean",
) -> list[Tensor]:
    """`nll_loss(probs, labels)`, and its gradient for the logits that `probs` is the softmax of.

    That is scaled by `loss_grad`, a scalar or a tensor of the loss's type.
    """
    loss = nll_loss(probs, labels, ignore_index, reduction)
    rows = _Labels(probs, labels, ignore_index, None)
    error = rows.masked(widen(probs) - cast(rows.one_hot(), probs.dtype.wide))
    if loss_grad is not None:
        error *= expand_dims(_operands(loss, loss_grad, "loss_grad")[1], -1)
    return [loss, to_dtype(error / rows.total() if reduction == "mean" else error, probs.dtype)]


def _operands(x: Tensor, target: Tensor, role: str = "target") -> tuple[Tensor, Tensor]:
    """Broadcasting is refused: `[n, 1]` against `[n]` would quietly compare all pairs."""
    require(FLOATS, x, target)
    if target.shape not in ((), x.shape):
        raise Error(f"needs a `{role}` in the shape of {x}, but was given {target}")
    return widen(x), widen(target)


def _finished(x: Tensor, losses: Tensor, reduction: LossReduction) -> Tensor:
    return to_dtype(reduce_loss(losses, reduction), x.dtype)


def _difference(x: Tensor, target: Tensor) -> Tensor:
    x, target = _operands(x, target)
    return x - target


@composite("mse_loss(f32[3, 7], f32[3, 7])")
def mse_loss(x: Tensor, target: Tensor, reduction: LossReduction = "mean") -> Tensor:
    """`(x - target) ** 2`."""
    difference = _difference(x, target)
    return _finished(x, difference * difference, reduction)


@composite('l1_loss(f32[3, 7], f32[3, 7], reduction="sum")')
def l1_loss(x: Tensor, target: Tensor, reduction: LossReduction = "mean") -> Tensor:
    """`abs(x - target)`."""
    return _finished(x, abs_(_difference(x, target)), reduction)


def _huber(difference: Tensor, delta: float) -> Tensor:
    near = clip(difference, -delta, delta)
    return near * (difference - near * 0.5)


@composite('huber_loss(f32[3, 7], f32[3, 7], reduction="none", delta=0.5)')
def huber_loss(
    x: Tensor, target: Tensor, reduction: LossReduction = "mean", delta: float = 1
) -> Tensor:
    """`(x - target) ** 2 / 2` up to a difference of `delta`, and its tangent beyond."""
    if not delta > 0:
        raise Error(f"needs a `delta` above 0, but was given {delta}")
    return _finished(x, _huber(_difference(x, target), delta), reduction)


@composite("smooth_l1_loss(f32[3, 7], f32[3, 7], beta=0.5)")
def smooth_l1_loss(
    x: Tensor, target: Tensor, reduction: LossReduction = "mean", beta: float = 1
) -> Tensor:
    """`huber_loss` with `beta` for `delta`, over `beta`. At 0, that is `l1_loss`."""
    if not beta >= 0:
        raise Error(f"needs a `beta` that is not negative, but was given {beta}")
    difference = _difference(x, target)
    losses = _huber(difference, beta) * (1 / beta) if beta else abs_(difference)
    return _finished(x, losses, reduction)


def _scaled(x: Tensor, losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return losses
    require(FLOATS, x, weight)
    if not stretches_to(weight.shape, x.shape):
        raise Error(f"cannot broadcast the weight {weight} to {x}")
    return losses * widen(weight)


def _bounded_logs(p: Tensor) -> tuple[Tensor, Tensor]:
    return maximum(log(p), -100), maximum(log1p(-p), -100)


@composite("binary_cross_entropy(sigmoid(f32[3, 7]), sigmoid(f32[3, 7]), weight=f32[7])")
def binary_cross_entropy(
    probs: Tensor, target: Tensor, weight: Tensor | None = None, reduction: LossReduction = "mean"
) -> Tensor:
    """`-weight * (target * log(probs) + (1 - target) * log(1 - probs))`.

    A logarithm counts as at least -100. A probability or a target outside [0, 1] stops the run.
    """
    p, t = _operands(probs, target)
    for noun, each in (("probability", p), ("target", t)):
        demand(~((each < 0) | (each > 1)), each, f"{noun} {{}} is not from 0 to 1")
    yes, no = _bounded_logs(p)
    return _finished(probs, _scaled(probs, (t - 1) * no - t * yes, weight), reduction)


@binary_cross_entropy.differentiates
def _(
    g: Tensor, y: Tensor, probs: Tensor, target: Tensor, weight: Tensor | None, reduction: str
) -> Gradients:
    p, t = _operands(probs, target)
    g = widen(g) / probs.size if reduction == "mean" else widen(g)
    scale, (yes, no) = _scaled(probs, g, weight), _bounded_logs(p)
    found = [scale * (p - t) / maximum(p * (1 - p), 1e-12), scale * (no - yes)]
    found += [] if weight is None else [g * ((t - 1) * no - t * yes)]
    return [to_dtype(each, probs.dtype) for each in found]


@composite(
    "binary_cross_entropy_with_logits(f32[3, 7], sigmoid(f32[3, 7]))",
    "binary_cross_entropy_with_logits(f32[3, 7], 1, weight=f32[3, 1], pos_weight=f32[7])",
)
def binary_cross_entropy_with_logits(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: LossReduction = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy(sigmoid(logits), target)`, exact however large the logits are.

    `pos_weight` scales the first of the two terms.
    """
    x, t = _operands(logits, target)
    size = where(x > 0, x, -x)  # Not `abs`, whose slope of 0 at 0 would not cancel the others.
    shared = softplus(-size)
    yes, no = where(x > 0, shared, shared + size), where(x > 0, shared + size, shared)
    losses = _scaled(logits, t * yes, pos_weight) + (1 - t) * no
    return _finished(logits, _scaled(logits, losses, weight), reduction)


@composite(
    "kl_div(f32[3, 7], softmax(f32[3, 7]))",
    'kl_div(f32[3, 7], f32[3, 7], reduction="batchmean", log_target=true)',
)
def kl_div(
    log_probs: Tensor,
    target: Tensor,
    reduction: Literal["mean", "batchmean", "sum", "none"] = "mean",
    log_target: bool = False,
) -> Tensor:
    """`target * (log(target) - log_probs)`, which is 0 where `target` is.

    `"mean"` divides by the number of elements, as PyTorch does. `"batchmean"` divides by the length
    of axis 0, which gives the mean divergence. With `log_target`, `target` holds logarithms too.
    """
    x, t = _operands(log_probs, target)
    t, logs = (exp(t), t) if log_target else (t, log(where(equal(t, 0), 1, t)))
    losses = t * where(equal(t, 0), 0, logs - x)
    if reduction == "batchmean":
        return to_dtype(sum_(losses) / (x.shape[0] if x.rank else 1), log_probs.dtype)
    return _finished(log_probs, losses, reduction)
