"""Arithmetic, logic, activations and casts."""

import functools
from typing import Literal

from ipuc.dtypes import DType
from ipuc.onnx.reading import dtype_of
from ipuc.onnx.rule import Site, rule
from ipuc.ops import OPS, ops
from ipuc.ops.arithmetic import to_dtype
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import expanded

_UNARY = """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish IsNaN Log Log1p
    Mish Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh Neg:negate
    Not:logical_not BitwiseNot:bitwise_not
"""
_BINARY = """
    Add Sub Mul Equal Greater Less PRelu GreaterOrEqual:greater_equal LessOrEqual:less_equal
    And:logical_and Or:logical_or Xor:bitwise_xor BitwiseAnd:bitwise_and BitwiseOr:bitwise_or
    BitwiseXor:bitwise_xor
"""


def _same(entry: str, arity: int) -> None:
    """An op that ipuc has too: under its name in lower case, or the one after a colon."""
    name, _, own = entry.partition(":")
    op = OPS[own or name.lower()]

    def unary(x: Tensor) -> Tensor:
        return op(x)

    def binary(a: Tensor, b: Tensor) -> Tensor:
        return op(a, b)

    rule(name)(unary if arity == 1 else binary)


for _arity, _entries in enumerate((_UNARY, _BINARY), 1):
    for _entry in _entries.split():
        _same(_entry, _arity)


@rule("Identity")
def _(x: Tensor) -> Tensor:
    return x


@rule("Div")
def _(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.is_float:
        return a / b
    return ops.truncated_quotient(a - ops.fmod(a, b), b)  # `fmod` refuses a divisor of 0.


@rule("Mod")
def _(a: Tensor, b: Tensor, fmod: Literal[0, 1] = 0) -> Tensor:
    return ops.fmod(a, b) if fmod else ops.mod(a, b)


@rule("Pow")
def _(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.is_float or b.dtype.is_integer:
        return ops.pow(a, to_dtype(b, a.dtype))
    return ops.cast(ops.pow(ops.cast(a, DType.f64), ops.cast(b, DType.f64)), a.dtype)


@rule("BitShift")
def _(a: Tensor, b: Tensor, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return ops.left_shift(a, b) if direction == "LEFT" else ops.right_shift(a, b)


@rule("Sum")
def _(*terms: Tensor) -> Tensor:
    return functools.reduce(ops.add, terms)


@rule("Mean")
def _(*terms: Tensor) -> Tensor:
    return functools.reduce(ops.add, terms) / len(terms)


@rule("Max")
def _(*terms: Tensor) -> Tensor:
    return functools.reduce(ops.maximum, terms)


@rule("Min")
def _(*terms: Tensor) -> Tensor:
    return functools.reduce(ops.minimum, terms)


@rule("Where")
def _(site: Site, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    known, chosen = site.builder.constants.get(condition.value), ops.where(condition, x, y)
    if known is not None and known.all() == known.any():
        return expanded(x if known.all() else y, chosen.shape)
    return chosen


@rule("Clip")
def _(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    if x.dtype is DType.f16:  # The default bounds of old opsets are those of `f32`.
        min, max = (None if isinstance(n, float) and abs(n) > 65504 else n for n in (min, max))
    return ops.clip(x, min, max)


@rule("IsInf")
def _(x: Tensor, detect_negative: int, detect_positive: int) -> Tensor:
    return ops.isinf(x) & ops.where(x > 0, bool(detect_positive), bool(detect_negative))


@rule("LeakyRelu")
def _(x: Tensor, alpha: float) -> Tensor:
    return ops.leaky_relu(x, alpha)


@rule("Elu")
def _(x: Tensor, alpha: float) -> Tensor:
    return ops.elu(x, alpha)


@rule("Celu")
def _(x: Tensor, alpha: float) -> Tensor:
    return ops.celu(x, alpha)


@rule("Selu")
def _(x: Tensor, alpha: float, gamma: float) -> Tensor:
    return ops.selu(x, alpha, gamma)


@rule("HardSigmoid")
def _(x: Tensor, alpha: float, beta: float) -> Tensor:
    return ops.hardsigmoid(x, alpha, beta)


@rule("Gelu")
def _(x: Tensor, approximate: Literal["none", "tanh"]) -> Tensor:
    return ops.gelu(x, approximate == "tanh")


def converted(x: Tensor, dtype: DType, saturate: int) -> Tensor:
    if dtype.is_float8 and saturate:
        x = ops.clip(to_dtype(x, DType.f32), *dtype.limits)
    return to_dtype(x, dtype)


@rule("Cast")
def _(x: Tensor, to: int, saturate: int = 1) -> Tensor:
    return converted(x, dtype_of(to), saturate)


@rule("CastLike")
def _(x: Tensor, like: Tensor, saturate: int = 1) -> Tensor:
    return converted(x, like.dtype, saturate)


@rule("BitCast")
def _(x: Tensor, to: int) -> Tensor:
    return ops.bitcast(x, dtype_of(to))
