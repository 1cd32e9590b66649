"""Accounts for the bytes of a plan: by IPU, by kind, and from step to step."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ipuc.bundle import usage
from ipuc.bundle.usage import Held
from ipuc.ir.declarations import RemoteBuffer, Variable
from ipuc.ir.graph import Module, Node, Value
from ipuc.ops.optimizers import OPTIMIZERS
from ipuc.schedule.buffers import Buffer, Home
from ipuc.schedule.plan import Plan
from ipuc.schedule.program import Scheduled
from ipuc.schedule.steps import Collect, Kernel, Nested, Visit, walk

_STATE = re.compile(rf".+\.({'|'.join(OPTIMIZERS)})\.\w+")


class Liveness(NamedTuple):
    """One entry's use of one IPU's arena."""

    ipu: int
    bytes: list[int]
    """At each step."""
    at_peak: list[Held]


def liveness(plan: Plan) -> Iterator[Liveness]:
    makers = _makers(plan)
    buffers = [
        each for each in dict.fromkeys(map(plan.buffers.get, makers)) if each and not each.home
    ]
    steps = max((buffer.end.step for buffer in buffers), default=0) + 1
    for ipu in sorted({buffer.ipu for buffer in buffers}):
        own, changes = [buffer for buffer in buffers if buffer.ipu == ipu], [0] * (steps + 1)
        for buffer in own:
            changes[buffer.start.step] += buffer.size
            changes[buffer.end.step + 1] -= buffer.size
        live = list(itertools.accumulate(changes[:-1]))
        peak = live.index(max(live))
        held = [_held(each, makers) for each in own if each.start.step <= peak <= each.end.step]
        yield Liveness(ipu, live, sorted(held, key=lambda each: -each.bytes))


def _makers(plan: Plan) -> dict[Value, Node]:
    nodes: list[Node] = []
    for step in walk(plan.steps):
        if isinstance(step, Kernel):
            nodes += (node for nest in step.nests for node in nest.nodes)
        elif isinstance(step, Visit | Collect | Nested):
            nodes.append(step.node)
    return {value: node for node in nodes for value in node.outputs}


def _held(buffer: Buffer, makers: Mapping[Value, Node]) -> Held:
    made = [value for value in buffer.values if value in makers]
    names = [value.name for value in buffer.values if value.name]
    stash = next((name for name in names if name.endswith(".stash")), None)
    name = stash or next(iter(names), makers[made[0]].op.name)
    span = next(filter(None, (makers[value].span for value in made)), None)
    kind = usage.STASHES if stash else usage.ACTIVATIONS
    return Held(name, str(made[0].type), buffer.size, kind, buffer.ipu, span)


def account(module: Module, scheduled: Scheduled) -> tuple[list[dict[str, int]], list[Held]]:
    """Each IPU's bytes of each kind, and all that is held for good or at a peak."""
    reach = _reach(scheduled)
    count = max(len(scheduled.arenas), *(ipu + 1 for each in reach.values() for ipu in each), 1)
    ipus, everything = [dict.fromkeys(usage.KINDS, 0) for _ in range(count)], []
    constants = [home for home in scheduled.tables.tensors if isinstance(home, Node)]
    homes: list[Variable | Node] = [*module.variables, *scheduled.hidden, *constants]
    for home in (each for each in homes if not getattr(each, "home", None)):
        shares, held = reach.get(home) or {0: 1}, _lasting(home, scheduled)
        everything.append(held._replace(ipu=max(shares, key=shares.__getitem__)))
        ends = [
            held.bytes * n // sum(shares.values()) for n in itertools.accumulate(shares.values())
        ]
        for ipu, (start, end) in zip(shares, itertools.pairwise([0, *ends]), strict=True):
            ipus[ipu][held.kind] += end - start
    lives = [each for plan in scheduled.plans.values() for each in liveness(plan)]
    for ipu, size in enumerate(scheduled.arenas):
        fullest = max((x for x in lives if x.ipu == ipu), key=lambda x: max(x.bytes), default=None)
        at_peak = fullest.at_peak if fullest else []
        stashed = sum(each.bytes for each in at_peak if each.kind == usage.STASHES)
        ipus[ipu] |= {usage.STASHES: stashed, usage.ACTIVATIONS: size - stashed}
        everything += at_peak
    return ipus, sorted(everything, key=lambda each: -each.bytes)


def _reach(scheduled: Scheduled) -> dict[Home, dict[int, int]]:
    """How many elements of each lasting tensor each IPU reads."""
    found: defaultdict[Home, dict[int, int]] = defaultdict(dict)
    for plan in scheduled.plans.values():
        for kernel in (step for step in walk(plan.steps) if isinstance(step, Kernel)):
            for read in kernel.inputs:
                buffer, span = plan.buffers.get(read.value), read.offset.high - read.offset.low + 1
                if buffer and buffer.home and kernel.ipu is not None:
                    own = found[buffer.home]
                    own[kernel.ipu] = max(own.get(kernel.ipu, 0), span)
    return found


def _lasting(home: Variable | Node, scheduled: Scheduled) -> Held:
    if isinstance(home, Node):
        type = home.outputs[0].type
        return Held(
            home.outputs[0].name or "constant",
            str(type),
            type.nbytes,
            usage.CONSTANTS,
            0,
            home.span,
        )
    size, kind = home.type.nbytes, usage.WEIGHTS
    if blocks := scheduled.layouts.get(home):
        size = blocks.bytes_for(size)
    if isinstance(home, RemoteBuffer):
        kind = usage.REMOTE
    elif home.kind == "const":
        kind = usage.CONSTANTS
    elif home in scheduled.hidden:
        kind = usage.DERIVED
    elif home.kind == "frozen var" and _STATE.fullmatch(home.name):
        kind = usage.STATE
    return Held(home.name, str(home.type), size, kind, 0, home.span)
