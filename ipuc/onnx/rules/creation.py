"""Constants, ranges and random numbers."""

import math

import numpy as np
import onnx

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error
from ipuc.onnx.reading import dtype_of
from ipuc.onnx.rule import Ints, Site, rule
from ipuc.ops import ops
from ipuc.ops.arithmetic import to_dtype
from ipuc.ops.creation import counting
from ipuc.ops.tensor import Tensor


@rule("Constant")
def _(
    site: Site,
    value: onnx.TensorProto | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Tensor:
    if value is not None:
        return site.constant(site.array(value))
    for dtype, given in (
        (DType.f32, (value_float, value_floats)),
        (DType.i64, (value_int, value_ints)),
    ):
        for numbers in (each for each in given if each is not None):
            return site.constant(numbers, dtype)
    raise Error("it has no value")


@rule("ConstantOfShape")
def _(site: Site, shape: Ints, value: onnx.TensorProto | None = None) -> Tensor:
    fill = np.zeros((), np.float32) if value is None else site.array(value)
    if min(shape, default=0) < 0 or fill.size != 1:
        raise Error(f"it cannot fill the shape {shape} with {TensorType.of(fill)}")
    return site.full(TensorType(TensorType.of(fill).dtype, tuple(shape)), fill.item())


@rule("Range")
def _(site: Site, start: Tensor, limit: float, delta: Tensor) -> Tensor:
    first, step = (site.builder.demand(each).item() for each in (start, delta))
    if not step or not math.isfinite(steps := (limit - first) / step):
        raise Error(f"it cannot count from {first} to {limit} in steps of {step}")
    if start.dtype.is_integer:
        return ops.arange.apply(site.builder, first, limit, step, start.dtype)[0]
    return to_dtype(
        counting(start, max(math.ceil(steps), 0), start.dtype.wide) * step + first, start.dtype
    )


@rule("EyeLike")
def _(x: Tensor, dtype: int = 0, k: int = 0) -> Tensor:
    return ops.cast(ops.equal(diagonals(x), k), dtype_of(dtype) if dtype else x.dtype)


def diagonals(x: Tensor) -> Tensor:
    """For each element of a matrix, how far above the main diagonal it is."""
    if x.rank < 2:
        raise Error(f"it needs matrices, but was given {x}")
    rows, columns = (counting(x, extent, DType.i64) for extent in x.shape[-2:])
    return columns - ops.expand_dims(rows, 1)


def _seed(site: Site, seed: float | None) -> Tensor | None:
    """A given seed picks the sequence, which still moves on at each run."""
    if seed is None:
        return None
    bits = np.array([seed], np.float64).view(np.uint32)
    return ops.random_seed.apply(site.builder)[0] ^ site.constant(bits)


def _type(x: Tensor | None, dtype: int, shape: Ints | None) -> TensorType:
    own = x.type if x else TensorType(DType.f32, tuple(shape or ()))
    return own._replace(dtype=dtype_of(dtype)) if dtype else own


@rule("RandomUniform", "RandomUniformLike")
def _(
    site: Site,
    x: Tensor | None = None,
    dtype: int = 0,
    shape: Ints | None = None,
    low: float = 0,
    high: float = 1,
    seed: float | None = None,
) -> list[Tensor]:
    return ops.random_uniform.apply(
        site.builder, _type(x, dtype, shape), low, high, _seed(site, seed)
    )


@rule("RandomNormal", "RandomNormalLike")
def _(
    site: Site,
    x: Tensor | None = None,
    dtype: int = 0,
    shape: Ints | None = None,
    mean: float = 0,
    scale: float = 1,
    seed: float | None = None,
) -> list[Tensor]:
    return ops.random_normal.apply(
        site.builder, _type(x, dtype, shape), mean, scale, _seed(site, seed)
    )


@rule("Dropout")
def _(
    site: Site, x: Tensor, ratio: float = 0.5, training_mode: bool = False, seed: int | None = None
) -> list[Tensor]:
    if not training_mode or not ratio:
        return [x, site.full(TensorType(DType.bool, x.shape), True)]
    gains = ops.dropout(site.full(x.type, 1), ratio, _seed(site, seed))
    return [x * gains, gains > 0]
