"""Pooling. `x`, `padding` and `dilation` are as in `conv`, and `stride` is the window's size unless
it is given. With `ceil_mode`, a last window may run past the end, if it starts before the padding.
"""

import math

import numpy as np

from ipuc.dtypes import Array, DType
from ipuc.errors import Error
from ipuc.ops.arithmetic import to_dtype, where, widen
from ipuc.ops.checks import NUMBERS, require
from ipuc.ops.creation import counting
from ipuc.ops.definition import as_tensor, composite
from ipuc.ops.logic import equal, isnan
from ipuc.ops.reductions import max_, min_, sum_
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import channels_first, channels_last, reshaped
from ipuc.ops.windows import Padding, PerAxis, Sliding, require_image


def pooling_windows(
    x: Tensor,
    size: PerAxis,
    stride: PerAxis | None,
    padding: Padding,
    dilation: PerAxis,
    ceil_mode: bool = False,
) -> Sliding:
    require_image(x)
    sliding = Sliding.of(x.shape[2:], size, size if stride is None else stride, dilation, padding)
    if ceil_mode:
        pairs = []
        each = zip(sliding.extents, sliding.padding, sliding.reach, sliding.stride, strict=True)
        for extent, (before, after), span, step in each:
            spare = (span - before - extent - after) % step
            starts_inside = after + spare < span
            pairs.append((before, after + spare * starts_inside))
        sliding = sliding._replace(padding=tuple(pairs))
    if not all(each.all() for each in _taps(sliding, ((0, 0),) * (x.rank - 2))):
        raise Error(f"would have a window of nothing but padding on {x}")
    return sliding


def _taps(sliding: Sliding, counted: tuple[tuple[int, int], ...]) -> list[Array]:
    """Along each axis, how many taps of each window lie in the image or this much padding."""
    found = []
    for axis, (before, after) in enumerate(counted):
        starts = np.arange(sliding.counts[axis]) * sliding.stride[axis] - sliding.padding[axis][0]
        places = starts[:, None] + np.arange(sliding.size[axis]) * sliding.dilation[axis]
        found.append(((places >= -before) & (places < sliding.extents[axis] + after)).sum(1))
    return found


@composite(
    "max_pool(f32[2, 3, 4, 6], kernel_size=[2, 2], stride=[2, 2])",
    "max_pool(f32[1, 2, 10], 3, stride=2, padding=1, dilation=2, ceil_mode=true)",
)
def max_pool(
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The greatest element of each window. Of ties, the first gets the gradient, as in PyTorch."""
    require(NUMBERS, x)
    sliding = pooling_windows(x, kernel_size, stride, padding, dilation, ceil_mode)
    return channels_first(max_(sliding.cut(channels_last(x), x.dtype.limits[0]), sliding.axes))


@max_pool.differentiates
def _(g: Tensor, y: Tensor, x: Tensor, *how: PerAxis) -> Tensor:
    sliding = pooling_windows(x, *how)  # type: ignore[arg-type]
    taps = math.prod(sliding.size)
    kept = (x.shape[0], *sliding.counts, *[1] * len(sliding.size), x.shape[1])
    g, y = (reshaped(channels_last(each), kept) for each in (g, y))
    parts = sliding.cut(channels_last(x), x.dtype.limits[0])
    places = reshaped(counting(x, taps, DType.i32), (*sliding.size, 1))
    chosen = where(equal(parts, y) | isnan(parts), places, taps)
    first = min_(chosen, sliding.axes, keepdims=True)
    return channels_first(sliding.paste(where(equal(places, first), g, 0)))


@composite(
    "average_pool(f32[2, 3, 4, 6], kernel_size=[2, 2])",
    "average_pool(f32[1, 2, 6, 5], 3, stride=2, padding=1, ceil_mode=true)",
    "average_pool(f32[1, 2, 6], 3, 2, 1, ceil_mode=true, count_include_pad=true)",
)
def average_pool(
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Tensor:
    """The mean of each window. As in PopXL, padding counts only with `count_include_pad`."""
    sliding = pooling_windows(x, kernel_size, stride, padding, dilation, ceil_mode)
    asked = Sliding.of(x.shape[2:], *sliding[1:4], padding if count_include_pad else 0).padding
    means = sum_(sliding.cut(channels_last(widen(x))), sliding.axes)
    counts = np.ones((), int)
    for along in _taps(sliding, asked):
        counts = counts[..., None] * (along[:1] if (along == along[0]).all() else along)
    means /= as_tensor(x.builder, counts[..., None], means.dtype)
    return channels_first(to_dtype(means, x.dtype))
