"""Numbers the tasks of a matrix product, so that equal runs of them are equal work."""

from typing import NamedTuple, Self

from ipuc.loops.code import Code
from ipuc.loops.index import Index
from ipuc.loops.instructions import Expr
from ipuc.schedule.registers import ceil_div
from ipuc.schedule.tiling import Problem, Tiling


class Run(NamedTuple):
    """Some neighbouring tasks in one block of columns."""

    block: Expr
    first_tile: Expr
    tiles: Expr
    tasks: Expr


class Shares(NamedTuple):
    """In a group of rows, a block of columns has a task for each tile, or fewer if it is narrow."""

    tiling: Tiling
    full_blocks: int
    last_tasks: int

    @classmethod
    def of(cls, problem: Problem, tiling: Tiling) -> Self:
        full, rest = divmod(problem.columns, tiling.block_width)
        # Blocks of panels can be far from equal. Other blocks are not, and equal workers should
        # meet between two of them, or both would pack one.
        if not (rest and problem.in_panels(tiling.width) and problem.is_shared):
            return cls(tiling, full, tiling.tiles if rest else 0)
        in_proportion = ceil_div(tiling.tiles * rest, tiling.block_width)
        return cls(tiling, full, max(in_proportion, ceil_div(tiling.tiles, tiling.most_tiles)))

    @property
    def tasks(self) -> int:
        return self.full_blocks * self.tiling.tiles + self.last_tasks

    def run(self, code: Code, task: Index, most: Expr) -> Run:
        """As many tasks from this one on as can be done at once."""
        tiles, held = self.tiling.tiles, self.tiling.most_tiles
        block, first = (each.value(code) for each in divmod(task, tiles))
        if self.last_tasks in (0, tiles):
            taken = most.at_most(tiles - first).at_most(held)
            return Run(block, first, taken, taken)
        own = (block < self.full_blocks).select(code.word(tiles), self.last_tasks)
        taken = most.at_most(own - first).at_most(own * held / tiles)
        top, bottom = (each * tiles / own for each in (first, first + taken))
        return Run(block, top, bottom - top, taken)
