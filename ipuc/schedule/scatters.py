"""Shares a scatter of whole rows, whose updates may collide, by where they go.

A task is a part of the table. Each worker goes through all the indices, and makes only the updates
of its own parts. So those of one row stay in their order.
"""

import math

from ipuc.loops.index import count, flatten, unflatten
from ipuc.loops.instructions import Expr
from ipuc.ops.lowering import Scatter
from ipuc.schedule.elements import lowering_of
from ipuc.schedule.frame import Frame
from ipuc.schedule.nests import Loops
from ipuc.schedule.probe import probe
from ipuc.schedule.steps import Nest

_SHORTEST_ROW = 32
"""Elements. A shorter one takes less time than a wrong guess at whose it is."""
_TASKS = 64


def scatters_rows(frame: Frame, nest: Nest) -> bool:
    """Whether each index places a long row, and no axis before them could be shared."""
    if not isinstance(root := nest.root, Scatter) or not root.colliding:
        return False
    outer, row = nest.shape[: root.colliding.start], nest.shape[root.colliding.stop :]
    table = nest.outputs[0].type.shape
    if math.prod(outer) > 1 or math.prod(row) < _SHORTEST_ROW or table[-len(row) :] != row:
        return False
    found = probe(frame.code.target, frame.inlined, nest.nodes)
    within = found.position[root.colliding.stop :]
    _, written = found.accesses[-1]
    start = written - flatten(within, row)
    return all(start.stride(term) == 0 for index in within for term in index.terms)


def emit_by_destination(frame: Frame, nest: Nest, begin: Expr, end: Expr) -> int:
    """Build the kernel, and return its number of tasks."""
    code, loops, table = frame.code, Loops(frame, nest), nest.outputs[0].type
    assert isinstance(nest.root, Scatter)
    rows = math.prod(nest.shape[: nest.root.colliding.stop])
    low, high = (task * table.size / _TASKS for task in (begin, end))
    for row in count(code, rows):
        scatter = lowering_of(nest.nodes[0], frame.elements(code.block))
        assert isinstance(scatter, Scatter)
        first = row * (math.prod(nest.shape) // rows)
        start = flatten(scatter.destination(unflatten(first, nest.shape)), table.shape).value(code)
        with code.when((start >= low) & (start < high)):
            loops.emit(rows, row, 1)
    return _TASKS
