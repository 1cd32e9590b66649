"""Normalisation."""

import numpy as np


def _standardize(x, weight=None, bias=None, axis=-1, eps=1e-5, center=True):
    axes = tuple(np.atleast_1d(axis))
    if center:
        y = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)
    else:
        y = x / np.sqrt(np.mean(x**2, axes, keepdims=True) + eps)
    return y * (1 if weight is None else weight) + (0 if bias is None else bias)


def _layer_norm(x, weight=None, bias=None, eps=1e-5, axis=-1, center=True):
    return _standardize(x, weight, bias, range(axis % x.ndim, x.ndim), eps, center)


def _by_channel(y, weight, bias):
    y = np.moveaxis(y, 1, -1) * (1 if weight is None else weight) + (0 if bias is None else bias)
    return np.moveaxis(y, -1, 1)


def _batch_norm(x, weight, bias, mean, variance, training=True, momentum=0.1, eps=1e-5):
    rows = np.moveaxis(x, 1, 0).reshape(x.shape[1], -1)
    centre, spread = (rows.mean(1), rows.var(1)) if training else (mean, variance)
    y = _by_channel(_by_channel(x, None, -centre), (spread + eps) ** -0.5, None)
    mean = mean + momentum * (centre - mean)
    variance = variance + momentum * (rows.var(1, ddof=1) - variance)
    return [_by_channel(y, weight, bias), mean, variance][: 3 if training else 1]


def _group_norm(x, weight=None, bias=None, num_groups=None, eps=1e-5):
    groups = x.reshape(len(x), num_groups or x.shape[1], -1)
    return _by_channel(_standardize(groups, eps=eps).reshape(x.shape), weight, bias)


def _normalize(x, p=2, axis=-1, eps=1e-12):
    return x / np.maximum(np.linalg.norm(x, p, axis, keepdims=True), eps)


ORACLES = {
    "batch_norm": _batch_norm,
    "group_norm": _group_norm,
    "instance_norm": _group_norm,
    "layer_norm": _layer_norm,
    "normalize": _normalize,
    "rms_norm": lambda x, weight=None, **options: _layer_norm(x, weight, **options, center=False),
    "standardize": _standardize,
}
TYPED = [
    ("floats", "batch_norm(f32[4, 3, 5], f32[3], f32[3], f32[3], f32[3])"),
    ("floats", "group_norm(f32[2, 6, 5], f32[6], f32[6], num_groups=3)"),
    ("floats", "instance_norm(f32[2, 3, 9])"),
    ("floats", "normalize(f32[5, 11], p=3)"),
    ("floats", "rms_norm(f32[5, 11], f32[11])"),
    ("floats", "standardize(f32[5, 11], axis=0)"),
]
