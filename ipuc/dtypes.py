"""Element types and tensor types, shared by the compiler and the runtime."""

import enum
import functools
import math
from typing import Any, NamedTuple, cast

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
Shape = tuple[int, ...]


class DType(enum.Enum):
    """An element type. A member's name is its spelling in programs, and its value NumPy's."""

    bool = "bool"
    i8 = "int8"
    i16 = "int16"
    i32 = "int32"
    i64 = "int64"
    u8 = "uint8"
    u16 = "uint16"
    u32 = "uint32"
    u64 = "uint64"
    f8_143 = "float8_e4m3fnuz"
    f8_152 = "float8_e5m2fnuz"
    f16 = "float16"
    bf16 = "bfloat16"
    f32 = "float32"
    f64 = "float64"

    __hash__ = object.__hash__  # Enum's own is written in Python, and shows in compile times.

    def __init__(self, numpy_name: str) -> None:
        stem = numpy_name.partition("_")[0]
        family = stem.rstrip("0123456789")
        self.itemsize = int(stem.removeprefix(family) or 8) // 8
        self.is_float = family in ("float", "bfloat")
        self.is_integer = family in ("int", "uint")
        self.is_signed = family == "int"
        self.is_float8 = stem == "float8"
        """Whether it is a float that is only stored and converted, and has no arithmetic."""
        self.has_gradient = self.is_float and not self.is_float8

    def __str__(self) -> str:
        return self.name

    __repr__ = __str__

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is DType.bf16 or self.is_float8:
            import ml_dtypes  # Takes most of a second, so only programs that need it pay for it.

            return cast("np.dtype[Any]", np.dtype(getattr(ml_dtypes, self.value)))
        return cast("np.dtype[Any]", np.dtype(self.value))

    @property
    def wide(self) -> DType:
        """The type that arithmetic on this one is done in."""
        return DType.f32 if self.is_float and self.itemsize < 4 else self

    @property
    def unsigned(self) -> DType:
        """The unsigned integer of the same size."""
        return DType[f"u{8 * self.itemsize}"]

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest value."""
        if self.is_float8:
            return -FLOAT8[self].greatest, FLOAT8[self].greatest
        if self.is_float:
            return -math.inf, math.inf
        if self is DType.bool:
            return False, True
        count = 1 << 8 * self.itemsize
        return (-count // 2, count // 2 - 1) if self.is_signed else (0, count - 1)


class Float8(NamedTuple):
    """The layout of an 8-bit float. It has no infinity, and its one NaN is where -0 would be."""

    fraction_bits: int
    bias: int

    @property
    def greatest(self) -> float:
        exponent = (0x7F >> self.fraction_bits) - self.bias
        return (2 - 2.0**-self.fraction_bits) * 2.0**exponent


FLOAT8 = {DType.f8_143: Float8(3, 8), DType.f8_152: Float8(2, 16)}


def is_narrow_float(array: Array) -> bool:
    """Whether its elements are of a float type here that is computed in `f32`."""
    return array.dtype.type.__name__ in _NARROW_FLOATS


_NARROW_FLOATS = frozenset(dtype.value for dtype in DType if dtype.wide is not dtype)


class TensorType(NamedTuple):
    """An element type and a static shape."""

    dtype: DType
    shape: Shape = ()

    @classmethod
    def of(cls, array: Array) -> TensorType:
        return cls(DType(array.dtype.name), array.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"
