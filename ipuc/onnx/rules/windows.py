"""Convolution and pooling."""

import math
from typing import Any, Literal

from ipuc.dtypes import DType, Shape, TensorType
from ipuc.errors import Error
from ipuc.onnx.rule import Ints, Site, rule
from ipuc.ops import ops
from ipuc.ops.arithmetic import to_dtype, widen
from ipuc.ops.creation import counting, filled
from ipuc.ops.padding import Pair
from ipuc.ops.pooling import pooling_windows
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import channels_first, channels_last, reshaped
from ipuc.ops.windows import Sliding

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def _pairs(pads: Ints | None, rank: int) -> tuple[Pair, ...]:
    pads = pads or [0] * 2 * rank
    if len(pads) != 2 * rank:
        raise Error(f"it needs two pads for each of {rank} axes, not {pads}")
    return tuple(zip(pads[:rank], pads[rank:], strict=True))


def _sliding(
    extents: Shape,
    size: Ints | Shape,
    strides: Ints | None,
    dilations: Ints | None,
    pads: Ints | None,
    auto_pad: str = "NOTSET",
) -> Sliding:
    padding: Any = "same" if "SAME" in auto_pad else _pairs(pads, len(extents))
    found = Sliding.of(
        extents, tuple(size), tuple(strides or [1]), tuple(dilations or [1]), padding
    )
    if auto_pad == "SAME_LOWER":
        return found._replace(padding=tuple((after, before) for before, after in found.padding))
    return found


def _options(sliding: Sliding) -> dict[str, Any]:
    """As a person would write them: one number where all axes agree."""

    def short(numbers: tuple[Any, ...]) -> Any:
        return numbers[0] if len(set(numbers)) == 1 and isinstance(numbers[0], int) else numbers

    is_even = all(before == after for before, after in sliding.padding)
    padding = tuple(before for before, _ in sliding.padding) if is_even else sliding.padding
    options = {"stride": sliding.stride, "padding": padding, "dilation": sliding.dilation}
    return {name: short(numbers) for name, numbers in options.items()}


def _require_size(w: Tensor, kernel_shape: Ints | None) -> None:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise Error(f"its `kernel_shape` is {kernel_shape}, but its kernel is {w}")


@rule("Conv")
def convolved(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    _require_size(w, kernel_shape)
    sliding = _sliding(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
    return ops.conv(x, w, **_options(sliding), groups=group, bias=bias)


@rule("ConvTranspose")
def _(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    _require_size(w, kernel_shape)
    sliding = _sliding(x.shape[2:], w.shape[2:], strides, dilations, pads)
    more = output_padding or [0] * (x.rank - 2)
    if output_shape or "SAME" in auto_pad:
        axes = list(zip(x.shape[2:], sliding.stride, sliding.reach, more, strict=False))
        wanted = output_shape or [count * step for count, step, *_ in axes]
        whole = [(count - 1) * step + span + extra for count, step, span, extra in axes]
        cuts = [have - want for have, want in zip(whole, wanted[-len(axes) :], strict=False)]
        more = [extra + max(-cut, 0) for extra, cut in zip(more, cuts, strict=False)]
        pairs = [(max(cut, 0) // 2, (max(cut, 0) + 1) // 2) for cut in cuts]
        padding = tuple(pair if auto_pad == "SAME_UPPER" else pair[::-1] for pair in pairs)
        sliding = sliding._replace(padding=padding)
    return ops.conv_transpose(
        x, w, **_options(sliding), groups=group, output_padding=more, bias=bias
    )


@rule("MaxPool")
def _(
    site: Site,
    x: Tensor,
    kernel_shape: Ints,
    auto_pad: AutoPad,
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: Literal[0, 1] = 0,
    strides: Ints | None = None,
) -> list[Tensor]:
    sliding = _sliding(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    y = ops.max_pool(x, kernel_shape, **_options(sliding), ceil_mode=bool(ceil_mode))
    if site.outputs < 2:
        return [y]
    sliding = pooling_windows(x, *sliding[1:3], sliding.padding, sliding.dilation, bool(ceil_mode))
    places = reshaped(counting(x, x.size, DType.i64), x.shape)
    parts, within = (sliding.cut(channels_last(a), fill) for a, fill in ((x, 0), (places, x.size)))
    won = ops.equal(parts, ops.expand_dims(channels_last(y), sliding.axes)) | ops.isnan(parts)
    first = channels_first(ops.min(ops.where(won, within, x.size), sliding.axes))
    if storage_order:
        by_columns = reshaped(places, (*x.shape[:2], *x.shape[:1:-1]))
        first = ops.take(
            ops.flatten(ops.transpose(by_columns, [0, 1, *range(x.rank - 1, 1, -1)])), first
        )
    return [y, first]


@rule("AveragePool")
def _(
    x: Tensor,
    kernel_shape: Ints,
    auto_pad: AutoPad,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    sliding = _sliding(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    if ceil_mode and count_include_pad and max(sliding.dilation) > 1:
        # The standard's tests count what a last window hangs over by, and ONNX Runtime does not.
        raise Error("`dilations` with both ceil_mode=1 and count_include_pad=1 is ambiguous")
    modes = {"ceil_mode": bool(ceil_mode), "count_include_pad": bool(count_include_pad)}
    return ops.average_pool(x, kernel_shape, **_options(sliding), **modes)


def _norm(x: Tensor, p: int, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    return ops.sum(ops.abs(widen(x)) ** p, axes, keepdims) ** (1 / p)


@rule("LpPool")
def _(
    x: Tensor,
    kernel_shape: Ints,
    auto_pad: AutoPad,
    p: int,
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    sliding = _sliding(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    sliding = pooling_windows(x, *sliding[1:3], sliding.padding, sliding.dilation, bool(ceil_mode))
    norms = _norm(sliding.cut(channels_last(x)), p, sliding.axes, keepdims=False)
    return channels_first(to_dtype(norms, x.dtype))


@rule("GlobalAveragePool")
def _(x: Tensor) -> Tensor:
    return ops.mean(x, [*range(2, x.rank)], keepdims=True)


@rule("GlobalMaxPool")
def _(x: Tensor) -> Tensor:
    return ops.max(x, [*range(2, x.rank)], keepdims=True)


@rule("GlobalLpPool")
def _(x: Tensor, p: int) -> Tensor:
    return to_dtype(_norm(x, p, tuple(range(2, x.rank)), keepdims=True), x.dtype)


@rule("MaxUnpool")
def _(
    x: Tensor,
    indices: Tensor,
    output_shape: Ints | None = None,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    sliding = _sliding(x.shape[2:], kernel_shape or [], strides, None, pads)
    each = zip(x.shape[2:], sliding.stride, sliding.size, sliding.padding, strict=True)
    shape = (*x.shape[:2], *((n - 1) * step + size - sum(pair) for n, step, size, pair in each))
    shape = tuple(output_shape or shape)
    zeros = filled(x, 0, TensorType(x.dtype, (math.prod(shape),)))
    return reshaped(ops.scatter(zeros, ops.flatten(indices), ops.flatten(x)), shape)


@rule("Col2Im")
def _(
    x: Tensor,
    image_shape: Ints,
    block_shape: Ints,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    sliding, rank = (
        _sliding(tuple(image_shape), block_shape, strides, dilations, pads),
        len(image_shape),
    )
    parts = ops.reshape(x, [*x.shape[:1], -1, *sliding.size, *sliding.counts])
    order = [0, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank), 1]
    return channels_first(sliding.paste(ops.transpose(parts, order)))


@rule("LRN")
def _(x: Tensor, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    rows = ops.reshape(ops.square(widen(x)), [*x.shape[:2], -1])
    padding = (((size - 1) // 2, size // 2),)
    sums = ops.sum(Sliding.of(x.shape[1:2], size, 1, 1, padding).cut(rows), 2)
    return to_dtype(widen(x) / (bias + alpha / size * reshaped(sums, x.shape)) ** beta, x.dtype)
