"""Sliding windows, which convolution and pooling are built on.

Both ops here take channels-last images: a batch, some spatial axes, and channels. Each of `size`,
`stride` and `dilation` has a number for each spatial axis.
"""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from ipuc.dtypes import Array, Shape, TensorType
from ipuc.errors import Error
from ipuc.loops.index import Indices
from ipuc.loops.instructions import Expr
from ipuc.ops.checks import NUMBERS, listed, require
from ipuc.ops.creation import filled
from ipuc.ops.definition import Gradients, primitive
from ipuc.ops.elementwise import widened
from ipuc.ops.lowering import Element, Scatter, Source
from ipuc.ops.padding import Pair, bordered
from ipuc.ops.parameters import Ints
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import reshaped, transpose

PerAxis = int | Ints
Padding = int | Ints | tuple[Pair, ...] | Literal["same", "valid"]


class Sliding(NamedTuple):
    """How a window moves over the spatial axes of an image."""

    extents: Shape
    size: Ints
    stride: Ints
    dilation: Ints
    padding: tuple[Pair, ...]

    @classmethod
    def of(
        cls, extents: Shape, size: PerAxis, stride: PerAxis, dilation: PerAxis, padding: Padding = 0
    ) -> Sliding:
        """From a user's arguments, which it checks."""
        rank = len(extents)
        named = {"a window's size": size, "`stride`": stride, "`dilation`": dilation}
        size, stride, dilation = (per_axis(given, rank, name, 1) for name, given in named.items())
        bare = cls(extents, size, stride, dilation, ((0, 0),) * rank)
        if isinstance(padding, str):
            return bare._replace(padding=bare._same()) if padding == "same" else bare
        pairs: Any = listed(padding)  # type: ignore[arg-type]
        if pairs and isinstance(pairs[0], tuple):
            sides = [per_axis(side, rank, "`padding`", 0) for side in zip(*pairs, strict=True)]
        else:
            sides = [per_axis(pairs, rank, "`padding`", 0)] * 2
        return bare._replace(padding=tuple(zip(*sides, strict=True)))

    def _same(self) -> tuple[Pair, ...]:
        each = zip(self.extents, self.stride, self.reach, strict=True)
        totals = [
            max((extent - 1) // step * step + span - extent, 0) for extent, step, span in each
        ]
        return tuple((total // 2, total - total // 2) for total in totals)

    @property
    def reach(self) -> Ints:
        """How many positions a window spans."""
        return tuple((n - 1) * gap + 1 for n, gap in zip(self.size, self.dilation, strict=True))

    @property
    def padded(self) -> Shape:
        return tuple(n + sum(pair) for n, pair in zip(self.extents, self.padding, strict=True))

    @property
    def counts(self) -> Shape:
        """How many windows fit."""
        each = list(zip(self.padded, self.reach, self.stride, strict=True))
        if any(extent < span for extent, span, _ in each):
            spans, room = list(self.reach), list(self.padded)
            raise Error(f"cannot fit a window that spans {spans} in {room}, padding included")
        return tuple((extent - span) // step + 1 for extent, span, step in each)

    @property
    def axes(self) -> Ints:
        """The axes that run through one window, in the result of `cut`."""
        return tuple(range(1 + len(self.size), 1 + 2 * len(self.size)))

    def trimmed(self) -> tuple[Sliding, list[Pair]]:
        """Without the first and last taps that meet nothing but padding; and how many those are."""
        size, padding, idle = [], [], []
        for axis, (before, after) in enumerate(self.padding):
            taps, gap = self.size[axis], self.dilation[axis]
            last_start = (self.counts[axis] - 1) * self.stride[axis] - before
            first = min(max(-(last_start // gap), 0), taps - 1)
            last = max(min((before + self.extents[axis] - 1) // gap, taps - 1), first)
            size.append(last + 1 - first)
            idle.append((first, taps - 1 - last))
            padding.append((before - first * gap, after - (taps - 1 - last) * gap))
        return self._replace(size=tuple(size), padding=tuple(padding)), idle

    def by_strides(self) -> Sliding:
        """Windows that cut the image where this one's start, so each is one stride long."""
        each = zip(self.padding, self.stride, self.extents, strict=True)
        padding = tuple((before % step, -(before + n) % step) for (before, _), step, n in each)
        return Sliding(self.extents, self.stride, self.stride, (1,) * len(self.size), padding)

    def reversed(self) -> Sliding | None:
        """A window for each of `by_strides`, over those of this one's windows that reach it.

        There is none unless these reach each position within a stride equally often.
        """
        size, padding = [], []
        for axis, (before, _) in enumerate(self.padding):
            step, gap, extent = self.stride[axis], self.dilation[axis], self.extents[axis]
            taps, rest = divmod(self.size[axis], step)
            if rest or min(step, gap) > 1 or not extent:
                return None
            first, last = before // step, (before + extent - 1) // step
            size.append(taps)
            padding.append(((taps - 1) * gap - first, last + 1 - self.counts[axis]))
        return Sliding(self.counts, tuple(size), (1,) * len(size), self.dilation, tuple(padding))

    def cut(self, x: Tensor, fill: float = 0) -> Tensor:
        """The windows of an image, after padding it."""
        x = bordered(x, [(0, 0), *self.padding, (0, 0)], fill)
        return windows(x, self.size, self.stride, self.dilation)

    def paste(self, parts: Tensor) -> Tensor:
        """The sum of windows, each in its place, without the padding: the gradient of `cut`."""
        batch, channels = parts.shape[0], parts.shape[-1]
        if self.size == self.reach == self.stride:  # They tile the image, so this is a view.
            pairs = [axis for within in self.axes for axis in (within - len(self.size), within)]
            covered = [math.prod(each) for each in zip(self.counts, self.size, strict=True)]
            tiles = transpose(parts, (0, *pairs, parts.rank - 1))
            whole = reshaped(tiles, (batch, *covered, channels))
        else:
            room = filled(parts, 0, TensorType(parts.dtype, (batch, *self.padded, channels)))
            whole = add_windows(room, parts, self.stride, self.dilation)
        each = zip(self.padding, self.extents, whole.shape[1:-1], strict=True)
        widths = [(-before, before + extent - have) for (before, _), extent, have in each]
        return bordered(whole, [(0, 0), *widths, (0, 0)], 0)


def per_axis(given: PerAxis, rank: int, name: str, least: int) -> Ints:
    numbers = listed(given)
    if len(numbers) not in (1, rank):
        raise Error(f"needs {name} once, or for each of {rank} axes, not {list(numbers)}")
    if min(numbers, default=least) < least:
        raise Error(f"needs {name} of at least {least}, not {min(numbers)}")
    return numbers if len(numbers) == rank else numbers * rank


def require_image(x: Tensor) -> None:
    if x.rank < 3:
        raise Error(f"needs axes for a batch, channels and space, but was given {x}")


@primitive(
    "windows(f32[2, 7, 3], [3], [2], [1])", "windows(f32[1, 5, 6, 2], [2, 3], [1, 2], [2, 1])"
)
def windows(x: Tensor, size: Ints, stride: Ints, dilation: Ints) -> TensorType:
    """A view of each window that fits in `x`: `[batch, *windows, *size, channels]`."""
    return _cut_type(x, size, stride, dilation)


def _cut_type(x: Tensor, size: Ints, stride: Ints, dilation: Ints) -> TensorType:
    require_image(x)
    if not len(size) == len(stride) == len(dilation) == x.rank - 2:
        raise Error(f"needs a size, a stride and a dilation for each spatial axis of {x}")
    counts = Sliding.of(x.shape[1:-1], size, stride, dilation).counts
    return TensorType(x.dtype, (x.shape[0], *counts, *size, x.shape[-1]))


def _in_image(at: Indices, stride: Ints, dilation: Ints) -> Indices:
    rank = len(stride)
    each = zip(at[1 : 1 + rank], stride, at[1 + rank : -1], dilation, strict=True)
    return (at[0], *(window * step + within * gap for window, step, within, gap in each), at[-1])


@windows.evaluates
def _(x: Array, size: Ints, stride: Ints, dilation: Ints) -> Array:
    reach = Sliding.of(x.shape[1:-1], size, stride, dilation).reach
    every = np.lib.stride_tricks.sliding_window_view(x, reach, tuple(range(1, x.ndim - 1)))
    steps = (slice(None, None, step) for step in (1, *stride, *dilation))
    return np.moveaxis(every, x.ndim - 1, -1)[*steps]


windows.gradient = lambda g, y, x, *how: Sliding.of(x.shape[1:-1], *how).paste(g)
windows.lower = lambda _, x, size, *how: Element(lambda _, at: x[_in_image(at, *how)], 0)


@primitive("add_windows(f32[2, 7, 3], f32[2, 3, 3, 3], [2], [1])")
def add_windows(x: Tensor, parts: Tensor, stride: Ints, dilation: Ints) -> TensorType:
    """`x`, with `parts` added in the places that `windows` reads."""
    require(NUMBERS, x, parts)
    if parts.type != _cut_type(x, parts.shape[x.rank - 1 : -1], stride, dilation):
        raise Error(f"was given {parts}, which does not hold one part for each window of {x}")
    return x.type


@add_windows.evaluates
def _(x: Array, parts: Array, stride: Ints, dilation: Ints) -> Array:
    total, counts = np.array(widened(x)), parts.shape[1 : x.ndim - 1]
    for within in np.ndindex(parts.shape[x.ndim - 1 : -1]):
        each = zip(within, dilation, counts, stride, strict=True)
        places = (slice(k * gap, k * gap + n * step, step) for k, gap, n, step in each)
        total[:, *places] += widened(parts[..., *within, :])
    return total


@add_windows.differentiates
def _(g: Tensor, y: Tensor, x: Tensor, parts: Tensor, *how: Ints) -> Gradients:
    return g, windows(g, parts.shape[x.rank - 1 : -1], *how)


@add_windows.lowers
def _(_: TensorType, x: Source, parts: Source, *how: Ints) -> Scatter:
    colliding = range(1, parts.type.rank - 1)
    return Scatter(parts, lambda at: _in_image(at, *how), colliding, Expr.__add__)
