"""Resizing, as ONNX's `Resize` defines it. Each axis is resampled by itself."""

import functools
import math
from typing import Any, Literal, NamedTuple

import numpy as np

from ipuc.dtypes import Array, DType
from ipuc.errors import Error
from ipuc.ops.arithmetic import to_dtype, where, widen
from ipuc.ops.definition import as_tensor, composite
from ipuc.ops.indexing import take
from ipuc.ops.parameters import Ints
from ipuc.ops.reductions import sum_
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import expand_dims, expanded, reshaped, slice_

Coordinates = Literal[
    "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

_MOST_UNROLLED = 4
_LONGEST = 1 << 24


class _Taps(NamedTuple):
    """Element `i` of a resampled axis is the sum of `weights[:, i] * x[indices[:, i]]`."""

    indices: Array
    weights: Array

    def transposed(self, extent: int) -> _Taps:
        """The taps of the gradient, which is then gathered too, and not scattered."""
        taps, places = np.nonzero(self.weights)
        order = np.argsort(self.indices[taps, places], stable=True)
        taps, places = taps[order], places[order]
        sources = self.indices[taps, places]
        turns = np.arange(len(sources)) - np.searchsorted(sources, sources)
        shape = turns.max(initial=0) + 1, extent
        found = _Taps(np.zeros(shape, np.int32), np.zeros(shape))
        found.indices[turns, sources] = places
        found.weights[turns, sources] = self.weights[taps, places]
        return found

    def apply(self, x: Tensor, axis: int) -> Tensor:
        def weighted(indices: Array, weights: Array) -> Tensor:
            taken = _taken(x, indices, axis)
            weights = weights.reshape(weights.shape + (1,) * (x.rank - 1 - axis))
            if (weights != 1).any():
                taken *= as_tensor(x.builder, weights, x.dtype)
            # An infinity that has no weight must not make a NaN.
            return taken if weights.all() else where(weights != 0, taken, 0)

        if len(self.indices) > _MOST_UNROLLED:
            return sum_(weighted(*self), axis)
        return functools.reduce(Tensor.__add__, map(weighted, *self, strict=True))


def _taken(x: Tensor, indices: Array, axis: int) -> Tensor:
    """`take`, as a view where a whole factor makes the indices regular."""
    count, extent = indices.shape[-1], x.shape[axis]
    if indices.ndim == 1 and count and extent:
        first, step, times = int(indices[0]), extent // count, count // extent
        if step and np.array_equal(indices, first + step * np.arange(count)):
            return slice_(x, first, int(indices[-1]) + 1, step, axis)
        if np.array_equal(indices, np.arange(extent).repeat(times)):
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            repeated = expanded(expand_dims(x, axis + 1), (*before, extent, times, *after))
            return reshaped(repeated, (*before, count, *after))
    return take(x, as_tensor(x.builder, indices, DType.i32), axis)


class _Sampler(NamedTuple):
    mode: str
    nearest_mode: str
    coordinates: str
    cubic_coeff_a: float
    exclude_outside: bool
    antialias: bool

    def taps(self, extent: int, count: int, scale: float) -> _Taps:
        centres = self._centres(extent, count, scale)
        if self.mode == "nearest":
            nearest = self._rounded(centres).clip(0, extent - 1)[None]
            return _Taps(nearest.astype(np.int32), np.ones(nearest.shape))
        stretch = min(1 / min(scale, 1), 2 * extent) if self.antialias else 1
        radius = math.ceil((1 if self.mode == "linear" else 2) * stretch)
        places = np.floor(centres).astype(np.int32) + np.arange(1 - radius, radius + 1)[:, None]
        weights = self._filter(abs(places - centres) / stretch)
        if self.exclude_outside:
            weights *= (places >= 0) & (places < extent)
        totals = weights.sum(0)
        return _Taps(places.clip(0, extent - 1), weights / np.where(totals, totals, 1))

    def _centres(self, extent: int, count: int, scale: float) -> Array:
        """Where each new element lies among the old ones."""
        places, length = np.arange(count), extent * scale
        match self.coordinates:
            case "asymmetric":
                return places / scale
            case "align_corners":
                return places * (extent - 1) / max(count - 1, 1)
            case "pytorch_half_pixel" if count == 1:
                return places * 0.0
            case "half_pixel_symmetric":
                return (places + 0.5) / scale - 0.5 + extent / 2 * (1 - count / length)
        return (places + 0.5) / scale - 0.5

    def _rounded(self, centres: Array) -> Any:
        centres = centres.round(9)  # A tie must not depend on how a division was rounded.
        return {
            "round_prefer_floor": np.ceil(centres - 0.5),
            "round_prefer_ceil": np.floor(centres + 0.5),
            "floor": np.floor(centres),
            "ceil": np.ceil(centres),
        }[self.nearest_mode]

    def _filter(self, distance: Array) -> Any:
        if self.mode == "linear":
            return np.maximum(1 - distance, 0)
        a, d = self.cubic_coeff_a, distance
        inner, outer = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        return np.where(d < 1, inner, np.where(d < 2, outer, 0))


def _for_last_axes(x: Tensor, given: Any, name: str) -> dict[int, Any]:
    numbers = given if isinstance(given, tuple) else (given,) * (x.rank - 2)
    if not 0 < len(numbers) <= x.rank:
        raise Error(f"cannot use the `{name}` {given} for {x}", hint="list one for each last axis")
    if not all(0 < number <= _LONGEST for number in numbers):
        raise Error(f"needs a `{name}` up to {_LONGEST:,} and above 0, not {given}")
    return dict(enumerate(numbers, x.rank - len(numbers)))


def _passes(x: Tensor, scale_factor: Any, size: Any, *how: Any) -> dict[int, _Taps]:
    """The taps for each axis that changes, in the order that takes the least work."""
    if size is None and scale_factor is None:
        raise Error("needs a `scale_factor` or a `size`")
    scales = {} if scale_factor is None else _for_last_axes(x, scale_factor, "scale_factor")
    counts = {} if size is None else _for_last_axes(x, size, "size")
    found = {}
    for axis in scales.keys() | counts.keys():
        extent = x.shape[axis]
        count = counts.get(axis) or math.floor(extent * scales[axis])
        if count > _LONGEST or (count and not extent):
            raise Error(f"cannot make {count} elements of axis {axis} of {x}")
        if extent and (count, scale := scales.get(axis, count / extent)) != (extent, 1):
            found[axis] = _Sampler(*how).taps(extent, count, scale)

    def turn(axis: int) -> tuple[bool, int]:
        grows = found[axis].indices.shape[1] > x.shape[axis]
        return grows, -axis if grows else axis  # The last axis is slow: it needs gathers.

    return {axis: found[axis] for axis in sorted(found, key=turn)}


@composite(
    "interpolate(f32[1, 2, 3, 5], 2)",
    'interpolate(f32[2, 7, 4], size=[3, 9], mode="linear")',
    'interpolate(f32[3, 5], [1.5], mode="cubic", coordinate_transformation_mode="asymmetric")',
    'interpolate(f32[2, 13], size=[4], mode="linear", exclude_outside=true, antialias=true)',
)
def interpolate(
    x: Tensor,
    scale_factor: float | tuple[float, ...] | None = None,
    size: int | Ints | None = None,
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
) -> Tensor:
    """`x` resized by a factor, or to a size. Given both, the factor only places the samples.

    A list is for the last axes, and one number for all after the first two. PyTorch's `"nearest"`
    has `nearest_mode="floor"` and `coordinate_transformation_mode="asymmetric"`.
    """
    how = nearest_mode, coordinate_transformation_mode, cubic_coeff_a, exclude_outside, antialias
    y = x if mode == "nearest" else widen(x)
    for axis, taps in _passes(x, scale_factor, size, mode, *how).items():
        y = taps.apply(y, axis)
    return to_dtype(y, x.dtype)


@interpolate.differentiates
def _(g: Tensor, y: Tensor, x: Tensor, *arguments: Any) -> Tensor:
    g = widen(g)
    for axis, taps in reversed(_passes(x, *arguments).items()):
        g = taps.transposed(x.shape[axis]).apply(g, axis)
    return to_dtype(g, x.dtype)
