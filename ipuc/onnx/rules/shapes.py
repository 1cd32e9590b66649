"""Ops that read shapes, or only move elements."""

import itertools
import math
from typing import Literal

from ipuc.dtypes import DType
from ipuc.errors import Error
from ipuc.onnx.rule import Ints, Site, rule
from ipuc.onnx.rules.creation import diagonals
from ipuc.ops import ops
from ipuc.ops.checks import axis_of
from ipuc.ops.creation import filled
from ipuc.ops.padding import bordered
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import expanded, reshaped


@rule("Shape")
def _(site: Site, x: Tensor, start: int = 0, end: int | None = None) -> Tensor:
    return site.constant(x.shape[start:end], DType.i64)


@rule("Size")
def _(site: Site, x: Tensor) -> Tensor:
    return site.constant(x.size, DType.i64)


@rule("Reshape")
def _(x: Tensor, shape: Ints, allowzero: int = 0) -> Tensor:
    if not allowzero:
        shape = [n or (x.shape[axis] if axis < x.rank else 0) for axis, n in enumerate(shape)]
    y = ops.reshape(x, shape)
    return x if y.shape == x.shape else reshaped(x, y.shape)


@rule("Flatten")
def _(x: Tensor, axis: int) -> Tensor:
    if abs(axis) > x.rank:
        raise Error(f"its axis {axis} is out of range for {x}")
    return reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@rule("Squeeze")
def _(x: Tensor, axes: Ints | None = None) -> Tensor:
    return ops.squeeze(x, axes)


@rule("Unsqueeze")
def _(x: Tensor, axes: Ints) -> Tensor:
    return ops.expand_dims(x, axes)


@rule("Transpose")
def _(x: Tensor, perm: Ints | None = None) -> Tensor:
    return ops.transpose(x, perm)


@rule("Expand")
def _(x: Tensor, shape: Ints) -> Tensor:
    pairs = itertools.zip_longest(shape[::-1], x.shape[::-1], fillvalue=1)
    return expanded(x, tuple(own if asked == 1 else asked for asked, own in pairs)[::-1])


@rule("Tile")
def _(x: Tensor, repeats: Ints) -> Tensor:
    return ops.tile(x, repeats)


@rule("Concat")
def _(*parts: Tensor, axis: int) -> Tensor:
    return ops.concat(parts, axis) if len(parts) > 1 else parts[0]


@rule("Split")
def _(
    site: Site, x: Tensor, split: Ints | None = None, axis: int = 0, num_outputs: int = 0
) -> list[Tensor]:
    extent, count = x.shape[axis_of(x, axis)], num_outputs or site.outputs
    if split and (sum(split) != extent or min(split) < 0):
        raise Error(f"it cannot cut axis {axis} of {x} into {split}")
    cuts = itertools.accumulate(split or [-(-extent // count)] * count)
    return ops.split.apply(site.builder, x, [*cuts][:-1], axis)


@rule("Slice")
def _(
    x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    axes, steps = axes or [*range(len(starts))], steps or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in steps:
        raise Error(f"it cannot slice the axes {axes} from {starts} to {ends} in steps of {steps}")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        every = range(x.shape[axis_of(x, axis)])
        chosen = every[max(start, -len(every)) : end : step] or range(0)
        if chosen != every:
            x = ops.slice(
                x, chosen.start, chosen.stop if chosen.stop >= 0 else None, chosen.step, axis
            )
    return x


@rule("Pad")
def _(
    x: Tensor,
    pads: Ints,
    value: Tensor | float = 0,
    axes: Ints | None = None,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    axes = [axis_of(x, axis) for axis in (range(x.rank) if axes is None else axes)]
    if len(pads) != 2 * len(axes):
        raise Error(f"it needs two widths for each of {len(axes)} axes, not {pads}")
    given = dict(zip(axes, zip(pads, pads[len(axes) :], strict=False), strict=True))
    widths = [given.get(axis, (0, 0)) for axis in range(x.rank)]
    if any(n + before + after < 0 for n, (before, after) in zip(x.shape, widths, strict=True)):
        raise Error(f"its pads {pads} cut off more than {x} has")
    fill = reshaped(value, ()) if isinstance(value, Tensor) else value
    if not pads or (mode == "constant" and min(pads) < 0):
        return bordered(x, widths, fill)
    x = bordered(x, [(min(before, 0), min(after, 0)) for before, after in widths], 0)
    added = [(max(before, 0), max(after, 0)) for before, after in widths]
    return ops.pad(x, added, fill if mode == "constant" else None, mode)


@rule("Trilu")
def _(x: Tensor, k: Tensor | int = 0, upper: int = 1) -> Tensor:
    k = reshaped(k, ()) if isinstance(k, Tensor) else k
    return ops.where(diagonals(x) >= k if upper else diagonals(x) <= k, x, filled(x, 0))


def _blocks(x: Tensor, blocksize: int) -> tuple[int, ...]:
    if x.rank != 4 or blocksize < 1:
        raise Error(f"it cannot move blocks of {blocksize} in {x}")
    return x.shape


@rule("DepthToSpace")
def _(x: Tensor, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    (batch, _, height, width), side = _blocks(x, blocksize), blocksize
    if mode == "DCR":
        x = ops.transpose(
            ops.reshape(x, [batch, side, side, -1, height, width]), [0, 3, 4, 1, 5, 2]
        )
    else:
        x = ops.transpose(
            ops.reshape(x, [batch, -1, side, side, height, width]), [0, 1, 4, 2, 5, 3]
        )
    return ops.reshape(x, [batch, -1, height * side, width * side])


@rule("SpaceToDepth")
def _(x: Tensor, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    (batch, channels, height, width), side = _blocks(x, blocksize), blocksize
    x = ops.reshape(x, [batch, channels, height // side, side, width // side, side])
    x = ops.transpose(x, [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return ops.reshape(x, [batch, -1, height // side, width // side])
