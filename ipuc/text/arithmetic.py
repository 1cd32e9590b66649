"""Operators on compile-time values: Python's for integers and lists, and IEEE's for floats."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ipuc.errors import Error
from ipuc.text.spelling import require_bits
from ipuc.text.values import is_number, make_list, require_length, tensors_of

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
    if symbol == "~" and isinstance(operand, int):
        return not operand if type(operand) is bool else ~operand
    if symbol != "~" and is_number(operand):
        return -operand if symbol == "-" else operand
    return NotImplemented


def fold_binary(symbol: str, left: Any, right: Any) -> Any:
    """The result, or `NotImplemented` if it is not a compile-time value."""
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
    if symbol == "+" and type(left) is type(right) and type(left) in (list, str):
        require_length(len(left) + len(right))
        return make_list(left + right) if type(left) is list else left + right
    if symbol == "*" and {type(left), type(right)} == {list, int}:
        items, times = (left, right) if type(left) is list else (right, left)
        require_length(len(items) * times)
        return make_list(items * times if items and times > 0 else [])
    return NotImplemented


def on_floats(function: Callable[..., Any], *numbers: float) -> float:
    """NumPy gives infinity or NaN where Python would raise an exception."""
    with np.errstate(all="ignore"):
        return float(function(*[np.float64(number) for number in numbers]))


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
