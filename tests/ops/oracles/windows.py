"""Convolution and pooling, by loops over each window's taps."""

import numpy as np


def _each(given, rank):
    given = given if isinstance(given, list) else [given]
    return given if len(given) == rank else given * rank


def _pairs(padding, extents, size, stride, dilation):
    if padding == "same":
        each = zip(extents, size, stride, dilation, strict=True)
        totals = [max((-(-n // s) - 1) * s + (k - 1) * d + 1 - n, 0) for n, k, s, d in each]
        return [[total // 2, total - total // 2] for total in totals]
    padding = _each(0 if padding == "valid" else padding, len(size))
    return [each if isinstance(each, list) else [each, each] for each in padding]


def _slide(extents, size, stride, padding, dilation, ceil_mode=False):
    """The number of windows, the padding, and each window's taps with their places."""
    size, stride, dilation = (_each(each, len(extents)) for each in (size, stride, dilation))
    pairs, counts = _pairs(padding, extents, size, stride, dilation), []
    for n, k, s, d, (before, after) in zip(extents, size, stride, dilation, pairs, strict=True):
        steps = (n + before + after - (k - 1) * d - 1) / s
        count = int(np.ceil(steps) if ceil_mode else steps) + 1
        counts.append(count - (ceil_mode and (count - 1) * s >= n + before))
    return counts, pairs, _places(counts, size, stride, dilation, pairs)


def _places(counts, size, stride, dilation, pairs):
    return {
        window: {
            tap: np.multiply(window, stride) + np.multiply(tap, dilation) - np.array(pairs)[:, 0]
            for tap in np.ndindex(*size)
        }
        for window in np.ndindex(*counts)
    }


def _inside(taps, extents, pairs=0):
    low, high = np.broadcast_to(pairs, (len(extents), 2)).T
    return [(t, p) for t, p in taps.items() if ((p >= -low) & (p < extents + high)).all()]


def _dense(w, groups):
    whole = np.zeros((w.shape[0], w.shape[1] * groups, *w.shape[2:]), w.dtype)
    for output, row in enumerate(w):
        first = output // (len(w) // groups) * w.shape[1]
        whole[output, first : first + w.shape[1]] = row
    return whole


def _biased(y, bias):
    return y if bias is None else y + bias.reshape(-1, *[1] * (y.ndim - 2))


def _conv(x, w, stride=1, padding=0, dilation=1, groups=1, bias=None):
    counts, _, places = _slide(x.shape[2:], list(w.shape[2:]), stride, padding, dilation)
    y, w = np.zeros((len(x), len(w), *counts), x.dtype), _dense(w, groups)
    for window, taps in places.items():
        for tap, place in _inside(taps, x.shape[2:]):
            y[..., *window] += x[..., *place] @ w[..., *tap].T
    return _biased(y, bias)


def _conv_transpose(x, w, stride=1, padding=0, dilation=1, groups=1, output_padding=0, bias=None):
    counts, size, w = np.array(x.shape[2:]), np.array(w.shape[2:]), _dense(w, groups)
    stride, dilation = _each(stride, len(size)), _each(dilation, len(size))
    pairs = _pairs(padding, counts * stride, size, stride, dilation)
    extents = (counts - 1) * stride + (size - 1) * dilation + 1 - np.sum(pairs, 1)
    extents = (counts * stride if padding == "same" else extents) + output_padding
    y = np.zeros((len(x), w.shape[1], *extents), x.dtype)
    for window, taps in _places(counts, size, stride, dilation, pairs).items():
        for tap, place in _inside(taps, extents):
            y[..., *place] += x[..., *window] @ w[..., *tap]
    return _biased(y, bias)


def _pool(combine):
    def pool(x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, **options):
        how = kernel_size, stride or kernel_size, padding, dilation, ceil_mode
        counts, pairs, places = _slide(x.shape[2:], *how)
        y, counted = (
            np.zeros((*x.shape[:2], *counts), x.dtype),
            pairs if any(options.values()) else 0,
        )
        for window, taps in places.items():
            values = [x[..., *place] for _, place in _inside(taps, x.shape[2:])]
            y[..., *window] = combine(values, len(_inside(taps, x.shape[2:], counted)))
        return y

    return pool


def _windows(x, size, stride, dilation):
    counts, _, places = _slide(x.shape[1:-1], size, stride, 0, dilation)
    parts = np.zeros((len(x), *counts, *size, x.shape[-1]), x.dtype)
    for window, taps in places.items():
        for tap, place in taps.items():
            parts[:, *window, *tap] = x[:, *place]
    return parts


def _add_windows(x, parts, stride, dilation):
    total, size = x.copy(), list(parts.shape[x.ndim - 1 : -1])
    for window, taps in _slide(x.shape[1:-1], size, stride, 0, dilation)[2].items():
        for tap, place in taps.items():
            total[:, *place] += parts[:, *window, *tap]
    return total


ORACLES = {
    "add_windows": _add_windows,
    "average_pool": _pool(lambda values, count: np.sum(values, 0) / count),
    "border": lambda x, fill, widths: np.pad(x, widths, constant_values=fill),
    "channels_first": lambda x: np.einsum("n...c->nc...", x),
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _pool(lambda values, _: np.max(values, 0)),
    "windows": _windows,
}
TYPED = [
    ("all", "border(f32[2, 3], f32[], [[1, 2], [0, 0]])"),
    ("all", "channels_first(f32[2, 3, 4])"),
    ("all", "windows(f32[1, 5, 2], [2], [1], [1])"),
    ("numbers", "add_windows(f32[1, 4, 2], f32[1, 3, 2, 2], [1], [1])"),
    ("numbers", "conv(f32[1, 2, 4], f32[3, 2, 2], padding=1)"),
    ("numbers", "conv_transpose(f32[1, 2, 3], f32[2, 3, 3], stride=2)"),
    ("numbers", "max_pool(f32[1, 2, 5], 3, 2, 1)"),
    ("floats", "average_pool(f32[1, 2, 5], 3, 2, 1)"),
]
