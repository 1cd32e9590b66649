"""Pooling the boxes that a detector proposes."""

import math
from collections.abc import Callable
from typing import Any

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error
from ipuc.ops import control
from ipuc.ops.arithmetic import cast, clip, detach, maximum, minimum, nop, to_dtype, where, widen
from ipuc.ops.checks import FLOATS, NUMBERS, require
from ipuc.ops.creation import counting, filled
from ipuc.ops.definition import Gradients, composite
from ipuc.ops.division import floor_divide, mod
from ipuc.ops.indexing import check_indices, from_start, put, take
from ipuc.ops.logic import demand, equal, isfinite
from ipuc.ops.maths import ceil, floor
from ipuc.ops.parameters import Apart
from ipuc.ops.reductions import max_, sum_
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import channels_first, channels_last, reshaped, slice_
from ipuc.ops.windows import PerAxis, per_axis

_MOST_SAMPLES = 1 << 10
"""Along one side of a bin."""

Step = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From a total, and the pixels and weights of some samples, to the next total."""


class _Bins:
    """The bins of all boxes, and their samples. Tensors here are `[boxes, rows, columns, taps]`."""

    def __init__(
        self,
        x: Tensor,
        rois: Tensor,
        batch_index: Tensor,
        output_size: PerAxis,
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool,
    ) -> None:
        self._image, self._ratio = x.shape[2:], sampling_ratio
        self.shape = (rois.shape[0], *per_axis(output_size, 2, "`output_size`", 1))
        edges = to_dtype(detach(rois), x.dtype.wide) * spatial_scale - 0.5 * aligned
        left, top, right, bottom = (self._each(slice_(edges, n, n + 1, axis=1)) for n in range(4))
        spans = [each if aligned else maximum(each, 1) for each in (bottom - top, right - left)]
        self._starts = top, left
        self._sizes = [span / count for span, count in zip(spans, self.shape[1:], strict=True)]
        self.grids = [filled(s, sampling_ratio) if sampling_ratio else ceil(s) for s in self._sizes]
        self._first_pixel = self._each(from_start(batch_index, x.shape[0])) * math.prod(self._image)

    def _each(self, per_box: Tensor) -> Tensor:
        return reshaped(per_box, (self.shape[0], 1, 1, 1))

    def fold(self, total: Tensor, step: Step) -> Tensor:
        """Go through all samples: at once if their number is known, and else one at each trip."""
        if self._ratio or not self.shape[0]:
            return step(total, *self._taps(counting(total, 4 * max(self._ratio, 1) ** 2)))
        most = max_(_whole(self.grids[0]) * _whole(self.grids[1])) * 4

        def trip(state: list[Tensor]) -> list[Tensor]:
            tap, total = state
            return [tap + 4 < most, tap + 4, step(total, *self._taps(tap + counting(tap, 4)))]

        return control.build_while(total.builder, most > 0, [filled(most, 0), total], trip)[-1]

    def _taps(self, taps: Tensor) -> tuple[Tensor, Tensor]:
        """Each sample has four taps, one for each pixel around it."""
        rows, columns = map(_whole, self.grids)
        samples, width = floor_divide(taps, 4), maximum(columns, 1)
        row, by_row = self._along(0, floor_divide(samples, width), equal(taps & 2, 2))
        column, by_column = self._along(1, mod(samples, width), equal(taps & 1, 1))
        count = rows * columns
        weights = where(samples < count, by_row * by_column / cast(count, by_row.dtype), 0)
        return self._first_pixel + row * self._image[1] + column, weights

    def _along(self, axis: int, sample: Tensor, is_upper: Tensor) -> tuple[Tensor, Tensor]:
        start, size, last = self._starts[axis], self._sizes[axis], self._image[axis] - 1
        bins = counting(start, self.shape[1 + axis], start.dtype)
        bins = reshaped(bins, bins.shape + (1,) * (2 - axis))
        place = start + bins * size + (cast(sample, size.dtype) + 0.5) * size / self.grids[axis]
        inside, nearest = (place >= -1) & (place <= last + 1), clip(place, 0, last)
        lower = floor(nearest)
        weight = where(is_upper, nearest - lower, 1 - (nearest - lower))
        pixel = where(is_upper, minimum(lower + 1, last), lower)
        return cast(pixel, DType.i64), where(inside, weight, 0)


def _whole(grid: Tensor) -> Tensor:
    return cast(clip(grid, 0, _MOST_SAMPLES), DType.i32)


def _weighted(values: Tensor, weights: Tensor) -> Tensor:
    weights = reshaped(weights, (*weights.shape, 1))
    return where(weights > 0, values * weights, 0)


@composite(
    "roi_align(f32[2, 3, 5, 6], [[0, 0, 4, 3], [1, 2, 9, 4.5]], [1, 0], 2, sampling_ratio=2)",
    "roi_align(f32[1, 2, 6, 5], [[1, 0, 9, 11], [3, 2, 4, 3]], [0, 0], [2, 3], 0.5, aligned=true)",
)
def roi_align(
    x: Tensor,
    rois: Apart,
    batch_index: Apart,
    output_size: PerAxis,
    spatial_scale: float = 1,
    sampling_ratio: int = 0,
    aligned: bool = False,
) -> Tensor:
    """Cuts each box `[left, top, right, bottom]` of an image into bins, and gives their means.

    A bin has `sampling_ratio` bilinear samples along each side, or by default one for each pixel.
    With `aligned`, pixels lie at half coordinates. No gradient reaches the boxes.
    """
    require(FLOATS, x)
    require(NUMBERS, rois, role="rois")
    if x.rank != 4 or 0 in x.shape[2:]:
        raise Error(f"needs images [batch, channels, height, width], but was given {x}")
    if rois.shape[1:] != (4,) or batch_index.shape != rois.shape[:1]:
        raise Error(f"needs boxes [n, 4] and n batch indices, not {rois} and {batch_index}")
    if not 0 <= sampling_ratio <= _MOST_SAMPLES:
        raise Error(f"needs a `sampling_ratio` from 0 to {_MOST_SAMPLES}, not {sampling_ratio}")
    check_indices(batch_index, x.shape[0])
    demand(isfinite(rois), rois, "a box has the coordinate {}")
    bins = _Bins(x, rois, batch_index, output_size, spatial_scale, sampling_ratio, aligned)
    for grid in bins.grids:
        demand(grid <= _MOST_SAMPLES, grid, "a box is so large that a bin spans {} pixels")
    pixels = reshaped(channels_last(widen(x)), _pixels_of(x).shape)
    pixels = nop(pixels)  # Each is read many times, and its channels should lie together.

    def step(total: Tensor, places: Tensor, weights: Tensor) -> Tensor:
        return total + sum_(_weighted(take(pixels, places), weights), 3)

    zeros = filled(x, 0, TensorType(pixels.dtype, (*bins.shape, x.shape[1])))
    return channels_first(to_dtype(bins.fold(zeros, step), x.dtype))


def _pixels_of(x: Tensor) -> TensorType:
    return TensorType(x.dtype.wide, (x.shape[0] * math.prod(x.shape[2:]), x.shape[1]))


@roi_align.differentiates
def _(g: Tensor, y: Tensor, x: Tensor, *arguments: Any) -> Gradients:
    bins = _Bins(x, *arguments)
    g = nop(reshaped(channels_last(widen(g)), (*bins.shape, 1, x.shape[1])))

    def step(total: Tensor, places: Tensor, weights: Tensor) -> Tensor:
        return put(total, places, _weighted(g, weights), add=True)

    pixels = bins.fold(filled(x, 0, _pixels_of(x)), step)
    image = reshaped(pixels, (x.shape[0], *x.shape[2:], x.shape[1]))
    return channels_first(to_dtype(image, x.dtype)), None, None
