"""Scans, sorts, bins, and reading and writing at indices."""

import math

import numpy as np


def _along_rows(function):
    def apply(x, axis=-1, *options, **named):
        rows = np.moveaxis(x, axis, -1)
        length = len(function(np.zeros(rows.shape[-1], x.dtype), *options, **named))
        found = [function(rows[at], *options, **named) for at in np.ndindex(rows.shape[:-1])]
        return np.moveaxis(np.reshape(found, (*rows.shape[:-1], length)), -1, axis)

    return apply


def _rank(value):
    return (True, 0) if value != value else (False, value)


@_along_rows
def _order(row, descending, k):
    ranks = [*map(_rank, row.tolist())]
    return sorted(range(len(row)), key=ranks.__getitem__, reverse=descending)[:k]


def _argsort(x, axis=-1, descending=False, k=None):
    return _order(x, axis, descending, k).astype(np.int32)


def _topk(x, k, axis=-1, largest=True, sorted=True):
    order = _argsort(x, axis, largest, k)
    return [np.take_along_axis(x, order, axis), order]


def _argkth(x, k, axis=-1):
    def first(row):
        ranks = [*map(_rank, row.tolist())]
        return [ranks.index(sorted(ranks)[k])]

    return _along_rows(first)(x, axis).astype(np.int32)


def _median(x, axis=None, keepdims=False):
    axis = tuple(axis) if type(axis) is list else axis
    numbers = x.astype(np.uint8) if x.dtype == bool else x
    return np.quantile(numbers, 0.5, axis, method="lower", keepdims=keepdims).astype(x.dtype)


def _searchsorted(levels, x, side="left"):
    ranks = [*map(_rank, np.asarray(levels, x.dtype).tolist())]
    counts = [
        sum(level < own or (side == "right" and level == own) for level in ranks)
        for own in map(_rank, x.ravel().tolist())
    ]
    return np.array(counts, np.int32).reshape(x.shape)


def _cumsum(x, axis=None, reverse=False, exclusive=False):
    x, axis = (x.ravel(), 0) if axis is None else (x, axis)
    if reverse:
        return np.flip(_cumsum(np.flip(x, axis), axis, False, exclusive), axis)
    if exclusive:
        x = np.roll(x, 1, axis)
        np.moveaxis(x, axis, 0)[:1] = 0
    return np.add.accumulate(x, axis, x.dtype)


def _blocked_cumsum(x, starts, axis, block, reverse=False, exclusive=False):
    parts = np.split(x, range(block, x.shape[axis], block), axis)
    sums = [_cumsum(part, axis, reverse, exclusive) for part in parts]
    totals = [each + np.take(starts, [n], axis) for n, each in enumerate(sums)]
    return np.concatenate(totals, axis).astype(x.dtype)


def _linear_recurrence(a, b, axis=0, reverse=False):
    """Each term of `b`, times the factors that come after it."""
    a, b = (np.moveaxis(each, axis, 0)[:: -1 if reverse else 1] for each in (a, b))
    y = [sum(b[j] * a[j + 1 : i + 1].prod(0, a.dtype) for j in range(i + 1)) for i in range(len(a))]
    return np.moveaxis(np.array(y, a.dtype)[:: -1 if reverse else 1], 0, axis)


def _nearer_end(index, last, extent):
    return min(max(index + extent if index < 0 else index, 0), last)


def _places(x, indices, axis):
    """Each position in the indices, with the position in `x` that it stands for."""
    for at in np.ndindex(indices.shape):
        place = [0 if extent == 1 else own for own, extent in zip(at, x.shape, strict=True)]
        place[axis] = _nearer_end(int(indices[at]), x.shape[axis] - 1, x.shape[axis])
        yield at, tuple(place)


def _take_elements(x, indices, axis=0):
    indices = np.asarray(indices)
    taken = [x[place] for _, place in _places(x, indices, axis)]
    return np.array(taken, x.dtype).reshape(indices.shape)


_REDUCTIONS = {"sum": np.sum, "mean": np.mean, "mul": np.prod, "min": np.min, "max": np.max}
_REDUCTIONS["none"] = lambda values: values[-1]


def _put_elements(x, indices, updates, axis=0, reduction="none", counts_itself=True):
    groups, result = {}, x.copy()
    for at, place in _places(x, np.asarray(indices), axis):
        groups.setdefault(place, [x[place]] * counts_itself).append(updates[at])
    for place, values in groups.items():
        result[place] = np.asarray(_REDUCTIONS[reduction](values)).astype(x.dtype)
    return result


def _scatter_reduce(x, indices, reduction="sum", initial_values=None, axis=0, axis_size=None):
    indices = np.asarray(indices)
    if indices.ndim == 1:
        indices = np.expand_dims(indices, tuple(range(axis % x.ndim)))
    indices = np.broadcast_to(indices.T, x.T.shape).T
    if initial_values is not None:
        return _put_elements(initial_values, indices, x, axis, reduction)
    shape = list(x.shape)
    shape[axis] = axis_size
    return _put_elements(np.zeros(shape, x.dtype), indices, x, axis, reduction, False)


def _gather(x, indices, axis=0, zero_OOR=False):
    indices = np.asarray(indices, int)
    if zero_OOR:
        extent = x.shape[axis]
        x = np.insert(x, extent, 0, axis)
        indices = np.where((indices < 0) | (indices >= extent), extent, indices)
    return np.take(x, indices, axis)


def _groupedgather(x, indices, axis=1, zero_OOR=False):
    groups = zip(x, indices, strict=True)
    return np.stack([_gather(*group, axis % x.ndim - 1, zero_OOR) for group in groups])


def _window(x, start, axis, size, step=1):
    key, axes = [slice(None)] * x.ndim, np.ravel(axis)
    for each, index, length, stride in np.broadcast(axes, np.ravel(start), size, step):
        first = _nearer_end(int(index), x.shape[each] - length, x.shape[each])
        key[each] = slice(first, first + length, stride)
    return tuple(key)


def _dynamic_slice(x, start, axis=0, size=1, step=1):
    return x[_window(x, start, axis, size, step)]


def _dynamic_update(x, update, start, axis=0, add=False):
    result, key = x.copy(), _window(x, start, axis, np.take(update.shape, axis))
    result[key] = x[key] + update if add else update
    return result


def _onehot(indices, num_classes, values=None, axis=-1):
    values = np.array([0, 1], np.float32) if values is None else values
    return np.moveaxis(values[np.eye(num_classes, dtype=int)[np.asarray(indices)]], -1, axis)


def _histogram(x, levels, absolute_of_input=False):
    x = np.nan_to_num(abs(x) if absolute_of_input else x, nan=math.inf)
    below = [0, *(np.count_nonzero(x < level) for level in levels), x.size]
    return np.diff(below).astype(np.uint32)


ORACLES = {
    "argkth": _argkth,
    "argsort": _argsort,
    "blocked_cumsum": _blocked_cumsum,
    "cumprod": lambda x, axis=None: np.cumprod(x, axis, x.dtype),
    "cumsum": _cumsum,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update": _dynamic_update,
    "gather": _gather,
    "groupedgather": _groupedgather,
    "histogram": _histogram,
    "linear_recurrence": _linear_recurrence,
    "median": _median,
    "onehot": _onehot,
    "put_elements": _put_elements,
    "put_window": _dynamic_update,
    "scatter_reduce": _scatter_reduce,
    "searchsorted": _searchsorted,
    "sort": lambda x, axis=-1, descending=False: _topk(x, None, axis, descending)[0],
    "take_elements": _take_elements,
    "take_window": _dynamic_slice,
    "topk": _topk,
}
TYPED = [
    ("all", "argkth(f32[2, 41], 17)"),
    ("all", "argsort(f32[2, 9], descending=true)"),
    ("all", "sort(f32[2, 9])"),
    ("all", "topk(f32[2, 9], 3)"),
    ("all", "median(f32[2, 6], axis=1)"),
    ("all", "searchsorted([0, 1], f32[9])"),
    ("all", "take_elements(f32[5], [4, 9])"),
    ("all", 'put_elements(f32[3], [1, 1], f32[2], reduction="max")'),
    ("all", "groupedgather(f32[2, 3], [[1], [3]], zero_OOR=true)"),
    ("all", 'scatter_reduce(f32[3], [1, 1, 2], "min", axis_size=3)'),
    ("all", "take_window(f32[5], 1, 0, 3)"),
    ("all", "put_window(f32[5], f32[2], 1, 0)"),
    ("all", "onehot([1, 0], 3, f32[2])"),
    ("numbers", "cumsum(f32[2, 19], axis=1)"),
    ("numbers", "blocked_cumsum(f32[5], [0, 1], axis=0, block=3)"),
    ("numbers", "cumprod(f32[2, 3], axis=1)"),
    ("numbers", "linear_recurrence(f32[3, 2], f32[3, 2])"),
    ("floats", "histogram(f32[19], [0, 1])"),
]
