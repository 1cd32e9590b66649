"""The functions whose results are known at compile time."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error
from ipuc.ir.declarations import Stream, Variable
from ipuc.ops.definition import natural_dtype
from ipuc.ops.parameters import bind, parameters_of
from ipuc.ops.tensor import Tensor
from ipuc.text.arithmetic import fold_binary, on_floats
from ipuc.text.spelling import require_bits
from ipuc.text.values import is_literal, is_number, make_list, mismatch, require_length


def _type(x: Any) -> TensorType:
    if isinstance(x, Tensor | Variable | Stream):
        return x.type
    if isinstance(x, TensorType):
        return x
    if not is_literal(x):
        raise mismatch("this", "a tensor, a stream or a type", x)
    try:
        return TensorType(natural_dtype(x), np.shape(x))
    except ValueError:
        raise Error("this list is ragged, so it has no shape") from None


def _dtype(x: Any) -> DType:
    return _type(x).dtype


def _shape(x: Any) -> list[int]:
    return list(_type(x).shape)


def _rank(x: Any) -> int:
    return _type(x).rank


def _dim(x: Any, axis: int) -> int:
    type = _type(x)
    if not -type.rank <= axis < type.rank:
        raise Error(f"{type} has no axis {axis}")
    return type.shape[axis]


def _len(x: Any) -> int:
    return len(x) if isinstance(x, list | str) else _dim(x, 0)


QUERIES: dict[str, Callable[..., Any]] = {
    "type": _type,
    "dtype": _dtype,
    "shape": _shape,
    "rank": _rank,
    "dim": _dim,
    "len": _len,
}
"""These look only at the type of their first argument, which may be a variable or a stream."""


def query(name: str, positional: Sequence[Any], named: Mapping[str, Any]) -> Any:
    function = QUERIES[name]
    return function(**bind(name, parameters_of(function), positional, named))


def _whole(rounding: Callable[[float], int]) -> Callable[[float], float]:
    def rounded(number: float) -> float:
        if not math.isfinite(number):
            return number
        require_bits(rounding(number).bit_length())
        return rounding(number)

    return rounded


def _extreme(choose: Callable[..., float]) -> Callable[[float, float], float]:
    def chosen(a: float, b: float) -> float:
        if math.isnan(a) or math.isnan(b):
            return math.nan
        return choose(a, b) if type(a) is type(b) else float(choose(a, b))

    return chosen


_REAL: dict[str, Callable[[Any], Any]] = {
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": np.reciprocal,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
    "erf": math.erf,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
_OF_ONE: dict[str, Callable[[float], float]] = {
    **{name: functools.partial(on_floats, function) for name, function in _REAL.items()},
    "abs": abs,
    "floor": _whole(math.floor),
    "ceil": _whole(math.ceil),
    "round": _whole(round),
    "trunc": _whole(math.trunc),
}
_OF_TWO: dict[str, Callable[[float, float], float]] = {
    "min": _extreme(min),
    "minimum": _extreme(min),
    "max": _extreme(max),
    "maximum": _extreme(max),
    "pow": functools.partial(fold_binary, "**"),
}

FOLDED = frozenset({*_OF_ONE, *_OF_TWO, "sum", "prod"})


def fold_call(name: str, arguments: Sequence[Any]) -> Any:
    """A function of numbers, or `NotImplemented` where the op of that name has to compute it."""
    match arguments:
        case [x] if name in _OF_ONE and is_number(x):
            return _OF_ONE[name](x)
        case [a, b] if name in _OF_TWO and is_number(a) and is_number(b):
            return _OF_TWO[name](a, b)
        case [list(numbers)] if name in ("sum", "prod") and all(map(is_number, numbers)):
            symbol, start = ("+", 0) if name == "sum" else ("*", 1)
            return functools.reduce(functools.partial(fold_binary, symbol), numbers, start)
        case [list(truths)] if name in ("all", "any") and all(type(x) is bool for x in truths):
            return all(truths) if name == "all" else any(truths)
        case [[_, *_] as lists] if name == "concat" and all(type(x) is list for x in lists):
            return make_list([item for each in lists for item in each])
        case [list(items), int(times)] if name == "tile" and list not in map(type, items):
            if times >= 0:
                require_length(len(items) * times)
                return items * times if items else []
        case [[_, *_] as numbers] | ([_, _, _, *_] as numbers) if name in ("min", "max"):
            if all(map(is_number, numbers)):
                return functools.reduce(_OF_TWO[name], numbers)
    return NotImplemented
