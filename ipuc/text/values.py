"""What an expression can stand for, and the conversions between those things.

A *value* is a `Tensor`, or it is known at compile time: a number, a bool, a string, `None`, a
`DType`, a `TensorType`, a `Stream`, an `Optimizer`, or a list of values. No list is ever changed.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error
from ipuc.ir.builder import Builder
from ipuc.ir.graph import map_leaves
from ipuc.ops.creation import full
from ipuc.ops.definition import as_tensor, literal_array
from ipuc.ops.optimizers import Optimizer
from ipuc.ops.parameters import cure_for, describe_argument
from ipuc.ops.tensor import Tensor
from ipuc.text import limits


class _Nothing:
    def __str__(self) -> str:
        return "a call that gives no result"


NOTHING = _Nothing()
"""What a call without results stands for."""


def mismatch(what: str, wanted: str, value: Any, hint: str | None = None) -> Error:
    return Error(
        f"{what} must be {wanted}, not {describe_argument(value)}", hint=cure_for(value) or hint
    )


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def is_literal(value: Any) -> bool:
    """Whether it is a number, a bool or nested lists of those, and so can stand for a tensor."""
    if type(value) is list:
        return all(map(is_literal, value))
    return type(value) in (bool, int, float)


def as_integer(value: Any, what: str) -> int:
    """A float counts if it is whole, since `/` gives one: `width / heads`."""
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    raise mismatch(what, "a compile-time integer", value)


def as_type(value: Any, what: str) -> TensorType:
    if isinstance(value, TensorType):
        return value
    hint = f"a scalar is `{value}[]`" if isinstance(value, DType) else None
    raise mismatch(what, "a type such as `f32[2, 3]`", value, hint)


def make_type(dtype: DType, sizes: list[Any]) -> TensorType:
    """A list among the sizes stands for its items, as in `f32[2, shape(x)]`."""
    flat = [size for item in sizes for size in (item if type(item) is list else [item])]
    shape = tuple(as_integer(size, "a size") for size in flat)
    if shape and min(shape) < 0:
        raise Error(f"a size cannot be negative, but this type has {min(shape)}")
    return within_limits(TensorType(dtype, shape))


def within_limits(type: TensorType) -> TensorType:
    if type.rank > limits.RANK:
        raise Error(f"a tensor may have {limits.RANK} axes, but this one has {type.rank}")
    if math.prod(filter(None, type.shape)) > limits.ELEMENTS:
        most = f"2 ** {limits.ELEMENTS.bit_length() - 1}"
        raise Error(f"{type} is too large: a tensor may have {most} elements")
    return type


def make_list(items: list[Any]) -> list[Any]:
    """Check a new list. One that holds another twice is small in memory, but not to walk."""
    level, length = [items], 0
    for _ in range(limits.RANK):
        length += sum(map(len, level))
        require_length(length)
        level = [item for inner in level for item in inner if type(item) is list]
        if not level:
            return items
    raise Error(f"lists are nested more than {limits.RANK} deep")


def require_length(length: int) -> None:
    if length > limits.LENGTH:
        raise Error(f"this is too long: a list or a string may have {limits.LENGTH:,} items")


def to_tensor(builder: Builder, value: Any, what: str, dtype: DType | None = None) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if not is_literal(value):
        hint = "join tensors with `stack` or `concat`" if tensors_of(value) else None
        raise mismatch(what, "a tensor", value, hint)
    return as_tensor(builder, value, dtype)


def to_typed(builder: Builder, value: Any, wanted: TensorType, what: str) -> Tensor:
    """A tensor of just this type. A literal takes its element type, and a lone number fills it."""
    if type(value) in (bool, int, float):
        return full.apply(builder, wanted, literal_array(value, wanted.dtype).item())[0]
    tensor = to_tensor(builder, value, f"the value of {what}", wanted.dtype)
    if tensor.type != wanted:
        hint = (
            f"convert it with `cast(..., {wanted.dtype})`" if tensor.shape == wanted.shape else None
        )
        raise Error(f"{what} is {wanted}, but it was given {tensor.type}", hint=hint)
    return tensor


def map_tensors(value: Any, change: Callable[[Tensor], Any]) -> Any:
    """The same value, with something else in the place of each tensor in it."""
    match value:
        case Tensor():
            return change(value)
        case list():
            return [map_tensors(item, change) for item in value]
        case Optimizer(name, settings):
            return Optimizer(name, map_leaves(settings, lambda leaf: map_tensors(leaf, change)))
    return value


def tensors_of(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(value, found.append)
    return found


def specialisation_key(value: Any) -> Hashable:
    """Equal for two arguments that one specialisation of a graph can serve."""
    match value:
        case Tensor():
            return Tensor, value.type
        case Optimizer(name, settings):
            return Optimizer, name, specialisation_key(list(settings.values()))
        case TensorType():
            return TensorType, value
        case list() | tuple():
            return list, *map(specialisation_key, value)
        case float():
            return float, repr(value)  # Unlike `==`, this tells -0.0 from 0.0, and NaN equals NaN.
    return type(value).__name__, value
