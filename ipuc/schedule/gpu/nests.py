"""How a block's threads share elementwise nodes, reductions, checks, scatters and procedures."""

import math

from ipuc.dtypes import DType
from ipuc.ir.graph import Node
from ipuc.loops.index import Index, Indices, chunks, count, flatten, unflatten
from ipuc.loops.instructions import Block, Expr
from ipuc.loops.lanes import fold
from ipuc.loops.memory import Memory
from ipuc.loops.target import WARP
from ipuc.ops.lowering import Check, Procedure, Reduction, Scatter
from ipuc.schedule.elements import lowering_of
from ipuc.schedule.gpu.control import report_failure
from ipuc.schedule.gpu.costs import WIDEST, power_of_two
from ipuc.schedule.gpu.threads import BlockFrame
from ipuc.schedule.nests import Bench
from ipuc.schedule.probe import Probe, interleaved, probe, reduced_shape
from ipuc.schedule.registers import ceil_div
from ipuc.schedule.steps import Nest

_LOOKED_AT_ONCE = 8


def emit_rows(frame: BlockFrame, nest: Nest, rows: int, first: Index, taken: int) -> None:
    """Compute `taken` rows from `first`, of the nest cut into `rows`. Some may lie past its end."""
    size, within = math.prod(nest.shape), frame.code.block
    start, length = first * (size // rows), taken * (size // rows)
    found = probe(frame.code.target, frame.inlined, nest.nodes)
    if isinstance(nest.root, Reduction):
        _reduce(frame, nest, found, start, length)
        return
    is_check = isinstance(nest.root, Check)
    run = math.gcd(length, *found.merged(found.position)[-1:])
    lanes = 1 if is_check else vector_lanes(run, length // frame.gpu.threads)
    for number in frame.shared_out(length // lanes):
        offset = start + number * lanes
        with frame.where_below((offset, size)):
            if is_check:
                _check(frame, nest, offset, within)
            else:
                frame.finish(nest, offset + Index.lanes(lanes), frame.elements(within))


def vector_lanes(run: int, most: int = WIDEST) -> int:
    """The widest vector that divides a run of elements."""
    return math.gcd(run, WIDEST, power_of_two(max(most, 1) + 1) // 2)


def _check(frame: BlockFrame, nest: Nest, offset: Index, within: Block) -> None:
    node, position = nest.nodes[0], unflatten(offset, nest.shape)
    check = lowering_of(node, frame.elements(within))
    assert isinstance(check, Check)
    with frame.code.when(~check.valid[position]):
        place, value = offset.value(frame.code), check.value[position]
        number, dtype = frame.argument(node), check.value.type.dtype
        report_failure(frame.control, frame.epoch, number, place, value, dtype)


def _reduce(frame: BlockFrame, nest: Nest, found: Probe, start: Index, outputs: int) -> None:
    """A group of threads takes each output. Neighbouring threads read neighbouring elements."""
    code, root, threads, within = frame.code, nest.root, frame.gpu.threads, frame.code.block
    assert isinstance(root, Reduction)
    terms, lanes = math.prod(reduced_shape(root)), 1
    members = max(threads // power_of_two(outputs), 1)
    if is_along := terms > 1 and found.reduces_along_lanes():
        members = max(members, min(WARP, power_of_two(terms) // (2 * WIDEST)))
        lanes = vector_lanes(found.merged(found.reduced)[-1], terms // members)
    members = min(members, power_of_two(terms // lanes))
    groups = threads // members
    if is_along:
        group, member = divmod(frame.thread, members)
    else:
        member, group = divmod(frame.thread, groups)

    for turn in count(code, ceil_div(outputs, groups)):
        output = turn * groups + group
        total = code.cell(code.constant(root.neutral, nest.nodes[0].outputs[0].type.dtype.wide))
        wanted = (output, outputs), (start + output, math.prod(nest.shape))
        with frame.where_below(*wanted):
            position = unflatten(start + output, nest.shape)
            for number in frame.shared_out(terms // lanes, member):
                place = number * lanes + Index.lanes(lanes)
                total.value = root.combine(
                    total.value, _terms(frame, nest, position, place, within)
                )
        result = frame.combined(total.value, root.combine, members, 1 if is_along else groups)
        with frame.where_below((member, 1), *wanted):
            frame.finish(nest, start + output, frame.elements(within), result)


def _terms(frame: BlockFrame, nest: Nest, position: Indices, place: Index, within: Block) -> Expr:
    reduction = lowering_of(nest.nodes[0], frame.elements(within))
    assert isinstance(reduction, Reduction)
    at = interleaved(reduction, position, unflatten(place, reduced_shape(reduction)))
    return fold(reduction.source[at].spread(place.width), reduction.combine)


def emit_scatter(frame: BlockFrame, nest: Nest) -> int:
    """Build a scatter whose updates may collide, and return its number of tasks.

    Each destination has an owner, which goes through all the updates in order and applies its own.
    Atomic additions would be faster, but their order would change the bits from run to run.
    """
    code, node, root, gpu = frame.code, nest.nodes[0], nest.root, frame.gpu
    assert isinstance(root, Scatter)
    first, last, table = root.colliding.start, root.colliding.stop, node.outputs[0].type
    before, turns, after = map(
        math.prod, (nest.shape[:first], nest.shape[first:last], nest.shape[last:])
    )
    room = min(table.size, gpu.processors * gpu.threads) // (before * after)
    owners = power_of_two(min(room, turns // _LOOKED_AT_ONCE) + 1) // 2 or 1
    total = before * owners * after
    tasks, within = ceil_div(total, gpu.threads), code.block
    number = Index.below(tasks, frame.task) * gpu.threads + frame.thread

    def owner_of(offset: Index) -> Expr:
        scatter = lowering_of(node, frame.elements(within))
        assert isinstance(scatter, Scatter)
        place = flatten(scatter.destination(unflatten(offset, nest.shape)), table.shape)
        return divmod(place, after)[0].value(code) & (owners - 1)

    with frame.where_below((number, total)):
        outer, own, inner = unflatten(
            Index.below(total, number.value(code)), (before, owners, after)
        )
        for start, taken in chunks(code, turns, _LOOKED_AT_ONCE):
            offsets = [(outer * turns + start + turn) * after + inner for turn in range(taken)]
            for offset, owner in [(each, owner_of(each)) for each in offsets]:
                with code.when(owner.eq(own.value(code))):
                    frame.finish(nest, offset, frame.elements(within))
    return tasks


class _Bench(Bench):
    """Each of a task's threads has scratch memory of its own."""

    def __init__(self, frame: BlockFrame, node: Node, own: Index) -> None:
        super().__init__(frame, node)
        self._own = own

    def scratch(self, dtype: DType, count: int) -> Memory:
        start = self._frame.allocate(dtype, count * (self._own.high + 1))
        return Memory(start + (self._own * (count * dtype.itemsize)).value(self.code), dtype)


def emit_procedure(frame: BlockFrame, nest: Nest) -> int:
    """One thread makes each of a procedure's runs. Returns the number of tasks."""
    node, root, gpu, total = nest.nodes[0], nest.root, frame.gpu, math.prod(nest.shape)
    assert isinstance(root, Procedure)
    each = max(ceil_div(total, gpu.processors), WARP if root.across_lanes else 1)
    each = min(power_of_two(each), gpu.threads)
    tasks = ceil_div(total, each)
    for own in frame.shared_out(each):
        number = Index.below(tasks, frame.task) * each + own
        with frame.where_below((number, total)):
            procedure = lowering_of(node, frame.elements(frame.code.block))
            assert isinstance(procedure, Procedure)
            position = unflatten(Index.below(total, number.value(frame.code)), nest.shape)
            procedure.run(_Bench(frame, node, own), position)
    return tasks
