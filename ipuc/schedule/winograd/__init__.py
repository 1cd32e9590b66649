"""Gives convolutions, and their kernels' gradients, to Winograd's method where that is less work.

With 3x3 taps, there are then 16 products for each 4 outputs, and not 36.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from statistics import harmonic_mean
from typing import NamedTuple

from ipuc.bundle.abi import aligned
from ipuc.dtypes import DType
from ipuc.ir.graph import Node, Region, Value
from ipuc.loops.target import Target
from ipuc.ops import views
from ipuc.ops.linear import batch_matmul, flips
from ipuc.ops.marks import VIRTUAL_GRAPH
from ipuc.ops.padding import border, bordered
from ipuc.ops.tensor import Tensor
from ipuc.ops.windows import windows
from ipuc.schedule.coverage import fills_in
from ipuc.schedule.hoisting import Levels
from ipuc.schedule.winograd.patches import Axis, Patches
from ipuc.schedule.winograd.products import by_kernel, convolve
from ipuc.schedule.winograd.transforms import COMPONENTS, RUN
from ipuc.transforms.prune import prune
from ipuc.transforms.rewriter import Rewriter


class _Costs(NamedTuple):
    """In multiply-adds."""

    element: int
    """Of the patches or their products, to transform it."""
    weight: int
    """To read it, or to transform it too if it changes."""


_LASTING, _CHANGING, _GRADIENT = _Costs(5, 10), _Costs(5, 90), _Costs(7, 50)
_MOST_WORK = 0.9
"""As a share of the direct sum's. A smaller saving is not worth the rounding."""
_MOST_UNROLLED = 64
"""The components of all of a patch's runs, which one trip of a transform's loop makes."""
_SMALL_BLOCK, _LARGE_BLOCK = 24, 256
"""Patches. Each block goes through all the weights, so it is small only if they stay cached."""
_GRADIENT_BLOCK = 64
"""Patches, which are the depth of a gradient's products."""
_LARGEST_BLOCK = 4
"""In sizes of the cache."""


def with_winograd(entry: Region, target: Target) -> Region:
    if not any(node.op is windows for node in entry.walk()):
        return entry
    return prune(_Transformer(entry, target).region(entry))


class _Transformer(Rewriter):
    def __init__(self, entry: Region, target: Target) -> None:
        super().__init__()
        self._target, self._levels = target, Levels(entry)
        self._entry, self._fills = entry, fills_in(entry)

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if not (found := _windows_of(node, self._entry)):
            return super().node(node, inputs)
        (cut, is_gradient), lanes = found, self._target.lanes(DType.f32)
        lasts = self._levels.outlasts(node.inputs[1], node)
        costs = _GRADIENT if is_gradient else _LASTING if lasts else _CHANGING
        shape = node.outputs[0].type.shape
        ways = _ways(cut, math.prod(shape[:-2]), shape[-1])
        best = min(ways, key=lambda each: _work(each, lanes, costs))
        if not best.paired:
            return super().node(node, inputs)
        patches = best.in_blocks(self._block(best, is_gradient))
        image, right = self._padded(cut.inputs[0], patches), Tensor(self.builder, inputs[1])
        result = (by_kernel if is_gradient else convolve)(patches, image, right)
        return [views.reshaped(result, shape).value]

    def _padded(self, image: Value, patches: Patches) -> Tensor:
        """With room for the spare outputs' windows. One border is cheaper to read than two."""
        widths, maker = [(0, 0)] * image.type.rank, self._entry.makers.get(image)
        if maker and maker.op is border and self._fills.get(maker.inputs[1]) == 0:
            image, widths = maker.inputs[0], maker.attributes["widths"]
        each = zip(widths, patches.spares, strict=True)
        wider = [(before, after + spare) for (before, after), spare in each]
        return bordered(Tensor(self.builder, self[image]), wider, 0)

    def _block(self, patches: Patches, is_gradient: bool) -> int:
        cache = self._target.cache_bytes // DType.f32.itemsize
        each = math.prod(patches.components) * patches.depth
        if is_gradient:  # Each block has sums of its own, which must not outgrow the images.
            size = max(_GRADIENT_BLOCK, 2 * int(harmonic_mean((patches.depth, patches.outputs))))
        else:
            size = _SMALL_BLOCK if each * patches.outputs <= cache else _LARGE_BLOCK
        if patches.depth == patches.channels:
            return size
        # Several runs make a patch many times the size of its part of the image.
        return min(size, max(_LARGEST_BLOCK * cache // each, _GRADIENT_BLOCK))


def _windows_of(product: Node, entry: Region) -> tuple[Node, bool] | None:
    """The windows that a product's left operand holds, and whether it has a column for each."""
    if product.op is not batch_matmul or any(m.kind != VIRTUAL_GRAPH for m in product.marks):
        return None
    result, (*groups, rows, columns) = product.outputs[0].type, product.inputs[0].type.shape
    if result.dtype is not DType.f32 or not result.size or not columns:
        return None
    maker, is_flipped = entry.maker_past(product.inputs[0], views.reshape), False
    if maker and flips(maker) and maker.outputs[0].type.shape[-2:] == (rows, columns):
        maker, is_flipped = entry.maker_past(maker.inputs[0], views.reshape), True
    if not maker or maker.op is not windows:
        return None
    batch, *_, channels = maker.inputs[0].type.shape
    is_whole = math.prod(maker.attributes["size"]) * channels == (rows if is_flipped else columns)
    return (maker, is_flipped) if is_whole and batch % math.prod(groups) == 0 else None


def _ways(cut: Node, groups: int, outputs: int) -> Iterator[Patches]:
    """The direct one, and those with one or two paired axes. Later axes go first."""
    batch, *extents, channels = cut.outputs[0].type.shape
    each = zip(*(cut.attributes[name] for name in ("size", "stride", "dilation")), strict=True)
    axes = [Axis(extents[n], extents[n], *how) for n, how in enumerate(each)]
    fitting = [n for n, axis in enumerate(axes) if axis.stride == 1 and axis.taps >= RUN]
    for number in range(3):
        for chosen in itertools.combinations(reversed(fitting), number):
            if math.prod(COMPONENTS * axes[n].paired().runs for n in chosen) <= _MOST_UNROLLED:
                paired = (axis.paired() if n in chosen else axis for n, axis in enumerate(axes))
                yield Patches(groups, batch, tuple(paired), channels, outputs)


def _work(way: Patches, lanes: int, costs: _Costs) -> float:
    """For a group. A vector takes as long however few of its lanes are in use."""
    channels, outputs = (aligned(n, lanes) for n in (way.channels, way.outputs))
    patches = way.total // way.groups
    if not way.paired:
        return (patches + _LASTING.weight) * way.depth * outputs * _MOST_WORK
    elements = patches * (way.depth // way.channels * channels + outputs)
    products = (patches + costs.weight) * way.depth * outputs
    return math.prod(way.components) * (products + elements * costs.element)
