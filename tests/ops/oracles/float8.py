"""The scaled conversions and products of 8-bit floats."""

import ml_dtypes
import numpy as np

from tests.ops.oracles import windows


def _to_fp8(x, log2_scale, dtype, nan_on_overflow=False):
    scaled = np.ldexp(x, log2_scale)
    if not nan_on_overflow:
        most = float(ml_dtypes.finfo(dtype).max)
        scaled = np.where(np.isinf(x), np.nan, np.clip(scaled, -most, most))
    return scaled.astype(dtype)


def _from_fp8(x, log2_scale, dtype=np.float16):
    return np.ldexp(x, log2_scale).astype(dtype)


def _scaled(product):
    def oracle(a, b, log2_scale, *others, dtype=np.float16, **named):
        return _from_fp8(product(a, b, *others, **named), log2_scale, dtype)

    return oracle


ORACLES = {
    "pow2scale_cast_to_fp8": _to_fp8,
    "pow2scale_cast_from_fp8": _from_fp8,
    "matmul_pow2scaled": _scaled(np.matmul),
    "conv_pow2scaled": _scaled(windows.ORACLES["conv"]),
    "conv_transpose_pow2scaled": _scaled(windows.ORACLES["conv_transpose"]),
}
FIXED = NO_DERIVATIVE = list(ORACLES)
