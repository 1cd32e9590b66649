"""Eight-bit floats: conversions and products that scale by a power of two on the way.

`log2_scale` is an integer, or an `i32[]` tensor, from -32 to 31. No gradient flows through an
8-bit float.
"""

from ipuc.dtypes import FLOAT8, DType, TensorType
from ipuc.errors import Error
from ipuc.ops.arithmetic import cast, clip, to_dtype, where, widen
from ipuc.ops.checks import FLOATS, Kinds, require, require_type
from ipuc.ops.convolution import conv, conv_transpose
from ipuc.ops.definition import composite
from ipuc.ops.logic import bitcast, demand, isfinite, left_shift
from ipuc.ops.parameters import Apart
from ipuc.ops.tensor import Tensor
from ipuc.ops.windows import Padding, PerAxis

Scale = int | Apart

_FLOAT8S = Kinds("f8_143 or f8_152", frozenset(FLOAT8), (DType.f8_143,))
_SCALES = range(-32, 32)


def _scaled(x: Tensor, log2_scale: Scale) -> Tensor:
    """`x * 2 ** log2_scale`, for `f32` or `f64`."""
    bounds = f"from {_SCALES[0]} to {_SCALES[-1]}"
    if isinstance(log2_scale, int):
        if log2_scale not in _SCALES:
            raise Error(f"needs a `log2_scale` {bounds}, not {log2_scale}")
        return x * 2.0**log2_scale
    if log2_scale.type != TensorType(DType.i32):
        raise Error(f"needs an integer or i32[] for `log2_scale`, but was given {log2_scale}")
    valid = (log2_scale >= _SCALES.start) & (log2_scale < _SCALES.stop)
    demand(valid, log2_scale, f"`log2_scale` must be {bounds}, not {{}}")
    return x * to_dtype(bitcast(left_shift(log2_scale + 127, 23), DType.f32), x.dtype)


def _widened(x: Tensor) -> Tensor:
    require(_FLOAT8S, x, hint="convert it with `pow2scale_cast_to_fp8`")
    return cast(x, DType.f32)


def _result(x: Tensor, log2_scale: Scale, dtype: DType) -> Tensor:
    require_type(FLOATS, TensorType(dtype, x.shape))
    return to_dtype(_scaled(to_dtype(x, dtype.wide), log2_scale), dtype)


@composite(
    "pow2scale_cast_to_fp8(f32[3, 7], 7, f8_143)",
    "pow2scale_cast_to_fp8(f32[9], i32[], f8_152, nan_on_overflow=true)",
)
def pow2scale_cast_to_fp8(
    x: Tensor, log2_scale: Scale, dtype: DType, nan_on_overflow: bool = False
) -> Tensor:
    """`x * 2 ** log2_scale`, rounded to an 8-bit float.

    What is too large for that gives its greatest value, unless `nan_on_overflow`. An infinite `x`
    always gives NaN.
    """
    if not dtype.is_float8:
        raise Error(f"needs {_FLOAT8S.noun} for `dtype`, not {dtype}")
    scaled, greatest = _scaled(widen(x), log2_scale), FLOAT8[dtype].greatest
    if not nan_on_overflow:
        scaled = where(isfinite(x), clip(scaled, -greatest, greatest), scaled)
    return cast(scaled, dtype)


@composite(
    "pow2scale_cast_from_fp8(f8_143[3, 7], -2)", "pow2scale_cast_from_fp8(f8_152[9], i32[], f32)"
)
def pow2scale_cast_from_fp8(x: Tensor, log2_scale: Scale, dtype: DType = DType.f16) -> Tensor:
    """`x * 2 ** log2_scale` in a wider float. Negate the scale that `x` was made with."""
    return _result(_widened(x), log2_scale, dtype)


@composite(
    "matmul_pow2scaled(f8_143[7, 5], f8_143[5, 19], -1)",
    "matmul_pow2scaled(f8_152[2, 3, 5], f8_143[5, 4], i32[], dtype=f32)",
)
def matmul_pow2scaled(a: Apart, b: Apart, log2_scale: Scale, dtype: DType = DType.f16) -> Tensor:
    """`a @ b * 2 ** log2_scale` for 8-bit floats of either format. It sums in `f32`."""
    return _result(_widened(a) @ _widened(b), log2_scale, dtype)


@composite("conv_pow2scaled(f8_143[2, 4, 5, 4], f8_152[6, 2, 3, 2], -2, padding=1, groups=2)")
def conv_pow2scaled(
    x: Apart,
    w: Apart,
    log2_scale: Scale,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    dtype: DType = DType.f16,
) -> Tensor:
    """`conv` of 8-bit floats of either format, times `2 ** log2_scale`. It sums in `f32`."""
    sums = conv(_widened(x), _widened(w), stride, padding, dilation, groups)
    return _result(sums, log2_scale, dtype)


@composite(
    "conv_transpose_pow2scaled(f8_143[2, 3, 4], f8_143[3, 2, 3], i32[], 2, output_padding=1)"
)
def conv_transpose_pow2scaled(
    x: Apart,
    w: Apart,
    log2_scale: Scale,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    output_padding: PerAxis = 0,
    dtype: DType = DType.f16,
) -> Tensor:
    """`conv_transpose`, as `conv_pow2scaled` is `conv`."""
    sums = conv_transpose(
        _widened(x), _widened(w), stride, padding, dilation, groups, output_padding
    )
    return _result(sums, log2_scale, dtype)
