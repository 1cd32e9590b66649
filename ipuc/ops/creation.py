"""Making tensors."""

import numpy as np

from ipuc.dtypes import Array, DType, TensorType
from ipuc.errors import Error
from ipuc.ir.builder import Builder
from ipuc.loops.index import flatten
from ipuc.ops.definition import Standardised, composite, literal_array, primitive, structural
from ipuc.ops.lowering import Element
from ipuc.ops.parameters import Literals, Number
from ipuc.ops.tensor import Tensor


@primitive("full(f32[2, 3], 1.5)", "full(bool[5], true)")
def full(type: TensorType, value: Number) -> Standardised:
    """A tensor with `value` in every element."""
    return Standardised(type, value=literal_array(value, type.dtype).item())


full.evaluate = lambda type, value: np.broadcast_to(np.array(value, type.dtype.numpy), type.shape)
full.lower = lambda _, type, value: Element(
    lambda code, _: code.constant(value, type.dtype.wide), 0
)


@structural("constant([[1, 2], [3, 4]], f32)")
def constant(values: Literals, dtype: DType) -> Standardised:
    """A tensor of the values in a nested list."""
    array = literal_array(values, dtype)
    return Standardised(TensorType(dtype, array.shape), values=array)


@composite("zeros(f32[2, 3])")
def zeros(builder: Builder, type: TensorType) -> list[Tensor]:
    """A tensor of zeros."""
    return full.apply(builder, type, 0)


@composite("ones(i32[4])")
def ones(builder: Builder, type: TensorType) -> list[Tensor]:
    """A tensor of ones."""
    return full.apply(builder, type, 1)


@composite("zeros_like(f32[2, 3])")
def zeros_like(x: Tensor) -> list[Tensor]:
    """Zeros, in the type of `x`."""
    return zeros.apply(x.builder, x.type)


@composite("ones_like(f32[2, 3])")
def ones_like(x: Tensor) -> list[Tensor]:
    """Ones, in the type of `x`."""
    return ones.apply(x.builder, x.type)


@primitive("arange(11)", "arange(20, 3, -4, dtype=f32)")
def arange(
    start: int, stop: int | None = None, step: int = 1, dtype: DType = DType.i32
) -> TensorType:
    """The integers from `start` up to `stop`, which is left out; or from 0, given one bound."""
    if step == 0:
        raise Error("needs a step that is not 0")
    numbers = _numbers(start, stop, step)
    _require_fit(DType.i64, start, stop or 0, step)
    if not numbers:
        return TensorType(dtype, (0,))
    _require_fit(dtype, numbers[0], numbers[-1])
    return TensorType(dtype, (numbers.index(numbers[-1]) + 1,))


def _require_fit(dtype: DType, *numbers: int) -> None:
    for number in numbers:
        try:
            literal_array(number, dtype)
        except Error as error:
            raise Error(f"cannot count to {number} in {dtype}", hint=error.hint) from None


def _numbers(start: int, stop: int | None, step: int) -> range:
    return range(0, start, step) if stop is None else range(start, stop, step)


@arange.evaluates
def _(start: int, stop: int | None, step: int, dtype: DType) -> Array:
    numbers = _numbers(start, stop, step)
    return np.arange(len(numbers)) * step + numbers.start


@arange.lowers
def _(type: TensorType, start: int, stop: int | None, step: int, dtype: DType) -> Element:
    first = _numbers(start, stop, step).start
    return Element(
        lambda code, at: (flatten(at, type.shape) * step + first).value_as(code, dtype.wide), 1
    )


def filled(like: Tensor, value: float, type: TensorType | None = None) -> Tensor:
    """A tensor of one value, built beside `like`, and by default of its type."""
    return full.apply(like.builder, type or like.type, value)[0]


def counting(like: Tensor, count: int, dtype: DType = DType.i32) -> Tensor:
    """`arange(count)`, built beside `like`."""
    return arange.apply(like.builder, count, dtype=dtype)[0]
