"""Losses, by the textbook formulas."""

import numpy as np


def _reduced(x, reduction):
    x = np.asarray(x)
    return {"mean": x.mean, "sum": x.sum, "none": x.copy, "batchmean": lambda: x.sum() / len(x)}[
        reduction
    ]()


def _log_loss(logs, labels, ignore_index, reduction, weight, smoothing=0):
    labels, weight = np.asarray(labels), np.ones(logs.shape[-1]) if weight is None else weight
    if labels.dtype.kind == "f":
        target = labels * (1 - smoothing) + smoothing / len(weight)
        return _reduced(-np.sum(weight * target * logs, -1), reduction)
    counted = [at for at in np.ndindex(labels.shape) if labels[at] != ignore_index]
    losses = np.zeros(labels.shape)
    for at in counted:
        terms = -weight * logs[at]
        losses[at] = (1 - smoothing) * terms[labels[at]] + (smoothing and smoothing * terms.mean())
    if reduction == "mean":
        return losses.sum() / sum(weight[labels[at]] for at in counted)
    return _reduced(losses, reduction)


def _cross_entropy(x, labels, ignore_index=None, reduction="mean", weight=None, label_smoothing=0):
    logs = x - np.log(np.exp(x).sum(-1, keepdims=True))
    return _log_loss(logs, labels, ignore_index, reduction, weight, label_smoothing)


def _nll_loss(x, labels, ignore_index=None, reduction="mean", log_prob=False, weight=None):
    logs = x if log_prob else np.log(np.maximum(x, 1e-7))
    return _log_loss(logs, labels, ignore_index, reduction, weight)


def _with_softmax_grad(probs, labels, loss_grad=1, ignore_index=None, reduction="mean"):
    counted = np.not_equal(labels, ignore_index)
    error = (probs - np.eye(probs.shape[-1])[labels]) * (counted * loss_grad)[..., None]
    loss = _nll_loss(probs, labels, ignore_index, reduction)
    return [loss, error / counted.sum() if reduction == "mean" else error]


def _huber_loss(x, target, reduction="mean", delta=1):
    size = abs(x - target)
    return _reduced(np.where(size < delta, size**2 / 2, delta * (size - delta / 2)), reduction)


def _binary(p, target, weight=1, reduction="mean", pos_weight=1):
    likelihood = pos_weight * target * np.log(p) + (1 - target) * np.log(1 - p)
    return _reduced(-weight * likelihood, reduction)


def _kl_div(x, target, reduction="mean", log_target=False):
    target = np.exp(target) if log_target else target
    return _reduced(target * np.log(target / np.exp(x)), reduction)


ORACLES = {
    "binary_cross_entropy": _binary,
    "binary_cross_entropy_with_logits": lambda x, *rest, **options: _binary(
        1 / (1 + np.exp(-x)), *rest, **options
    ),
    "cross_entropy": _cross_entropy,
    "huber_loss": _huber_loss,
    "kl_div": _kl_div,
    "l1_loss": lambda x, target, reduction="mean": _reduced(abs(x - target), reduction),
    "mse_loss": lambda x, target, reduction="mean": _reduced((x - target) ** 2, reduction),
    "nll_loss": _nll_loss,
    "nll_loss_with_softmax_grad": _with_softmax_grad,
    "smooth_l1_loss": lambda x, target, beta=1: _huber_loss(x, target, delta=beta) / beta,
}
TYPED = [
    *(("floats", f"{name}_loss(f32[3, 7], f32[3, 7])") for name in ("huber", "l1", "mse")),
    ("floats", "smooth_l1_loss(f32[3, 7], f32[3, 7])"),
    ("floats", "binary_cross_entropy(sigmoid(f32[3, 7]), 1)"),
    ("floats", "binary_cross_entropy_with_logits(f32[3, 7], 0)"),
    ("floats", "kl_div(f32[3, 7], f32[3, 7], log_target=true)"),
    ("floats", "nll_loss(f32[2, 5], [3, 0], log_prob=true)"),
    ("floats", "nll_loss_with_softmax_grad(softmax(f32[2, 5]), [3, 0])"),
]
