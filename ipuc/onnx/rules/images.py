"""Resizing and sampling."""

import itertools
import math
from typing import Literal

from ipuc.dtypes import DType
from ipuc.errors import Error
from ipuc.onnx.rule import Ints, Site, rule
from ipuc.ops import ops
from ipuc.ops.arithmetic import to_dtype, widen
from ipuc.ops.checks import axis_of
from ipuc.ops.images import Coordinates, Rounding
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import reshaped

Mode = Literal["nearest", "linear", "cubic"]


@rule("Upsample")
def _upsampled(x: Tensor, scales: list[float], mode: Mode) -> Tensor:
    return ops.interpolate(x, scales, None, mode, "floor", "asymmetric")


@rule("Resize")
def _(
    site: Site,
    x: Tensor,
    roi: Tensor | None = None,
    scales: list[float] | None = None,
    sizes: Ints | None = None,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Mode = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Tensor:
    if site.opset == 10 and roi:  # There, the second input has the scales.
        return _upsampled(x, site.builder.demand(roi).tolist(), mode)
    axes = [axis_of(x, axis) for axis in axes or range(x.rank)]
    given = sizes or scales or []
    if len(given) != len(axes) or 0 in x.shape:
        raise Error(f"it cannot resize the axes {axes} of {x} by {given}")
    factors, counts = [1.0] * x.rank, list(x.shape)
    ratios = [size / x.shape[axis] for axis, size in zip(axes, given, strict=True)]
    for axis, number in zip(axes, given, strict=True):
        factors[axis], counts[axis] = number, int(number)
        if sizes and keep_aspect_ratio_policy != "stretch":
            factors[axis] = (min if keep_aspect_ratio_policy == "not_larger" else max)(ratios)
            counts[axis] = int(factors[axis] * x.shape[axis] + 0.5)
    by_factors = not sizes or keep_aspect_ratio_policy != "stretch"
    how = mode, nearest_mode, coordinate_transformation_mode, cubic_coeff_a
    flags = bool(exclude_outside), bool(antialias)
    return ops.interpolate(
        x, factors if by_factors else None, counts if sizes else None, *how, *flags
    )


@rule("RoiAlign")
def _(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: Literal[
        "half_pixel", "output_half_pixel"
    ] = "output_half_pixel",
) -> Tensor:
    size, aligned = [output_height, output_width], coordinate_transformation_mode == "half_pixel"
    return ops.roi_align(x, rois, batch_indices, size, spatial_scale, sampling_ratio, aligned)


@rule("GridSample")
def _(
    x: Tensor,
    grid: Tensor,
    align_corners: int,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"],
    padding_mode: Literal["zeros", "border", "reflection"],
) -> Tensor:
    extents = x.shape[2:]
    if grid.rank != x.rank or grid.shape[-1] != len(extents) or 0 in extents:
        raise Error(f"it cannot sample {x} at {grid}")
    points = ops.reshape(widen(grid), [x.shape[0], 1, -1, len(extents)])
    pixels, axes = reshaped(widen(x), (*x.shape[:2], math.prod(extents))), []
    for number, extent in enumerate(extents):
        unit = (ops.take(points, -1 - number, -1) + 1) / 2
        place = unit * (extent - 1) if align_corners else unit * extent - 0.5
        taps = _taps(to_dtype(place, pixels.dtype), mode)
        axes.append([_inside(*tap, extent, padding_mode, align_corners) for tap in taps])
    terms = []
    for (index, weight), *others in itertools.product(*axes):
        for (own, factor), extent in zip(others, extents[1:], strict=True):
            index, weight = index * extent + own, weight * factor
        terms.append(
            ops.where(ops.equal(weight, 0), 0, ops.take_along_axis(pixels, index) * weight)
        )
    return to_dtype(reshaped(sum(terms[1:], terms[0]), (*x.shape[:2], *grid.shape[1:-1])), x.dtype)


def _taps(place: Tensor, mode: str) -> list[tuple[Tensor, Tensor]]:
    """Along one axis, the pixels around a place and their weights."""
    if mode == "nearest":
        return [(ops.round(place), ops.ones_like(place))]
    lower = ops.floor(place)
    past = place - lower
    if "linear" in mode:
        return [(lower, 1 - past), (lower + 1, past)]
    inner = [(1.25 * d - 2.25) * d * d + 1 for d in (past, 1 - past)]
    outer = [-0.75 * (((d - 5) * d + 8) * d - 4) for d in (past + 1, 2 - past)]
    return [(lower + step, weight) for step, weight in enumerate([outer[0], *inner, outer[1]], -1)]


def _inside(
    pixel: Tensor, weight: Tensor, extent: int, padding_mode: str, align_corners: int
) -> tuple[Tensor, Tensor]:
    index = ops.cast(pixel, DType.i32)
    if padding_mode == "zeros":
        weight = ops.where((index >= 0) & (index < extent), weight, 0)
    elif padding_mode == "reflection":
        period = max(2 * (extent - bool(align_corners)), 1)
        index = ops.mod(index, period)
        index = ops.minimum(index, period - (not align_corners) - index)
    return ops.clip(index, 0, extent - 1), weight
