"""The less common elementwise functions and reductions."""

import numpy as np


def _elu(x, alpha=1):
    return np.where(x > 0, x, alpha * np.expm1(x))


def _hardsigmoid(x, alpha=1 / 6, beta=0.5):
    return np.clip(alpha * x + beta, 0, 1)


def _summed(function):
    def reduce(x, axis=None, keepdims=False):
        axes = tuple(axis) if isinstance(axis, list) else axis
        return np.sum(function(x), axes, x.dtype, keepdims=keepdims)

    return reduce


UNARY = {
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atanh": np.arctanh,
    "celu": lambda x, alpha=1: alpha * _elu(x / alpha),
    "cosh": np.cosh,
    "elu": _elu,
    "hardsigmoid": _hardsigmoid,
    "hardswish": lambda x: x * _hardsigmoid(x),
    "log10": np.log10,
    "log_sigmoid": lambda x: -np.logaddexp(0, -x),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "selu": lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772),
    "sinh": np.sinh,
    "softsign": lambda x: x / (1 + abs(x)),
    "tan": np.tan,
}
ORACLES = {
    **UNARY,
    "atan2": np.arctan2,
    "increment_mod": lambda x, increment, modulus: np.fmod(x + increment, modulus),
    "l1": _summed(np.abs),
    "l2": lambda *arguments, **options: np.sqrt(_summed(np.square)(*arguments, **options)),
    "logsum": lambda *arguments, **options: np.log(_summed(np.asarray)(*arguments, **options)),
    "prelu": lambda x, slope: np.where(x > 0, x, x * slope),
    "scaled_add": lambda x, y, a=1, b=1: a * x + b * y,
    "sumsquare": _summed(np.square),
}
TYPED = [
    *(("floats", f"{name}(f32[9])") for name in (*UNARY, "l2", "logsum")),
    *(("floats", f"{name}(f32[9], f32[9])") for name in ("atan2", "scaled_add")),
    *(("numbers", f"{name}(f32[5, 3], axis=1)") for name in ("l1", "sumsquare")),
    ("numbers", "increment_mod(f32[9], f32[], f32[])"),
    ("numbers", "prelu(f32[9], f32[9])"),
]
