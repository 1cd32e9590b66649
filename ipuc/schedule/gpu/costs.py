"""Guesses at a GPU's times, in cycles, and the ways to cut a kernel into rows that they favour."""

import math
from collections.abc import Iterable, Sequence

from ipuc.loops.target import Gpu
from ipuc.ops.lowering import Contraction, Reduction
from ipuc.schedule.probe import reduced_shape
from ipuc.schedule.registers import ceil_div
from ipuc.schedule.steps import Kernel, Nest, Rows

BARRIER = 3500
"""For all blocks to meet, and then to fetch what the others wrote."""
BYTES_PER_CYCLE = 40
"""Into one processor, from the second-level cache."""
ON_CHIP = 320 << 10
"""The bytes of a loop's weights that a processor can keep, in its registers and its own cache."""
_BYTES_PER_CYCLE_ON_CHIP = 200
LATENCY = 400
WIDEST = 4
"""The lanes of a thread's vector."""
_SECTOR = 8
"""The elements that come from memory together."""
_TASK = 300
_AT_ONCE = 4


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def pays_to_join(gpu: Gpu, kernel: Kernel, alone: Kernel, splits: frozenset[int]) -> bool:
    joined = Kernel([*kernel.nests, *alone.nests], splits)
    if not joined.products and max(splits) >= min(
        max(kernel.splits | alone.splits), gpu.processors
    ):
        return True
    # What gathers many rows into few is seldom needed at once, so it is no reason to lose them.
    if max(splits) < min(max(kernel.splits), gpu.processors // 8):
        return False
    apart = _least(gpu, kernel) + _least(gpu, alone) + BARRIER
    return cycles_by_rows(gpu, joined, best_rows(gpu, joined)) <= apart


def _least(gpu: Gpu, kernel: Kernel) -> float:
    by_rows = cycles_by_rows(gpu, kernel, best_rows(gpu, kernel))
    return min(by_rows, cycles_in_tiles(gpu, kernel.nests[0])) if kernel.is_tiled else by_rows


def cycles_in_tiles(gpu: Gpu, product: Nest) -> float:
    side = math.sqrt(math.prod(product.shape) / gpu.processors)
    dtype, (*_, depth) = product.nodes[0].inputs[0].type
    shortest = min(side, *product.shape[-2:])
    fetching = (shortest + side**2 / shortest) * depth * dtype.itemsize / BYTES_PER_CYCLE
    return max(product.cycles / gpu.processors, fetching) + 2 * LATENCY + _TASK


def cycles_by_rows(gpu: Gpu, kernel: Kernel, rows: Rows) -> float:
    share = rows.each / rows.total
    busy = waiting = 0.0
    for nest in kernel.nests:
        if isinstance(nest.root, Contraction):
            right, matrices = nest.root.right.type, math.prod(nest.shape[:-2])
            size = right.nbytes * max(share, 1 / matrices)
            stays = nest.weights and size <= ON_CHIP and rows.tasks <= gpu.processors
            fetching = size / (_BYTES_PER_CYCLE_ON_CHIP if stays else BYTES_PER_CYCLE)
            busy += max(nest.cycles * share, fetching)
            waiting += 2 * LATENCY
            continue
        outputs = math.prod(nest.shape) * share
        elements = outputs * math.prod(reduced_shape(nest.root))
        waste = max(1, _SECTOR / outputs) if _reduces_columns(nest) else 1
        busy += max(nest.cycles * share, elements * waste * 8 / BYTES_PER_CYCLE)
        waiting += LATENCY * math.ceil(elements / (gpu.threads * WIDEST))
    # A processor holds several blocks, which hide each other's waiting. Idle ones serve others.
    turns = ceil_div(rows.tasks, gpu.processors)
    crowding = _TASK * min(rows.tasks / gpu.processors, _AT_ONCE)
    return turns * busy + waiting * max(1, turns / _AT_ONCE) + crowding


def _reduces_columns(nest: Nest) -> bool:
    if not isinstance(root := nest.root, Reduction):
        return False
    return math.prod(root.source.type.shape[max(root.axes, default=0) + 1 :]) >= _SECTOR


def best_rows(gpu: Gpu, kernel: Kernel) -> Rows:
    """One task has the last word, since a block needs no barrier to go on with its own results."""
    total = max(kernel.splits)
    choices = [Rows(total, each, total) for each in _heights(total, kernel.products)]
    best = min(choices, key=lambda rows: cycles_by_rows(gpu, kernel, rows))
    if best.tasks >= _AT_ONCE * gpu.processors:  # Small tasks leave none idle at the end.
        enough = 1.05 * cycles_by_rows(gpu, kernel, best)
        return next(rows for rows in choices if cycles_by_rows(gpu, kernel, rows) <= enough)
    whole = Rows(1, 1, 1)
    is_as_good = cycles_by_rows(gpu, kernel, whole) <= cycles_by_rows(gpu, kernel, best) + LATENCY
    return whole if is_as_good or best.tasks == 1 else best


def _heights(total: int, products: Sequence[Nest]) -> Iterable[int]:
    if not products:
        return [1 << bits for bits in range(total.bit_length())]
    return [
        each for each in range(1, min(total, 256) + 1) if suits(products, Rows(total, each, total))
    ]


def suits(products: Sequence[Nest], rows: Rows) -> bool:
    """Whether each task has whole matrices of each product, or equal parts of one."""
    for product in products:
        matrices, height = math.prod(product.shape[:-2]), product.shape[-2]
        if (height if rows.total > matrices else rows.total) % rows.each:
            return False
    return True
