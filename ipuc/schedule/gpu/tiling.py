"""Chooses how a block's threads divide the rows, the columns and the depth of a product."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ipuc.loops.target import WARP, Gpu
from ipuc.schedule.gpu.costs import BYTES_PER_CYCLE, LATENCY, WIDEST, power_of_two
from ipuc.schedule.registers import ceil_div

IN_FLIGHT = 64
"""The elements that a thread loads before it uses the first."""
_MOST_SUMS = 32
_LINE, _SECTOR = 128, 32


class Side(NamedTuple):
    """One axis of a tile. Each thread takes `each` indices, in vectors of `lanes` neighbours."""

    threads: int
    each: int
    lanes: int
    in_warp: int = 1
    """How many of those threads one warp has."""

    @property
    def span(self) -> int:
        return self.threads * self.each


class Tiling(NamedTuple):
    rows: Side
    columns: Side
    depth: Side


class Shapes(NamedTuple):
    """All that the choice depends on."""

    matrices: int
    rows: int
    columns: int
    depth: int
    itemsize: int
    runs: tuple[int, int, int]
    """Along the rows, the columns and the depth: the neighbours that a vector may hold, or 0."""
    along_depth: tuple[bool, bool]
    """Whether the left operand, and the right one, have their neighbours in depth."""
    epilogue: int
    """Its instructions."""
    processors: int


@functools.cache
def choose_tiling(gpu: Gpu, shapes: Shapes) -> Tiling:
    return min(_tilings(gpu, shapes), key=lambda each: _cycles(gpu, shapes, each))


def _powers(most: int) -> list[int]:
    return [1 << bits for bits in range(most.bit_length())]


def _tilings(gpu: Gpu, shapes: Shapes) -> Iterator[Tiling]:
    def sides(extent: int, run: int) -> list[Side]:
        return [
            Side(threads, each, math.gcd(each, run or 1, WIDEST))
            for each in _powers(min(2 * WIDEST, power_of_two(extent)))
            for threads in _powers(min(gpu.threads, power_of_two(extent) // each))
        ]

    step = math.gcd(shapes.runs[2], WIDEST)
    most_sums = min(_MOST_SUMS, gpu.shared_bytes // 2 // (gpu.threads * max(shapes.itemsize, 4)))
    deepest = power_of_two(shapes.depth // step)
    for rows, columns in itertools.product(*map(sides, shapes[1:3], shapes.runs[:2], strict=True)):
        left = gpu.threads // (rows.threads * columns.threads)
        if left and rows.each * columns.each <= most_sums:
            for slices in _powers(min(left, deepest))[-2:]:
                yield _in_warps(shapes, Tiling(rows, columns, Side(slices, step, step)))


def _in_warps(shapes: Shapes, tiling: Tiling) -> Tiling:
    """Double a warp again and again, each time on the axis where that reads the fewest lines."""
    for _ in range(min(WARP, math.prod(side.threads for side in tiling)).bit_length() - 1):
        wider = [
            tiling._replace(**{name: side._replace(in_warp=2 * side.in_warp)})
            for name, side in zip(Tiling._fields, tiling, strict=True)
            if side.in_warp < side.threads
        ]
        tiling = min(wider, key=lambda each: _loading(shapes, each)[2])
    return tiling


def _loading(shapes: Shapes, tiling: Tiling) -> tuple[int, float, float]:
    """For one step of a warp: its loads, the first-level cache's cycles, and the lines read."""
    loads, cycles, touched, depth = 0, 0.0, 0.0, tiling.depth
    for side, run, is_along in zip(tiling, shapes.runs, shapes.along_depth, strict=False):
        near, far = (depth, side) if is_along else (side, depth)
        lines = far.in_warp * near.in_warp
        if is_along or run:
            size = near.in_warp * near.lanes * shapes.itemsize
            lines = far.in_warp * ceil_div(size, _LINE)
            touched += side.each * far.in_warp * (size < _SECTOR) / 2
        count = side.each * depth.each // near.lanes
        loads, touched = loads + count, touched + count * lines
        cycles += count * max(lines, near.lanes * shapes.itemsize / 4)
    return loads, cycles, touched


def _cycles(gpu: Gpu, shapes: Shapes, tiling: Tiling) -> float:
    rows, columns, depth = tiling
    tiles = shapes.matrices * ceil_div(shapes.rows, rows.span)
    tiles *= ceil_div(shapes.columns, columns.span)
    warps = ceil_div(rows.threads * columns.threads * depth.threads, WARP)
    steps, sums = ceil_div(shapes.depth, depth.span), rows.each * columns.each
    loads, cached, _ = _loading(shapes, tiling)
    issuing = max(warps, 4) * steps * (sums * depth.each + 2 * loads) / 4
    widths = [
        max(side.span * shapes.itemsize, 0 if is_along else _SECTOR)
        for side, is_along in zip(tiling, shapes.along_depth, strict=False)
    ]
    busy = max(issuing, warps * steps * cached, sum(widths) * shapes.depth / BYTES_PER_CYCLE)
    waiting = LATENCY * math.ceil(steps * (rows.each + columns.each) * depth.each / IN_FLIGHT)
    area = rows.span * columns.span
    ending = 2 * warps * sums + 8 * depth.threads + ceil_div(area, 4 * WARP) * shapes.epilogue
    ending += LATENCY * ceil_div(area, gpu.threads * WIDEST)
    return ceil_div(tiles, shapes.processors) * (busy + waiting + ending)
