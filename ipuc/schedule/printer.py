"""A plan as text: what was fused, who runs it, where its values lie, and where workers wait."""

from collections.abc import Iterator

from ipuc.ir.declarations import Stream, Variable
from ipuc.ir.graph import Node, Value
from ipuc.schedule.plan import Plan
from ipuc.schedule.steps import (
    Barrier,
    Claim,
    Collect,
    Concurrent,
    Kernel,
    Nest,
    Nested,
    Post,
    Step,
    Visit,
    walk,
)


def print_plan(name: str, plan: Plan) -> str:
    return "\n".join([f"entry {name} {{", *indented(step_lines(plan, plan.steps)), "}"])


def indented(lines: Iterator[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def step_lines(plan: Plan, steps: list[Step]) -> Iterator[str]:
    for step in steps:
        match step:
            case Barrier():
                yield "barrier"
            case Claim(node):
                yield f"next transfer of {node.attributes['stream'].name}"
            case Visit(node):
                yield f"{node.op}, on the host"
            case Post(node):
                yield f"post {sum(value.type.nbytes for value in node.inputs):,} bytes"
            case Collect(node):
                yield f"exchange among {node.attributes['group_size']} replicas"
            case Concurrent(bodies):
                for number, body in enumerate(bodies):
                    ipu = next(
                        s.ipu for s in walk(body) if isinstance(s, Kernel) and s.ipu is not None
                    )
                    yield f"{'} and at the same time ' * bool(number)}on IPU {ipu} {{"
                    yield from indented(step_lines(plan, body))
                yield "}"
            case Nested(node, bodies):
                yield from block_lines(node, [step_lines(plan, body) for body in bodies])
            case Kernel():
                routine = plan.routines[step]
                who = (
                    f"{routine.tasks} tasks"
                    if routine.is_shared and plan.is_shared
                    else "one worker"
                )
                yield f"{routine.function}, {who}:" if routine.tasks else f"{routine.function}:"
                yield from indented(_nest(plan, step, nest) for nest in step.nests)


def block_lines(node: Node, bodies: list[Iterator[str]]) -> Iterator[str]:
    count = f"({node.attributes['count']})" if node.attributes else ""
    for number, body in enumerate(bodies):
        yield "} else {" if number else f"{node.op}{count} {{"
        yield from indented(body)
    yield "}"


def _nest(plan: Plan, kernel: Kernel, nest: Nest) -> str:
    places = ", ".join(_place(plan, value) for value in nest.outputs if value in kernel.kept)
    return f"{list(nest.shape)} {' '.join(fused_ops(plan, nest))}{' -> ' * bool(places)}{places}"


def fused_ops(plan: Plan, nest: Nest) -> list[str]:
    return [node.op.name for node in fused_nodes(plan, nest) if node.inputs] or ["fill"]


def fused_nodes(plan: Plan, nest: Nest) -> list[Node]:
    seen: set[Node] = set()

    def fused(node: Node) -> Iterator[Node]:
        if node not in seen:
            seen.add(node)
            for value in node.inputs:
                if value in plan.inlined:
                    yield from fused(plan.inlined[value])
            yield node

    return [each for node in nest.nodes for each in fused(node)]


def _place(plan: Plan, value: Value) -> str:
    buffer = plan.buffers[value]
    return buffer.home.name if isinstance(buffer.home, Variable | Stream) else f"@{buffer.offset}"
