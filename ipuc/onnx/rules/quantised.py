"""Quantising, and the integer products. Those are exact, and no faster than floats."""

from ipuc.dtypes import DType
from ipuc.onnx.reading import dtype_of
from ipuc.onnx.rule import Ints, rule
from ipuc.onnx.rules.elementwise import converted
from ipuc.onnx.rules.windows import AutoPad, convolved
from ipuc.ops import ops
from ipuc.ops.arithmetic import to_dtype
from ipuc.ops.checks import axis_of
from ipuc.ops.creation import counting
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import reshaped


def _spread(values: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point, for all of `x`, for each index of an axis, or for each block."""
    if values.size == 1:
        return reshaped(values, ())
    axis = axis_of(x, axis)
    if block_size:
        return ops.gather(
            values, ops.truncated_quotient(counting(x, x.shape[axis]), block_size), axis
        )
    return (
        reshaped(values, values.shape + (1,) * (x.rank - 1 - axis)) if values.rank == 1 else values
    )


def _centred(
    x: Tensor, zero: Tensor | None, dtype: DType, axis: int, block_size: int = 0
) -> Tensor:
    x = to_dtype(x, dtype)
    return x - to_dtype(_spread(zero, x, axis, block_size), dtype) if zero else x


def _rounded(x: Tensor, zero: Tensor | None, dtype: DType, saturate: int = 1) -> Tensor:
    x = to_dtype(x if dtype.is_float else ops.round(x), x.dtype.wide)
    return converted(x + to_dtype(zero, x.dtype) if zero else x, dtype, saturate)


@rule("QuantizeLinear")
def _(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = zero.dtype if zero else dtype_of(output_dtype) if output_dtype else DType.u8
    worked = (
        dtype_of(precision) if precision else scale.dtype if scale.dtype.is_float else DType.f32
    )
    steps = to_dtype(x, worked) / to_dtype(_spread(scale, x, axis, block_size), worked)
    return _rounded(steps, zero and _spread(zero, x, axis, block_size), dtype, saturate)


@rule("DequantizeLinear")
def _(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    steps = _centred(x, zero, DType.f32, axis, block_size)
    y = steps * to_dtype(_spread(scale, x, axis, block_size), DType.f32)
    return to_dtype(y, dtype_of(output_dtype) if output_dtype else scale.dtype)


@rule("MatMulInteger")
def _product(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    dtype = DType.f32 if a.dtype.is_float else DType.i32
    return _centred(a, a_zero, dtype, -2) @ _centred(b, b_zero, dtype, -1)


@rule("QLinearMatMul")
def _(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    y = to_dtype(_product(a, b, a_zero, b_zero), DType.f32)
    gain = _spread(a_scale, y, -2) * _spread(b_scale, y, -1) / _spread(scale, y, -2)
    return _rounded(y * to_dtype(gain, DType.f32), _spread(zero, y, -2), zero.dtype)


@rule("ConvInteger")
def _convolved(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    x, w = _centred(x, x_zero, DType.i32, 1), _centred(w, w_zero, DType.i32, 0)
    return convolved(x, w, None, auto_pad, dilations, group, kernel_shape, pads, strides)


@rule("QLinearConv")
def _(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    y = _convolved(x, w, x_zero, w_zero, auto_pad, dilations, group, kernel_shape, pads, strides)
    y = to_dtype(y + _spread(bias, y, 1) if bias else y, DType.f32)
    return _rounded(y * (x_scale * _spread(w_scale, y, 1) / scale), zero, zero.dtype)
