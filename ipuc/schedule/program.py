"""Takes each entry of a simplified module through the stages of scheduling."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ipuc.bundle import abi
from ipuc.ir.declarations import Stream
from ipuc.ir.graph import Module, Node, Operand, Region, Value
from ipuc.loops.instructions import Function
from ipuc.loops.target import Target
from ipuc.ops import control, views
from ipuc.schedule.arena import lay_out
from ipuc.schedule.barriers import Barriers
from ipuc.schedule.buffers import Buffer, assign_buffers
from ipuc.schedule.entry import EntryCode, Plan, Tables
from ipuc.schedule.fusion import fuse, single
from ipuc.schedule.inlining import choose_inlined
from ipuc.schedule.kernels import KernelLibrary
from ipuc.schedule.prepare import prepare
from ipuc.schedule.steps import Kernel, Move, Nested, Step, walk
from ipuc.schedule.team import team_functions


class Scheduled(NamedTuple):
    functions: list[Function]
    plans: dict[str, Plan]
    tables: Tables
    arena_bytes: int
    scratch_bytes: int


def schedule(module: Module, streams: Mapping[str, Sequence[Stream]], target: Target) -> Scheduled:
    """`streams` lists each entry's streams, in the order of their windows."""
    library, tables = KernelLibrary(target), Tables({}, {})
    plans, arena_bytes = {}, 0
    for graph in module.entries:
        plan, size = _plan(prepare(graph.body), streams[graph.name], library, target)
        plans[graph.name], arena_bytes = plan, max(arena_bytes, size)
    entries = [
        EntryCode(abi.entry_symbol(number), plan, tables, library.scratch_bytes, target)
        for number, plan in enumerate(plans.values())
    ]
    own = [function for entry in entries for function in entry.functions]
    functions = [*library.functions, *own, *team_functions(target)]
    scratch_bytes = max((entry.scratch_bytes for entry in entries), default=library.scratch_bytes)
    return Scheduled(functions, plans, tables, arena_bytes, scratch_bytes)


def _plan(
    entry: Region, streams: Sequence[Stream], library: KernelLibrary, target: Target
) -> tuple[Plan, int]:
    inlined = choose_inlined(entry)
    steps = fuse(entry, inlined, target)
    buffers = assign_buffers(entry, steps)
    arena_bytes = lay_out(buffers.values())
    steps = _without_moves(steps, buffers, target)
    counters = {n.regions[0].parameters[0] for n in entry.walk() if n.op is control.repeat}
    kernels = [step for step in walk(steps) if isinstance(step, Kernel)]
    routines = {kernel: library.add(kernel, inlined, counters) for kernel in kernels}
    barriers = Barriers(buffers, routines)
    is_shared = barriers.is_shared(steps)
    if is_shared:
        steps = barriers.place(steps)
    return Plan(steps, inlined, buffers, routines, barriers, streams, is_shared), arena_bytes


def _without_moves(
    steps: list[Step], buffers: Mapping[Value, Buffer], target: Target
) -> list[Step]:
    """Drop each move whose ends share a buffer, and make a kernel of each other one."""
    kept: list[Step] = []
    for step in steps:
        if isinstance(step, Nested):
            kept.append(
                Nested(step.node, [_without_moves(b, buffers, target) for b in step.bodies])
            )
        elif not isinstance(step, Move):
            kept.append(step)
        elif step.node.outputs[0].type.size:
            (source,), (result,) = step.node.inputs, step.node.outputs
            if buffers[source] is not buffers[result]:
                kept.append(_copying(step.node, target))
    return kept


def _copying(move: Node, target: Target) -> Kernel:
    (result,) = move.outputs
    node = replace(move, op=views.reshape, attributes={"x": Operand(0), "shape": result.type.shape})
    return replace(single(node, {}, target), kept=[result])
