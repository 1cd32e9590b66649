"""Cuts a kernel's rows into tasks.

The tasks are fixed here. Workers only choose which of them to run, so no result depends on how many
workers there are.
"""

import math
from collections.abc import Mapping

from ipuc.bundle import abi
from ipuc.ir.graph import Node, Value
from ipuc.loops.target import Target
from ipuc.ops.lowering import Procedure
from ipuc.schedule.panels import FEWEST_TILE_ROWS, PLENTY_OF_TASKS, is_at_hand, rows_at_hand
from ipuc.schedule.probe import reduced_shape
from ipuc.schedule.registers import ceil_div
from ipuc.schedule.steps import Kernel, Nest, Rows
from ipuc.schedule.vectors import Vectors

_TASK_ELEMENTS = 2048
"""What passes between a task's nests then stays in the first-level cache."""
_PLENTY_OF_ROWS = 64
_FEWEST_PRODUCT_ROWS = 48
_SHORTEST_TILE = 4
"""Rows. A shorter one takes as long, since each of its sums waits for the step before."""


def cut_rows(
    kernel: Kernel,
    nests: list[Vectors],
    inlined: Mapping[Value, Node],
    target: Target,
    in_tasks: bool,
) -> Rows:
    """`nests` are those that are no products."""
    if kernel.products:
        return _rows_of_products(kernel, nests, inlined, target)
    total = _choose_rows(kernel, nests)
    return Rows(total, _rows_per_task(kernel, nests, total) if in_tasks else total, total)


def window_slots(kernel: Kernel) -> dict[Value, Value]:
    """For each value that only passes between nests, the first one that had its scratch memory."""
    last_reads = {read.value: nest for nest in kernel.nests for read in nest.reads}
    slots: dict[Value, Value] = {}
    free: list[Value] = []
    for nest in kernel.nests:
        for value in nest.outputs:
            if last_reads.get(value, nest) is not nest and value not in kernel.kept:
                slots[value] = next((slot for slot in free if slot.type == value.type), value)
                free = [slot for slot in free if slot is not slots[value]]
        free += [slot for value, slot in slots.items() if last_reads[value] is nest]
    return slots


def _rows_of_products(
    kernel: Kernel, nests: list[Vectors], inlined: Mapping[Value, Node], target: Target
) -> Rows:
    """Tasks as tall as keeps what passes between the nests in the second-level cache."""
    total = max(kernel.splits)
    heights = [nest.shape[-2] for nest in kernel.products if total > math.prod(nest.shape[:-2])]
    if not heights:
        return Rows(total, 1, total)
    period = math.gcd(*heights)
    passed_bytes = sum(slot.type.nbytes for slot in {*window_slots(kernel).values()})
    fitting = target.cache_bytes // 2 * total // max(passed_bytes, 1)
    most = max(min(fitting, total // PLENTY_OF_TASKS), _FEWEST_PRODUCT_ROWS)
    if all(is_at_hand(inlined, nest.nodes[0], target) for nest in kernel.products):
        most = min(most, rows_at_hand(total))
    multiple = max((each.rows_together(total) for each in nests if each.abreast > 1), default=1)
    usual = ceil_div(period, most)
    counts = [usual, usual + 1, usual + 2, *range(usual - 1, (usual - 1) // 2, -1)]
    shares = (min(abi.aligned(ceil_div(period, n), multiple), period) for n in counts)
    choices = [Rows(total, each, period) for each in shares]
    least = min(map(_time_on_two, choices))
    return next(each for each in choices if _time_on_two(each) <= 1.04 * least)


def _time_on_two(rows: Rows) -> int:
    """Of a product on the busier of two workers, in rows."""
    full, rest = divmod(rows.period, rows.each)
    heights = [*[rows.each] * full, *[rest] * bool(rest)]
    times = [max(each, _SHORTEST_TILE * ceil_div(each, FEWEST_TILE_ROWS)) for each in heights]
    periods, tasks = divmod(rows.tasks // 2, len(times))
    first = periods * sum(times) + sum(times[:tasks])
    return max(first, rows.total // rows.period * sum(times) - first)


def _choose_rows(kernel: Kernel, nests: list[Vectors]) -> int:
    """The fewest rows that are plenty, short of cutting across an axis that fills the lanes."""

    def keeps_lanes(rows: int) -> bool:
        return all(
            len(vectors.extents) <= 1 or vectors.row_multiple == 1 or rows <= vectors.most_rows
            for vectors in nests
        )

    candidates = sorted(filter(keeps_lanes, kernel.splits))
    return next((rows for rows in candidates if rows >= _PLENTY_OF_ROWS), candidates[-1])


def _work(nest: Nest) -> int:
    """How many elements a nest goes through, or the like for a procedure."""
    if isinstance(nest.root, Procedure):
        return int(nest.cycles)
    return math.prod((*nest.shape, *reduced_shape(nest.root)))


def _rows_per_task(kernel: Kernel, nests: list[Vectors], rows: int) -> int:
    sizes = [*map(_work, kernel.nests)]
    wanted = max(1, min(_TASK_ELEMENTS * rows // max(*sizes, 1), rows // 4))
    multiple = 1
    for nest, vectors, size in zip(kernel.nests, nests, sizes, strict=True):
        # Where the lanes go across rows and the work is here, a task must fill them.
        if len(vectors.extents) == 1 and (size == max(sizes) or wanted >= vectors.row_multiple):
            length = math.prod(nest.shape) // rows
            multiple = max(multiple, vectors.row_multiple // math.gcd(vectors.row_multiple, length))
        else:
            multiple = max(multiple, vectors.rows_together(rows))
    choices = range(max(wanted // multiple, 1) * multiple, wanted // 2, -multiple)
    # A share that divides the rows needs no second copy of the loops for the rest.
    return min(rows, next((each for each in choices if rows % each == 0), choices[0]))
