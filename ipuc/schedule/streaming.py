"""Keeps a product's weights coming from memory, a block ahead of their use.

A worker's last block fetches its first one of the next product, so the flow goes on through the
small kernels and the barriers between them.
"""

from collections.abc import Callable

from ipuc.bundle import abi
from ipuc.loops.index import Index, Indices, count
from ipuc.loops.instructions import Expr
from ipuc.schedule.frame import Frame
from ipuc.schedule.probe import probe
from ipuc.schedule.registers import ceil_div
from ipuc.schedule.routines import Streamed
from ipuc.schedule.shares import Shares
from ipuc.schedule.steps import Nest

_AHEAD = 1024
"""Elements, for a lone tile, which is through a block too soon to fetch all of the next."""
_ANY = 1 << 62


class Weights:
    """A right operand that lies in panels. One step in depth takes `per_step` of its rows."""

    def __init__(self, frame: Frame, nest: Nest, shares: Shares, per_step: int) -> None:
        tiling = shares.tiling
        self._frame, self._tiling, self._per_step = frame, tiling, per_step
        self._product, self._operand = nest.nodes[0], nest.nodes[0].inputs[1]
        self._panels = panels = frame.inlined[self._operand].inputs[0]
        self.streamed: Streamed | None = None
        if tiling.tiles > 1 and panels not in frame.inlined and panels.type.rank == 3:
            self._address, size = frame.argument(panels), panels.type.nbytes // panels.type.shape[0]
            argument = [*frame.arguments].index(panels)
            self.streamed = Streamed(argument, tiling.tiles, shares.tasks, size)

    def fetch_left(self) -> None:
        """All of a small left operand at once, where no CPU could foresee its jumps in depth."""
        code = self._frame.code
        for value in dict(probe(code.target, self._frame.inlined, [self._product]).accesses):
            line = abi.ALIGNMENT // value.type.dtype.itemsize
            if value.type.nbytes <= code.target.cache_bytes // 8:
                for number in count(code, value.type.size // line):
                    memory, place = self._frame.locate(value, number * line)
                    memory.prefetch(place, is_near=False)

    def ahead_of(
        self, batch: Indices, column: Index, layer: Index, following: Expr
    ) -> Callable[[Index, int, Expr], None]:
        """Fetches the block after this one: the next in memory, unless `following` is an address.

        Each of a block's tiles fetches a share, a little at each step in depth.
        """
        tiling, row, dtype = self._tiling, layer * self._per_step, self._panels.type.dtype
        usual = tiling.block_depth * tiling.width * self._per_step if tiling.tiles > 1 else _AHEAD
        distance = Index(usual)
        if self.streamed:
            _, depth, width = self._panels.type.shape
            own = (column * depth + row * width).value(self._frame.code)
            jump = (following - self._address) / dtype.itemsize - own
            distance = Index.below(_ANY, following.ne(0).select(jump, usual))
        share = ceil_div(tiling.width * self._per_step, tiling.tiles)

        def fetch(k: Index, steps: int, tile: Expr) -> None:
            turn = Index.below(tiling.tiles, tile) * tiling.block_depth + k
            for step in range(0, steps * share, abi.ALIGNMENT // dtype.itemsize):
                hints = self._frame.hints(turn * share + distance + step)
                hints.at(self._operand, (*batch, row, column))

        return fetch
