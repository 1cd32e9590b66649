"""Takes each entry of a simplified module through the stages of scheduling."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ipuc.bundle import abi
from ipuc.bundle.contents import Derivation
from ipuc.ir.declarations import Stream, Variable
from ipuc.ir.graph import Module, Node, Operand, Region, Value
from ipuc.loops.instructions import Function
from ipuc.loops.target import Target
from ipuc.ops import state, views
from ipuc.schedule.arena import lay_out
from ipuc.schedule.balance import balance_functions
from ipuc.schedule.barriers import Barriers
from ipuc.schedule.buffers import Buffer, assign_buffers
from ipuc.schedule.coverage import without_sums_to_zero
from ipuc.schedule.doors import doors
from ipuc.schedule.entry import EntryCode
from ipuc.schedule.exchanges import INDEX, reading_index
from ipuc.schedule.fusion import SHARED_FROM, fuse, single
from ipuc.schedule.gathering import with_sums_gathered
from ipuc.schedule.gpu.cublas import with_operands_strided
from ipuc.schedule.gpu.kernels import BlockLibrary
from ipuc.schedule.gpu.scripts import ScriptWriter, unguarded
from ipuc.schedule.hoisting import Deriver, out_of_loops
from ipuc.schedule.inlining import choose_inlined
from ipuc.schedule.kernels import KernelLibrary
from ipuc.schedule.layouts import choose_layouts
from ipuc.schedule.logs import log_functions
from ipuc.schedule.lookahead import with_checks_first
from ipuc.schedule.panels import with_panels
from ipuc.schedule.phases import in_phases
from ipuc.schedule.plan import Plan, Tables
from ipuc.schedule.prepare import prepare
from ipuc.schedule.projections import with_sequences_projected
from ipuc.schedule.recurrences import share_recurrences
from ipuc.schedule.remote import expose_tables
from ipuc.schedule.routines import OnBuilt
from ipuc.schedule.sections import in_sections
from ipuc.schedule.slabs import with_deep_products_cut
from ipuc.schedule.sparse import with_sparse_steps
from ipuc.schedule.steps import Blocks, Kernel, Move, Nested, Step, walk
from ipuc.schedule.team import team_functions
from ipuc.schedule.turning import with_products_turned
from ipuc.schedule.winograd import with_winograd
from ipuc.transforms.variables import variables_under

_STEPS_OF_REST = 16


class Scheduled(NamedTuple):
    functions: list[Function]
    plans: dict[str, Plan]
    tables: Tables
    layouts: dict[Variable, Blocks]
    arenas: list[int]
    scratch_bytes: int
    hidden: list[Variable]
    derivations: dict[str, Derivation]
    scripts: dict[str, ScriptWriter]
    """For a GPU."""

    @property
    def arena_bytes(self) -> int:
        return sum(self.arenas)


def schedule(
    module: Module,
    streams: Mapping[str, Sequence[Stream]],
    target: Target,
    profiled: bool,
    on_built: OnBuilt,
) -> Scheduled:
    """`streams` lists each entry's streams, in the order of their windows."""
    inlined: dict[Value, Node] = {}
    buffers: dict[Value, Buffer] = {}
    steps, arenas = {}, []
    deriver, bodies, derived = Deriver(), {}, {}
    for graph in module.entries:
        body = with_products_turned(
            with_sums_gathered(with_checks_first(reading_index(graph.body)))
        )
        body = _with_products_prepared(with_sequences_projected(body, target), target)
        moved = out_of_loops(without_sums_to_zero(body))
        bodies[graph.name], derived[graph.name] = deriver.split(moved)
    derivations = {}
    for name, body in derived.items():
        if body.nodes:
            sources = [each.name for each in variables_under(body, state.read)]
            derivations[name] = Derivation(len(bodies), sources)
            bodies[f"{name}, when its weights have changed"] = body
    for name, body in bodies.items():
        entry, tied = expose_tables(prepare(in_phases(with_sparse_steps(body))))
        inlined |= choose_inlined(entry)
        fused = fuse(entry, inlined, target)
        own = assign_buffers(entry, fused, tied, unguarded(fused) if target.gpu else set())
        buffers |= own
        arenas.append(own.values())
        steps[name] = _without_moves(fused, own, target)

    if not target.gpu:
        frequent = [step for graph in module.entries for step in walk(steps[graph.name])]
        share_recurrences(frequent, inlined, buffers, target)
        choose_layouts(frequent, inlined, buffers, target)
    sizes = lay_out(arenas, _STEPS_OF_REST if target.gpu else 0)
    library = (BlockLibrary if target.gpu else KernelLibrary)(target, inlined, buffers, on_built)
    every_step = [step for each in steps.values() for step in walk(each)]
    routines = {step: library.add(step) for step in every_step if isinstance(step, Kernel)}

    barriers, tables = Barriers(buffers, routines), Tables({}, {}, {}, {}, {} if profiled else None)
    plans = {
        name: Plan(
            each, inlined, buffers, routines, barriers, streams.get(name, ()), True, module.replicas
        )
        for name, each in steps.items()
    }
    if target.gpu:
        launches: dict[str, Function] = {}
        scripts = {name: ScriptWriter(plans[name], tables, target, launches) for name in plans}
        functions, scratch_bytes = [*launches.values()], 0
    else:
        plans, scripts = {name: _for_team(plan) for name, plan in plans.items()}, {}
        functions, scratch_bytes = _team_code([*plans.values()], tables, target)
    layouts = {
        b.home: b.blocks for b in buffers.values() if isinstance(b.home, Variable) and b.blocks
    }
    hidden = [*deriver.variables.values(), *[INDEX] * (INDEX in tables.tensors)]
    for function in functions:
        on_built(function)
    functions = [*library.functions, *functions]
    return Scheduled(
        functions, plans, tables, layouts, sizes, scratch_bytes, hidden, derivations, scripts
    )


def _with_products_prepared(body: Region, target: Target) -> Region:
    if target.gpu:
        return with_operands_strided(body, target.gpu)
    body = with_deep_products_cut(with_winograd(body, target), target)
    return with_panels(body, target)


def _for_team(plan: Plan) -> Plan:
    """The plan, with the sections and the barriers of a CPU's workers."""
    steps, barriers, is_brief = plan.steps, plan.barriers, _is_brief(plan.steps, plan.replicas)
    if len({kernel.ipu for kernel in plan.routines} - {None}) > 1 and not is_brief:
        steps = in_sections(steps, barriers, plan.buffers)
    is_shared = (barriers.is_shared(steps) or plan.replicas > 1) and not is_brief
    return plan._replace(steps=barriers.place(steps) if is_shared else steps, is_shared=is_shared)


def _team_code(plans: list[Plan], tables: Tables, target: Target) -> tuple[list[Function], int]:
    """The functions of the entries and the workers, and each worker's bytes of scratch memory."""
    needs = (routine.scratch_bytes for plan in plans[:1] for routine in plan.routines.values())
    state_at = max(needs, default=abi.ALIGNMENT)
    entries = [
        EntryCode(abi.entry_symbol(number), plan, tables, state_at, target)
        for number, plan in enumerate(plans)
    ]
    functions = [function for entry in entries for function in entry.functions]
    functions += team_functions(target) + doors(target)
    functions += balance_functions(target) if any(each.is_balanced for each in entries) else []
    functions += [] if tables.sites is None else log_functions(target)
    return functions, max((entry.scratch_bytes for entry in entries), default=state_at)


def _is_brief(steps: list[Step], replicas: int) -> bool:
    """Whether an entry is over before other workers could join it."""
    cycles = replicas * sum(step.cycles for step in steps if isinstance(step, Kernel))
    return cycles < 2 * SHARED_FROM and not any(isinstance(step, Nested) for step in steps)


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
        elif step.node.inputs and step.node.outputs[0].type.size:
            (source,), (result,) = step.node.inputs, step.node.outputs
            if buffers[source] is not buffers[result]:
                kept.append(_copying(step.node, target))
    return kept


def _copying(move: Node, target: Target) -> Kernel:
    (result,) = move.outputs
    node = replace(move, op=views.reshape, attributes={"x": Operand(0), "shape": result.type.shape})
    return replace(single(node, {}, target), kept=[result])
