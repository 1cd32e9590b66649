"""Convolutions, along any number of spatial axes. `x` is `[batch, channels, *space]`.

`stride`, `dilation` and `padding` take one number, or one for each spatial axis. `padding` also
takes a `[before, after]` pair for each, `"valid"` for none, or `"same"` for as much as gives a
window for each stride, with the odd one after. As in PyTorch, the kernel is not flipped.
"""

import itertools
import math

from ipuc.dtypes import Shape
from ipuc.errors import Error
from ipuc.ops.arithmetic import nop, to_dtype
from ipuc.ops.checks import NUMBERS, require
from ipuc.ops.definition import Gradients, composite
from ipuc.ops.linear import batch_matmul
from ipuc.ops.padding import bordered
from ipuc.ops.parameters import Ints
from ipuc.ops.reductions import sum_
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import channels_first, channels_last, flip, reshaped, swapaxes, transpose
from ipuc.ops.windows import Padding, PerAxis, Sliding, per_axis, require_image

_MOST_GROWTH = 2
"""In positions, from a result to its image. Beyond it, a gradient's windows are mostly padding."""
_SCATTERING = 16
"""What it costs to add one part of a window into an image, in multiply-adds."""
_FEWEST_COLUMNS = 16
"""A narrower product leaves part of each register tile idle."""

# Below, images are channels-last. A convolution is then a matrix product whose left operand is a
# view of the windows, with a row for each: no copy of them is ever made.


def _by_group(x: Tensor, groups: int) -> Tensor:
    """`[groups, rows, channels]`, with a row for each position of an image."""
    apart = reshaped(x, (math.prod(x.shape[:-1]), groups, x.shape[-1] // groups))
    return swapaxes(apart, 0, 1)


def _windows_by_group(x: Tensor, sliding: Sliding, groups: int) -> Tensor:
    """`[groups, windows, taps * channels]`. The copy that pads the image also parts the groups."""
    (batch, *space, _), channels = x.shape, x.shape[-1] // groups
    if groups > 1:
        apart = reshaped(x, (batch, *space, groups, channels))
        apart = transpose(apart, (x.rank - 1, *range(x.rank - 1), x.rank))
        x = reshaped(apart, (groups * batch, *space, channels))
    shape = groups, batch * math.prod(sliding.counts), math.prod(sliding.size) * channels
    return reshaped(sliding.cut(x), shape)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """The product of each group's matrices, with the groups' columns side by side."""
    groups, rows, columns = *left.shape[:2], right.shape[-1]
    if groups == 1:
        return batch_matmul(*(reshaped(each, each.shape[1:]) for each in (left, right)))
    return reshaped(swapaxes(batch_matmul(left, right), 0, 1), (rows, groups * columns))


def _summed(a: Tensor, b: Tensor, axes: Ints) -> Tensor:
    """Where a group has one output, tiles would be one lane wide, so this is a plain sum."""
    return to_dtype(sum_(to_dtype(a, a.dtype.wide) * to_dtype(b, b.dtype.wide), axes), a.dtype)


def _trimmed(w: Tensor, sliding: Sliding) -> tuple[Tensor, Sliding]:
    """Deep in a network, an image may be smaller than the kernel."""
    sliding, idle = sliding.trimmed()
    return bordered(w, [(0, 0), (0, 0), *((-first, -last) for first, last in idle)], 0), sliding


def _forward(x: Tensor, w: Tensor, sliding: Sliding, groups: int) -> Tensor:
    w, sliding = _trimmed(w, sliding)
    (outputs, inputs), taps = w.shape[:2], math.prod(sliding.size)
    if outputs == groups:
        kernel, cut = nop(transpose(w, (*range(2, w.rank), 0, 1))), sliding.cut(x)
        apart = reshaped(cut, (*cut.shape[:-1], groups, inputs))
        return _summed(apart, kernel, (*sliding.axes, cut.rank))
    kernel = transpose(reshaped(w, (groups, outputs // groups, inputs, taps)), (0, 3, 2, 1))
    left = _windows_by_group(x, sliding, groups)
    right = reshaped(kernel, (groups, taps * inputs, outputs // groups))
    return reshaped(_product(left, right), (x.shape[0], *sliding.counts, outputs))


def _phases_pay(sliding: Sliding, back: Sliding, outputs: int, inputs: int) -> bool:
    """Whether `_by_phases` beats a scatter, though it may have more windows and fewer columns."""
    growth, phases = math.prod(back.counts) / math.prod(sliding.counts), math.prod(sliding.stride)
    if phases == 1:
        return growth <= _MOST_GROWTH
    return phases * inputs >= _FEWEST_COLUMNS and (growth - 1) * outputs <= _SCATTERING


def _by_phases(g: Tensor, w: Tensor, sliding: Sliding, back: Sliding, groups: int) -> Tensor:
    """`_backward` as a convolution, with channels for each position within a stride."""
    outputs, inputs, phases = w.shape[0] // groups, w.shape[1], math.prod(sliding.stride)
    pairs = itertools.chain.from_iterable(zip(back.size, sliding.stride, strict=True))
    apart = reshaped(w, (groups, outputs, inputs, *pairs))
    taps, within = range(3, apart.rank, 2), range(4, apart.rank, 2)
    shape = groups * phases * inputs, outputs
    kernel = reshaped(transpose(apart, (0, *within, 2, 1, *taps)), (*shape, math.prod(back.size)))
    y = _forward(g, reshaped(flip(kernel, -1), (*shape, *back.size)), back, groups)
    places = y.shape[:-1]
    y = swapaxes(reshaped(y, (*places, groups, phases, inputs)), -3, -2)
    return sliding.by_strides().paste(reshaped(y, (*places, *sliding.stride, groups * inputs)))


def _backward(g: Tensor, w: Tensor, sliding: Sliding, groups: int) -> Tensor:
    """The gradient of `_forward` for its image."""
    w, sliding = _trimmed(w, sliding)
    (outputs, inputs), taps = w.shape[:2], math.prod(sliding.size)
    back = sliding.reversed()
    if back and _phases_pay(sliding, back, outputs // groups, inputs):
        return _by_phases(g, w, sliding, back, groups)
    apart = reshaped(w, (groups, outputs // groups, inputs, taps))
    # Many taps of a flipped kernel would meet padding or the gaps between strides, so scatter.
    rows, dtype = math.prod(g.shape[:-1]), g.dtype
    g, apart = to_dtype(g, dtype.wide), to_dtype(apart, dtype.wide)
    if inputs == 1 and outputs == groups:
        kernel = nop(swapaxes(reshaped(apart, (groups, taps)), 0, 1))
        parts = reshaped(g, (rows, 1, groups)) * kernel
    else:
        right = reshaped(swapaxes(apart, 2, 3), (groups, outputs // groups, taps * inputs))
        parts = _product(_by_group(g, groups), right)
        parts = swapaxes(reshaped(parts, (rows, groups, taps, inputs)), 1, 2)
    parts = reshaped(parts, (*g.shape[:-1], *sliding.size, groups * inputs))
    return to_dtype(sliding.paste(parts), dtype)


def _by_kernel(x: Tensor, g: Tensor, sliding: Sliding, groups: int) -> Tensor:
    """The gradient of `_forward` for its kernel."""
    outputs, inputs, size = g.shape[-1], x.shape[-1] // groups, sliding.size
    sliding, idle = sliding.trimmed()
    if inputs == 1 and outputs == groups:
        g = reshaped(g, (*g.shape[:-1], *[1] * len(sliding.size), groups))
        sums = _summed(sliding.cut(x), g, tuple(range(x.rank - 1)))
    else:
        left = swapaxes(_windows_by_group(x, sliding, groups), 1, 2)
        sums = _product(left, _by_group(g, groups))
    sums = bordered(reshaped(sums, (*sliding.size, inputs, outputs)), [*idle, (0, 0), (0, 0)], 0)
    kernel = transpose(reshaped(sums, (math.prod(size), inputs, outputs)))
    return reshaped(kernel, (outputs, inputs, *size))


def _check(x: Tensor, w: Tensor, groups: int, is_transposed: bool) -> None:
    require(NUMBERS, x, w)
    require_image(x)
    if w.rank != x.rank:
        raise Error(f"needs a kernel with as many axes as {x}, but was given {w}")
    if groups < 1 or w.shape[0] % groups:
        raise Error(f"cannot cut the first axis of the kernel {w} into {groups} groups")
    taken = w.shape[0] if is_transposed else w.shape[1] * groups
    if x.shape[1] != taken:
        each = f" in {groups} groups" if groups > 1 else ""
        raise Error(
            f"was given {x}, with {x.shape[1]} channels, for {w}, which takes {taken}{each}"
        )


def _biased(y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is not None and bias.shape != y.shape[-1:]:
        raise Error(f"needs a bias for each of {y.shape[-1]} channels, but was given {bias}")
    return channels_first(y if bias is None else y + bias)


def _by_bias(g: Tensor, bias: Tensor | None) -> list[Tensor]:
    return [] if bias is None else [sum_(g, tuple(range(g.rank - 1)))]


@composite(
    "conv(f32[2, 3, 5, 4], f32[4, 3, 3, 2], padding=1, bias=f32[4])",
    "conv(f32[1, 4, 9], f32[6, 2, 3], stride=2, padding=[[1, 2]], dilation=2, groups=2)",
    'conv(f32[1, 3, 3, 4, 3], f32[3, 1, 2, 2, 2], stride=[1, 2, 1], padding="same", groups=3)',
)
def conv(
    x: Tensor,
    w: Tensor,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    bias: Tensor | None = None,
) -> Tensor:
    """The convolution of `x` with a kernel `[outputs, channels / groups, *size]`."""
    _check(x, w, groups, is_transposed=False)
    sliding = Sliding.of(x.shape[2:], w.shape[2:], stride, dilation, padding)
    return _biased(_forward(channels_last(x), w, sliding, groups), bias)


@conv.differentiates
def _(
    g: Tensor,
    y: Tensor,
    x: Tensor,
    w: Tensor,
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    groups: int,
    bias: Tensor | None,
) -> Gradients:
    sliding, g = Sliding.of(x.shape[2:], w.shape[2:], stride, dilation, padding), channels_last(g)
    by_x = channels_first(_backward(g, w, sliding, groups))
    return by_x, _by_kernel(channels_last(x), g, sliding, groups), *_by_bias(g, bias)


def _undone(
    counts: Shape, size: Ints, stride: PerAxis, padding: Padding, dilation: PerAxis, more: PerAxis
) -> Sliding:
    """The sliding that gives this many windows."""
    if padding == "same":
        steps = per_axis(stride, len(counts), "`stride`", 1)
        counts_by_steps = tuple(math.prod(each) for each in zip(counts, steps, strict=True))
        sliding = Sliding.of(counts_by_steps, size, stride, dilation, padding)
    else:
        sliding = Sliding.of(counts, size, stride, dilation, padding)
    more = per_axis(more, len(counts), "`output_padding`", 0)
    each = zip(counts, sliding.stride, sliding.reach, sliding.padding, more, strict=True)
    extents, pairs = [], []
    for count, step, span, (before, after), extra in each:
        if extra >= max(step, *sliding.dilation):
            raise Error(f"needs an `output_padding` below the stride or the dilation, not {extra}")
        whole = count * step if padding == "same" else (count - 1) * step + span - before - after
        if not count or whole + extra < 1:
            raise Error(f"has nothing left of {count} positions after padding {[before, after]}")
        extents.append(whole + extra)
        pairs.append((before, (count - 1) * step + span - before - extents[-1]))
    return sliding._replace(extents=tuple(extents), padding=tuple(pairs))


@composite(
    "conv_transpose(f32[2, 3, 3, 2], f32[3, 2, 3, 2], stride=2, padding=1, output_padding=1)",
    "conv_transpose(f32[1, 4, 5], f32[4, 3, 3], dilation=2, groups=2, bias=f32[6])",
)
def conv_transpose(
    x: Tensor,
    w: Tensor,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    output_padding: PerAxis = 0,
    bias: Tensor | None = None,
) -> Tensor:
    """The gradient of such a `conv`, so `w` is `[channels, outputs / groups, *size]`.

    `output_padding` adds positions at the end of each axis, which a stride would have skipped.
    """
    _check(x, w, groups, is_transposed=True)
    sliding = _undone(x.shape[2:], w.shape[2:], stride, padding, dilation, output_padding)
    return _biased(_backward(channels_last(x), w, sliding, groups), bias)


@conv_transpose.differentiates
def _(
    g: Tensor,
    y: Tensor,
    x: Tensor,
    w: Tensor,
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    groups: int,
    output_padding: PerAxis,
    bias: Tensor | None,
) -> Gradients:
    sliding = _undone(x.shape[2:], w.shape[2:], stride, padding, dilation, output_padding)
    g = channels_last(g)
    by_x = channels_first(_forward(g, w, sliding, groups))
    return by_x, _by_kernel(g, channels_last(x), sliding, groups), *_by_bias(g, bias)
