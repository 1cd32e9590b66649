"""The checks that ops make of their arguments.

A message here goes on from the op's name, which is put before it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ipuc.dtypes import DType, Shape, TensorType
from ipuc.errors import Error, counted
from ipuc.ops.parameters import Axes, Ints
from ipuc.ops.tensor import Tensor


class Kinds(NamedTuple):
    noun: str
    dtypes: frozenset[DType]
    examples: tuple[DType, ...]


_FLOATS = frozenset(dtype for dtype in DType if dtype.is_float and not dtype.is_float8)
_INTEGERS = frozenset(dtype for dtype in DType if dtype.is_integer)

FLOATS = Kinds("floats", _FLOATS, (DType.f32,))
INTEGERS = Kinds("integers", _INTEGERS, (DType.i32,))
NUMBERS = Kinds("numbers", _FLOATS | _INTEGERS, (DType.f32, DType.i32))
BOOLEANS = Kinds("booleans", frozenset({DType.bool}), (DType.bool,))
BITS = Kinds("booleans or integers", _INTEGERS | {DType.bool}, (DType.bool, DType.i32))
ANYTHING = Kinds("tensors", frozenset(DType), (DType.f32, DType.i32))


class NeedsFloats(Error):
    """An op takes only floats here, so integer literals may stand for those."""


def _common(*dtypes: DType) -> DType:
    """The type to suggest for a mixture, which keeps fractions and signs."""
    floats = [each for each in dtypes if each.is_float]
    if not floats:
        return TensorType.of(np.zeros((), np.result_type(*(each.numpy for each in dtypes)))).dtype
    if len(floats) == 1 and floats[0] in _FLOATS:
        return floats[0]
    return DType.f64 if DType.f64 in floats else DType.f32


def require(kinds: Kinds, *tensors: Tensor, role: str = "", hint: str = "") -> None:
    """The tensors have one element type, of these kinds."""
    first = tensors[0]
    for other in tensors[1:]:
        if other.dtype is not first.dtype:
            cure = f"convert one, as in cast(x, {_common(first.dtype, other.dtype)})"
            raise Error(f"needs one element type, but was given {first} and {other}", hint=cure)
    if first.dtype not in kinds.dtypes:
        if first.dtype.is_float8:
            hint = "8-bit floats have no arithmetic: convert it, as in cast(x, f32)"
        cure = hint or f"convert it, as in cast(x, {kinds.examples[0]})"
        purpose = f" for `{role}`" if role else ""
        refusal = NeedsFloats if kinds is FLOATS else Error
        raise refusal(f"needs {kinds.noun}{purpose}, but was given {first}", hint=cure)


def require_type(kinds: Kinds, type: TensorType) -> None:
    """A type that an op is asked to make has elements of these kinds."""
    if type.dtype not in kinds.dtypes:
        hint = f"make {kinds.examples[0]}, and convert that with `cast`"
        raise Error(f"needs {kinds.noun}, but was given {type}", hint=hint)


def axis_of(x: Tensor, axis: int, rank: int | None = None) -> int:
    """An axis of `x`, or of a result of another rank, counted from the front."""
    rank = x.rank if rank is None else rank
    if not -rank <= axis < rank:
        raise Error(f"was given axis {axis}, which is out of range for {x}")
    return axis % rank


def axes_of(x: Tensor, axes: Axes, rank: int | None = None) -> tuple[int, ...]:
    """Axes counted from the front, in order. None means all of them."""
    if axes is None:
        return tuple(range(x.rank))
    found = sorted(axis_of(x, axis, rank) for axis in listed(axes))
    if len(set(found)) != len(found):
        raise Error(f"was given an axis twice in {list(listed(axes))}")
    return tuple(found)


def listed(numbers: int | tuple[int, ...]) -> tuple[int, ...]:
    return (numbers,) if isinstance(numbers, int) else numbers


def one_for_each(axes: Sequence[int], numbers: int | Ints, role: str) -> Ints:
    """A lone number stands for every axis."""
    if isinstance(numbers, int):
        return (numbers,) * len(axes)
    if len(numbers) != len(axes):
        raise Error(f"needs {counted(len(axes), 'number')} for `{role}`, not {list(numbers)}")
    return numbers


def broadcast(shapes: Sequence[Shape], tensors: Sequence[Tensor]) -> Shape:
    """The shape that `shapes` broadcast to. They come from `tensors`, which an error names."""
    rank = max(map(len, shapes))
    result = []
    for extents in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        others = set(extents) - {1}
        if len(others) > 1:
            raise Error(f"cannot broadcast {' with '.join(map(str, tensors))}")
        result.append(others.pop() if others else 1)
    return tuple(result)


def stretches_to(shape: Shape, whole: Shape) -> bool:
    """Whether broadcasting can take one shape to another."""
    pairs = zip(shape[::-1], whole[::-1], strict=False)
    return len(shape) <= len(whole) and all(own in (1, extent) for own, extent in pairs)


def replaced(shape: Shape, axis: int, *extents: int) -> Shape:
    """A shape with these extents in the place of one axis."""
    return (*shape[:axis], *extents, *shape[axis + 1 :])
