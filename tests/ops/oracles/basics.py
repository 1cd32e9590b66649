"""Arithmetic, views, indexing, reductions and the commonest layers."""

import math

import numpy as np


def _cast(x, dtype):
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    limits = np.iinfo(dtype)
    whole = [0 if math.isnan(n) else int(min(max(n, limits.min), limits.max)) for n in _items(x)]
    return np.array(whole, dtype).reshape(x.shape)


def _items(x):
    return x.ravel().tolist()


def _truncated_quotient(a, b):
    def divide(a, b):
        quotient = abs(a) // abs(b) if b else 0
        return (quotient if (a < 0) == (b < 0) else -quotient) % 2**64

    a, b = np.broadcast_arrays(a, b)
    quotients = np.array([*map(divide, _items(a), _items(b), strict=True)], "u8")
    return quotients.astype(a.dtype).reshape(a.shape)


_erf = np.vectorize(math.erf, otypes=[float])


def _sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def _gelu(x, approximate=True):
    if approximate:
        return x * ((1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2)
    return x * ((1 + _erf(x / math.sqrt(2))) / 2)


def _logsumexp(x, axis=None, keepdims=False):
    return np.log(np.sum(np.exp(x), _axes(axis), keepdims=keepdims))


def _log_softmax(x, axis=-1):
    return x - _logsumexp(x, axis, keepdims=True)


def _attention(q, k, v, mask=None, causal=False, offset=0, scale=None):
    scores = np.einsum("...qw,...kw->...qk", q, k) * (scale or q.shape[-1] ** -0.5)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], offset, dtype=bool), scores, -np.inf)
    sees_none = np.all(scores == -np.inf, -1, keepdims=True)
    return np.where(sees_none, 0, np.exp(_log_softmax(scores))) @ v


def _loss(x, reduction="mean"):
    return {"mean": np.mean, "sum": np.sum, "none": np.asarray}[reduction](x)


def _axes(axis):
    return tuple(axis) if isinstance(axis, list) else axis


def _reduction(function):
    return lambda x, axis=None, **options: function(x, _axes(axis), **options)


def _accumulation(function):
    return lambda x, axis=None, **options: function(x, _axes(axis), x.dtype, **options)


def _place(function):
    return lambda x, axis=None, **options: function(x, axis, **options).astype("i4")


def _along(axis, x, item):
    return (*[slice(None)] * (axis % x.ndim), item)


def _slice(x, start=None, stop=None, step=1, axis=0):
    return x[_along(axis, x, slice(start, stop, step))]


def _update_slice(x, update, start=None, stop=None, step=1, axis=0, add=False):
    result = x.copy()
    part = _slice(result, start, stop, step, axis)
    part[...] = part + update if add else update
    return result


def _clamped(indices, extent):
    indices = np.asarray(indices)
    found = [min(max(n + extent * (n < 0), 0), extent - 1) for n in _items(indices)]
    return np.array(found, int).reshape(indices.shape)


def _put(x, indices, updates, axis=0, add=False):
    result, indices, before = x.copy(), _clamped(indices, x.shape[axis]), _along(axis, x, 0)[:-1]
    for at in np.ndindex(indices.shape):
        place, update = (*before, indices[at]), updates[(*before, *at)]
        result[place] = result[place] + update if add else update
    return result


def _scatter(x, indices, updates, axis=0, add=False):
    result, indices = x.copy(), np.asarray(indices)
    for at in np.ndindex(indices.shape):
        place, update = list(at), np.broadcast_to(updates, indices.shape)[at]
        place[axis] = indices[at]
        result[*place] = result[*place] + update if add else update
    return result


def _window(x, start, axis, size):
    first = int(start) % x.shape[axis] if start < 0 else int(start)
    return first, first + size, 1, axis


def _check(valid, value, message):
    assert np.all(valid)
    return []


_SAME_NAME = """abs add bitwise_and bitwise_or bitwise_xor broadcast_to ceil cos equal exp expm1
    floor floor_divide fmod greater greater_equal isfinite isinf isnan left_shift less less_equal
    log log1p log2 logical_and logical_not logical_or matmul maximum minimum mod not_equal ones_like
    pad reciprocal reshape right_shift sign sin split sqrt square stack swapaxes tanh tile transpose
    trunc where zeros_like"""

ORACLES = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    "all": _reduction(np.all),
    "any": _reduction(np.any),
    "arange": lambda *bounds, dtype="i4": np.array(range(*bounds), dtype),
    "argmax": _place(np.argmax),
    "argmin": _place(np.argmin),
    "attention": _attention,
    "batch_matmul": np.matmul,
    "bitwise_not": np.invert,
    "cast": _cast,
    "check": _check,
    "clip": lambda x, min=None, max=None: np.clip(x, min, max),
    "concat": np.concatenate,
    "constant": np.array,
    "detach": np.asarray,
    "div": np.divide,
    "dynamic_slice": lambda x, start, axis=0, size=1: _slice(x, *_window(x, start, axis, size)),
    "dynamic_update": lambda x, update, start, axis=0: _update_slice(
        x, update, *_window(x, start, axis, update.shape[axis])
    ),
    "roll": np.roll,
    "einsum": lambda equation, *operands: np.einsum(equation, *operands),
    "erf": _erf,
    "expand_dims": _reduction(np.expand_dims),
    "flatten": np.ravel,
    "flip": _reduction(np.flip),
    "float_power": np.power,
    "full": lambda type, value: np.full_like(type, value),
    "gather": lambda x, indices, axis=0: np.take(x, np.asarray(indices, int), axis),
    "gelu": _gelu,
    "grad": lambda y, wrt, allow_unused: np.zeros_like(wrt),  # Two inputs are independent.
    "identity": np.asarray,
    "identity_loss": _loss,
    "leaky_relu": lambda x, negative_slope=0.01: np.where(x > 0, x, x * negative_slope),
    "log_softmax": _log_softmax,
    "logsumexp": _logsumexp,
    "max": _reduction(np.max),
    "mean": _reduction(np.mean),
    "min": _reduction(np.min),
    "mul": np.multiply,
    "negate": np.negative,
    "nop": np.asarray,
    "ipu_copy": lambda x, destination: x,
    "ones": np.ones_like,
    "pow": np.power,
    "prod": _accumulation(np.prod),
    "put": _put,
    "relu": lambda x: np.maximum(x, 0),
    "round": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "scatter": _scatter,
    "scatter_add": lambda *arguments, **options: _scatter(*arguments, **options, add=True),
    "sigmoid": _sigmoid,
    "slice": _slice,
    "softmax": lambda x, axis=-1: np.exp(_log_softmax(x, axis)),
    "softplus": lambda x: np.logaddexp(0, x),
    "squeeze": _reduction(np.squeeze),
    "std": _reduction(np.std),
    "sub": np.subtract,
    "sum": _accumulation(np.sum),
    "swish": lambda x: x * _sigmoid(x),
    "take": lambda x, indices, axis=0: np.take(x, _clamped(indices, x.shape[axis]), axis),
    "take_along_axis": lambda x, indices, axis=-1: np.take_along_axis(
        x, np.asarray(indices, int), axis
    ),
    "truncated_quotient": _truncated_quotient,
    "truncated_remainder": np.fmod,
    "update_slice": _update_slice,
    "variance": _reduction(np.var),
    "zeros": np.zeros_like,
}
APART = ["host_load", "host_store"]
NO_DERIVATIVE = ["detach", "grad"]
