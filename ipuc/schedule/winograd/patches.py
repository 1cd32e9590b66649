"""How a convolution's outputs fall into patches, and those into blocks.

Outputs go in pairs along each *paired* axis, and a *patch* holds the windows of those that go
together. Under a dilation, a pair's outputs are that far apart. The taps along any other axis count
as more channels. A *block* of patches goes through the transforms and the products at once.
"""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

from ipuc.dtypes import Shape
from ipuc.ops.parameters import Ints
from ipuc.schedule.registers import ceil_div, divisors
from ipuc.schedule.winograd.transforms import COMPONENTS, RUN

_MOST_SPARE = 1 / 32
"""Of an axis: how much it may grow, so that blocks of the size that is wanted divide it."""


class Axis(NamedTuple):
    """Output `(step * together + i) * apart + phase` is number `i` of patch `(step, phase)`."""

    steps: int
    extent: int
    taps: int
    stride: int
    dilation: int
    is_paired: bool = False

    def paired(self) -> Axis:
        return self._replace(steps=ceil_div(self.extent, 2 * self.dilation), is_paired=True)

    @property
    def together(self) -> int:
        return 2 if self.is_paired else 1

    @property
    def apart(self) -> int:
        return self.dilation if self.is_paired else 1

    @property
    def spare(self) -> int:
        """The outputs that only fill up the last patches."""
        return self.steps * self.together * self.apart - self.extent

    @property
    def components(self) -> int:
        return COMPONENTS if self.is_paired else 1

    @property
    def runs(self) -> int:
        return ceil_div(self.taps, RUN) if self.is_paired else self.taps


class Patches(NamedTuple):
    groups: int
    batch: int
    """The images of all the groups, one group's after another's."""
    axes: tuple[Axis, ...]
    channels: int
    outputs: int
    """These two count the channels of one group."""
    block_steps: int = 1
    """A block's steps along the first paired axis. They may run on into the next image."""

    @property
    def total(self) -> int:
        return self.batch * math.prod(axis.steps * axis.apart for axis in self.axes)

    @property
    def spares(self) -> Ints:
        """Along each axis of an image."""
        return 0, *(axis.spare for axis in self.axes), 0

    @property
    def paired(self) -> Ints:
        return tuple(n for n, axis in enumerate(self.axes) if axis.is_paired)

    @property
    def components(self) -> Shape:
        return (COMPONENTS,) * len(self.paired)

    @property
    def depth(self) -> int:
        """Of each component's product."""
        return self.channels * math.prod(axis.runs for axis in self.axes)

    @property
    def block(self) -> Shape:
        """Its steps and phases along each axis, from the first paired one on."""
        inner = self.axes[self.paired[0] :]
        return self.block_steps, *chained((axis.steps, axis.apart) for axis in inner)[1:]

    @property
    def blocks(self) -> int:
        return self.total // math.prod(self.block)

    def in_blocks(self, size: int) -> Patches:
        """Of between so many patches and twice that, or as near as can be."""
        first, across = self.paired[0], math.prod(self.block[1:])
        axis, wanted = self.axes[first], ceil_div(size, across)
        choices: list[Patches] = []
        for more in range(min(int(axis.steps * _MOST_SPARE), wanted) + 1):
            longer = axis._replace(steps=axis.steps + more)
            grown = self._replace(axes=(*self.axes[:first], longer, *self.axes[first + 1 :]))
            whole = grown.total // (across * self.groups)
            choices += (grown._replace(block_steps=n) for n in divisors(whole))

        def misfit(each: Patches) -> float:
            return max(each.block_steps / wanted, 2 * wanted / each.block_steps, 2)

        return min(choices, key=misfit)


def chained(parts: Iterable[Ints]) -> Ints:
    return tuple(itertools.chain.from_iterable(parts))
