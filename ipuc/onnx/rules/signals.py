"""Fourier transforms, as products with their matrices. That suits speech models' short ones."""

import math

from ipuc.dtypes import DType
from ipuc.errors import Error
from ipuc.onnx.rule import rule
from ipuc.ops import ops
from ipuc.ops.arithmetic import to_dtype
from ipuc.ops.checks import axis_of
from ipuc.ops.creation import counting
from ipuc.ops.tensor import Tensor

_LONGEST = 1 << 12


def _transform(x: Tensor, length: int, inverse: int, onesided: int) -> Tensor:
    """Along the last axis but one. The last has a real part, and perhaps an imaginary one."""
    if not 0 < length <= _LONGEST or x.shape[-1] not in (1, 2):
        raise Error(f"it cannot transform {x} at the length {length}; the most is {_LONGEST}")
    half = length // 2 + 1
    taken = min(x.shape[-2], half if inverse else length)
    times = ops.expand_dims(counting(x, taken, DType.i64), 1)
    places = counting(x, half if onesided and not inverse else length, DType.i64)
    angles = ops.cast(ops.fmod(times * places, length), DType.f64) * (math.tau / length)
    waves = [ops.cos(angles), -ops.sin(angles)]
    if inverse:  # Most frequencies stand for their mirror images too.
        gain = ops.cast(ops.where((times > 0) & (2 * times < length), 2, 1), DType.f64) / length
        waves = [waves[0] * gain, -waves[1] * gain]
    cos, sin = (to_dtype(wave, x.dtype.wide) for wave in waves)
    x, dtype = ops.slice(to_dtype(x, x.dtype.wide), 0, taken, axis=-2), x.dtype
    real = ops.take(x, 0, -1)
    parts = [real @ cos, real @ sin]
    if x.shape[-1] == 2:
        parts = [parts[0] - ops.take(x, 1, -1) @ sin, parts[1] + ops.take(x, 1, -1) @ cos]
    return to_dtype(ops.stack(parts[:1] if inverse else parts, -1), dtype)


@rule("DFT")
def _(
    x: Tensor, dft_length: int | None = None, axis: int = -2, inverse: int = 0, onesided: int = 0
) -> Tensor:
    if inverse and not onesided:
        raise Error("the inverse is supported only with onesided=1")
    extent = x.shape[axis_of(x, axis)]
    length = dft_length or (2 * (extent - 1) if inverse else extent)
    return ops.swapaxes(_transform(ops.swapaxes(x, axis, -2), length, inverse, onesided), axis, -2)


@rule("STFT")
def _(
    signal: Tensor,
    frame_step: int,
    window: Tensor | None = None,
    frame_length: int | None = None,
    onesided: int = 1,
) -> Tensor:
    signal = signal if signal.rank == 3 else ops.expand_dims(signal, -1)
    length = frame_length or (window.size if window else signal.shape[axis_of(signal, 1)])
    frames = ops.windows(signal, [length], [frame_step], [1])
    return _transform(
        frames * ops.expand_dims(window, 1) if window else frames, length, 0, onesided
    )
