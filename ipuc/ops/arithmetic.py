"""Arithmetic, choice and conversion."""

import math
from collections.abc import Callable

import numpy as np

from ipuc.dtypes import Array, DType, TensorType
from ipuc.loops.halves import narrowed_to_odd
from ipuc.loops.instructions import Expr
from ipuc.ops.checks import ANYTHING, BOOLEANS, FLOATS, NUMBERS, broadcast, require
from ipuc.ops.creation import filled
from ipuc.ops.definition import Gradients, Primitive, composite, primitive
from ipuc.ops.elementwise import elementwise, stretched, widened
from ipuc.ops.logic import equal, isnan
from ipuc.ops.lowering import Element, Source
from ipuc.ops.parameters import Apart, Exact
from ipuc.ops.tensor import Tensor

# A gradient rule may give the output's shape: it is summed back to the operand's.
# fmt: off
add = elementwise("add", "The sum.", NUMBERS, np.add,
                  lambda a, b: a + b, lambda g, y, a, b: (g, g), symbol="+")
sub = elementwise("sub", "The difference.", NUMBERS, np.subtract,
                  lambda a, b: a - b, lambda g, y, a, b: (g, -g), symbol="-")
mul = elementwise("mul", "The product.", NUMBERS, np.multiply,
                  lambda a, b: a * b, lambda g, y, a, b: (g * b, g * a), symbol="*")
div = elementwise("div", "The quotient of floats.", FLOATS, np.divide,
                  lambda a, b: a / b, lambda g, y, a, b: (g / b, -g * y / b), symbol="/",
                  cost=6, hint="use `//` to divide integers, or cast them to a float type")
negate = elementwise("negate", "The negative.", NUMBERS, np.negative,
                     lambda x: -x, lambda g, y, x: -g, symbol="-")
abs_ = elementwise("abs", "The magnitude of `x`.", NUMBERS, np.abs,
                   lambda x: abs(x) if x.dtype.limits[0] else x, lambda g, y, x: g * sign(x))
# fmt: on


def flat(g: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """The gradient rule of a function that moves only in steps."""
    return filled(x, 0)


def _sign(x: Expr) -> Expr:
    unsigned = x.dtype.is_integer and not x.dtype.is_signed
    return (x > 0).select(1, x if unsigned else (x < 0).select(-1, x))


sign: Primitive = elementwise(
    "sign", "-1, 0 or 1; NaN for NaN.", NUMBERS, np.sign, _sign, flat, cost=3
)


def greatest(a: Expr, b: Expr) -> Expr:
    return _keeping_nan(a, b, Expr.at_least)


def least(a: Expr, b: Expr) -> Expr:
    return _keeping_nan(a, b, Expr.at_most)


def _keeping_nan(a: Expr, b: Expr, choose: Callable[[Expr, Expr], Expr]) -> Expr:
    chosen = choose(a, b)  # Which is `a` if either is NaN.
    if not b.dtype.is_float or (b.op == "constant" and not math.isnan(b.detail)):
        return chosen
    return b.ne(b).select(b, chosen)


def _share_among_ties(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Gradients:
    share = where(equal(a, b), g * 0.5, g)
    return [where(equal(x, y) | isnan(x), share, 0) for x in (a, b)]


# fmt: off
maximum = elementwise("maximum", "The greater of `a` and `b`; NaN if either is.", ANYTHING,
                      np.maximum, greatest, _share_among_ties, cost=2)
minimum = elementwise("minimum", "The lesser of `a` and `b`; NaN if either is.", ANYTHING,
                      np.minimum, least, _share_among_ties, cost=2)
# fmt: on


@composite("clip(f32[3, 7], -0.5, 0.5)", "clip(i32[9], max=1)")
def clip(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    """`x`, raised to `min` and then lowered to `max`. At a bound, `x` gets the whole gradient."""
    if min is not None:
        x = where((x < min) | isnan(min), min, x)
    return x if max is None else where((x > max) | isnan(max), max, x)


@composite("square(f32[3, 7])")
def square(x: Tensor) -> Tensor:
    """`x * x`."""
    return x * x


@composite("reciprocal(f32[3, 7])")
def reciprocal(x: Tensor) -> Tensor:
    """`1 / x`."""
    require(FLOATS, x)
    return 1 / x


@composite("scaled_add(f32[3, 7], f32[3, 7], 0.5, -2)")
def scaled_add(x: Tensor, y: Apart, a: Exact | None = None, b: Exact | None = None) -> Tensor:
    """`a * x + b * y`, in the type of `x`. Element types may differ. A factor defaults to 1."""

    def term(values: Tensor, factor: Tensor | None) -> Tensor:
        values = to_dtype(widen(values), x.dtype.wide)
        return values if factor is None else values * to_dtype(factor, values.dtype)

    return to_dtype(term(x, a) + term(y, b), x.dtype)


@composite("identity(f32[3, 7])")
def identity(x: Tensor) -> Tensor:
    """`x`, as a value of its own for the `wrt` of `grad`. Gradients flow back through it."""
    return x


@composite("detach(f32[3, 7])")
def detach(x: Tensor) -> Tensor:
    """`x`, with no gradient flowing back through it."""
    return x


@primitive("nop(f32[3, 7])")
def nop(x: Tensor) -> TensorType:
    """`x`, computed into memory of its own. It is never folded, nor fused into what reads it."""
    return x.type


nop.evaluate = lambda x: x
nop.gradient = lambda g, y, x: g
nop.lower = lambda _, x: Element(lambda _, at: x[at], 1)


@primitive("where(bool[3, 1], f32[3, 7], f32[7])", "where(bool[9], i32[9], 0)")
def where(condition: Apart, x: Tensor, y: Tensor) -> TensorType:
    """`x` where the condition is true, and `y` elsewhere. Both are computed everywhere."""
    require(BOOLEANS, condition, role="condition", hint="compare it, as in `x != 0`")
    require(ANYTHING, x, y)
    return TensorType(x.dtype, broadcast([condition.shape, x.shape, y.shape], [condition, x, y]))


where.is_elementwise = True
where.evaluate = np.where
where.gradient = lambda g, _, condition, x, y: (
    None,
    where(condition, g, 0),
    where(condition, 0, g),
)


@where.lowers
def _(_: TensorType, *operands: Source) -> Element:
    return Element(lambda code, at: code.select(*(stretched(each, at) for each in operands)), 1)


@primitive("cast(f32[3, 7], i32)", "cast(i32[9], f32)", "cast(f32[9], f64)", "cast(f32[9], bool)")
def cast(x: Exact, dtype: DType) -> TensorType:
    """`x` in another element type.

    From a float to an integer, it rounds toward zero and saturates, and NaN gives 0. Between
    integers, it wraps. To `bool`, it is `x != 0`.
    """
    return TensorType(dtype, x.shape)


cast.is_elementwise = True
cast.gradient = lambda g, _, x, dtype: to_dtype(g, x.dtype)


@cast.evaluates
def _(x: Array, dtype: DType) -> Array:
    x = widened(x)
    if dtype is DType.f16:
        return x.astype(dtype.numpy)
    if x.dtype.kind != "f" or not dtype.is_integer:
        return x.astype(dtype.wide.numpy)
    low, high = (np.array(limit, dtype.numpy) for limit in dtype.limits)
    inside = np.where((x > float(low)) & (x < float(high)), x, 0).astype(dtype.numpy)
    return np.where(x >= float(high), high, np.where(x <= float(low), low, inside))


@cast.lowers
def _(_: TensorType, x: Source, dtype: DType) -> Element:
    def convert(x: Expr) -> Expr:
        if (x.dtype, dtype) == (DType.f64, DType.f16):
            return narrowed_to_odd(x)
        converted = x.to(dtype.wide)
        if not (x.dtype.is_float and dtype.is_integer):
            return converted
        low, high = dtype.limits
        return x.ne(x).select(0, (x >= high).select(high, (x <= low).select(low, converted)))

    return Element(lambda _, at: convert(x[at]), 1)


def to_dtype(x: Tensor, dtype: DType) -> Tensor:
    """A cast, where one is needed."""
    return x if x.dtype is dtype else cast(x, dtype)


def widen(x: Tensor) -> Tensor:
    """A float tensor in the type that arithmetic on it is done in."""
    require(FLOATS, x)
    return to_dtype(x, x.dtype.wide)
