"""Operators on compile-time values: Python's for integers, IEEE's for floats, NumPy's for lists."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ipuc.errors import Error
from ipuc.text.spelling import require_bits
from ipuc.text.values import is_literal, is_number, require_length, tensors_of

_Operator = Callable[[Any, Any], Any]

_ARITHMETIC: dict[str, _Operator] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}
_BITWISE: dict[str, _Operator] = {"&": operator.and_, "|": operator.or_, "^": operator.xor}
_ORDER: dict[str, _Operator] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def fold_unary(symbol: str, operand: Any) -> Any:
    """The result, or `NotImplemented` if it is not a compile-time value."""
    if _are_arrays(operand):
        return _elementwise(functools.partial(fold_unary, symbol), operand)
    if symbol == "~" and isinstance(operand, int):
        return not operand if type(operand) is bool else ~operand
    if symbol != "~" and is_number(operand):
        return -operand if symbol == "-" else operand
    return NotImplemented


def fold_binary(symbol: str, left: Any, right: Any) -> Any:
    """The result, or `NotImplemented` if it is not a compile-time value."""
    if symbol != "@" and _are_arrays(left, right):
        return _elementwise(functools.partial(fold_binary, symbol), left, right)
    if symbol in ("==", "!="):
        return _compare(symbol, left, right)
    if symbol in _BITWISE:
        fits = isinstance(left, int) and type(left) is type(right)
        return _BITWISE[symbol](left, right) if fits else NotImplemented
    if symbol != "@" and is_number(left) and is_number(right):
        if symbol in _ORDER:
            return _ORDER[symbol](left, right)
        if type(left) is type(right) is int:
            return _on_integers(symbol, left, right)
        return on_floats(_ARITHMETIC[symbol], left, right)
    if symbol == "+" and type(left) is type(right) is str:
        require_length(len(left) + len(right))
        return left + right
    return NotImplemented


def on_floats(function: Callable[..., Any], *numbers: float) -> float:
    """NumPy gives infinity or NaN where Python would raise an exception."""
    with np.errstate(all="ignore"):
        return float(function(*[np.float64(number) for number in numbers]))


def _are_arrays(*operands: Any) -> bool:
    return list in map(type, operands) and all(map(is_literal, operands))


def _elementwise(fold: Callable[..., Any], *operands: Any) -> Any:
    """Broadcast a fold over lists. Arrays of objects keep the integers exact."""
    arrays = [np.array(operand, object) for operand in operands]
    if any(type(item) is list for array in arrays for item in array.flat):
        raise Error("this list is ragged, so it has no shape")
    try:
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        shapes = " and ".join(str(list(array.shape)) for array in arrays)
        hint = "operators work element by element; join lists with `concat([a, b])`"
        raise Error(f"cannot broadcast lists of the shapes {shapes}", hint=hint) from None
    require_length(math.prod(shape))
    items = [fold(*each) for each in np.broadcast(*arrays)]
    if NotImplemented in items:
        return NotImplemented
    return np.array(items, object).reshape(shape).tolist()


def _compare(symbol: str, left: Any, right: Any) -> Any:
    if tensors_of([left, right]):
        return NotImplemented
    return (left == right) == (symbol == "==")


def _on_integers(symbol: str, left: int, right: int) -> int | float:
    if symbol in ("/", "//", "%") and right == 0:
        raise Error("an integer is divided by zero")
    if symbol == "**":
        if right < 0:
            return on_floats(operator.pow, left, right)
        require_bits((left.bit_length() - 1) * right)  # Before the work, which could take years.
    result: int | float = _ARITHMETIC[symbol](left, right)
    if isinstance(result, int):
        require_bits(result.bit_length())
    return result
