"""A convolution, and the gradient of its kernel, as a matrix product for each component."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ipuc.dtypes import Shape
from ipuc.ops.arithmetic import nop
from ipuc.ops.linear import batch_matmul, flipped
from ipuc.ops.padding import bordered
from ipuc.ops.parameters import Ints
from ipuc.ops.reductions import sum_
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import expanded, inverse, reshaped, transpose
from ipuc.ops.windows import windows
from ipuc.schedule.winograd.patches import Axis, Patches, chained
from ipuc.schedule.winograd.transforms import (
    COMPONENTS,
    TO_OUTPUTS,
    Matrix,
    of_inputs,
    of_taps,
    transposed,
    winograd,
)


def convolve(patches: Patches, image: Tensor, kernel: Tensor) -> Tensor:
    """The outputs of each window, from a padded image and `[groups, taps * channels, outputs]`."""
    # The weights come first, or their kernels would part the patches from the product.
    weights = _transformed(patches, nop(_taps(patches).of(kernel)), of_taps)
    stack = *patches.components, patches.depth, patches.outputs
    weights = reshaped(_runs(patches, patches.groups).of(weights), (patches.groups, 1, *stack))
    left = _of_image(patches, image)
    products = batch_matmul(left, expanded(weights, (*left.shape[:2], *stack)))
    pairs = _pairs(patches, lambda axis: axis.components)
    y = winograd(pairs.undone(products), pairs.leading, (TO_OUTPUTS,) * len(pairs.leading))
    extents = (axis.extent + axis.spare for axis in patches.axes)
    return _with_spares(patches, reshaped(y, (patches.batch, *extents, patches.outputs)), -1)


def by_kernel(patches: Patches, image: Tensor, g: Tensor) -> Tensor:
    """The gradient of `convolve`: its steps transposed, and in reverse."""
    left, outputs = _of_image(patches, image), patches.outputs
    g = reshaped(g, (patches.batch, *(axis.extent for axis in patches.axes), outputs))
    g = _pairs(patches, lambda axis: axis.together).of(_with_spares(patches, g, 1))
    g = _transformed(patches, g, lambda _: transposed(TO_OUTPUTS))
    sums = batch_matmul(flipped(left), reshaped(g, (*left.shape[:-1], outputs)))
    sums = _runs(patches, patches.blocks).undone(sums)
    spans = (COMPONENTS * patches.axes[n].runs for n in patches.paired)
    sums = reshaped(sums, (patches.blocks, *spans, -1, outputs))
    sums = _transformed(patches, sums, lambda taps: transposed(of_taps(taps)))
    return _taps(patches).undone(sum_(reshaped(sums, (*left.shape[:2], *sums.shape[1:])), 1))


def _of_image(patches: Patches, image: Tensor) -> Tensor:
    """`[groups, blocks, *components, patches, depth]`."""
    axes, block = patches.axes, patches.block
    each = zip(image.shape[1:-1], axes, strict=True)
    phases = chained((extent // axis.apart, axis.apart) for extent, axis in each)
    size = [axis.taps + axis.together - 1 for axis in axes]
    cut = windows(
        reshaped(image, (patches.batch, *phases, patches.channels)),
        chained((inputs, 1) for inputs in size),
        chained((axis.stride * axis.together, 1) for axis in axes),
        chained((axis.dilation // axis.apart, 1) for axis in axes),
    )
    shape = patches.blocks, *block, *size, patches.channels
    cut = _View(shape, tuple(1 + len(block) + n for n in patches.paired)).of(cut)
    found = _transformed(patches, cut, of_inputs)
    rows = math.prod(block)
    found = _runs(patches, patches.blocks, rows).of(found)
    return reshaped(found, (patches.groups, -1, *patches.components, rows, patches.depth))


def _transformed(patches: Patches, x: Tensor, matrix: Callable[[int], Matrix]) -> Tensor:
    """`x` has the paired axes after its first. `matrix` gives one for a number of taps."""
    matrices = tuple(matrix(patches.axes[n].taps) for n in patches.paired)
    return winograd(x, tuple(range(1, 1 + len(matrices))), matrices)


def _with_spares(patches: Patches, image: Tensor, sign: int) -> Tensor:
    return bordered(image, [(0, sign * each) for each in patches.spares], 0)


class _View(NamedTuple):
    """A tensor in this shape, with some of its axes then brought forward to follow the first."""

    shape: Shape
    leading: Ints

    def of(self, x: Tensor) -> Tensor:
        return transpose(reshaped(x, self.shape), self._order)

    def undone(self, x: Tensor) -> Tensor:
        shape = tuple(self.shape[axis] for axis in self._order)
        return transpose(reshaped(x, shape), inverse(self._order))

    @property
    def _order(self) -> Ints:
        return tuple(dict.fromkeys((0, *self.leading, *range(len(self.shape)))))


def _taps(patches: Patches) -> _View:
    """Of a kernel: its paired axes lead."""
    shape = patches.groups, *(axis.taps for axis in patches.axes), patches.channels, patches.outputs
    return _View(shape, tuple(1 + n for n in patches.paired))


def _runs(patches: Patches, blocks: int, rows: int = 1) -> _View:
    """Of what has been transformed: components and rows lead, so runs are next to the channels."""
    runs = chained((COMPONENTS, patches.axes[n].runs) for n in patches.paired)
    return _View((blocks, *runs, rows, -1), (*range(1, len(runs), 2), 1 + len(runs)))


def _pairs(patches: Patches, extent: Callable[[Axis], int]) -> _View:
    """Of blocks of outputs, in an image's order: the axes that run through one patch lead."""
    first = patches.paired[0]
    each = zip(patches.block[::2], patches.axes[first:], strict=True)
    within = chained((steps, extent(axis), axis.apart) for steps, axis in each)
    leading = tuple(2 + 3 * (n - first) for n in patches.paired)
    return _View((patches.blocks, *within, patches.outputs), leading)
