"""How long a plan's steps would take on IPUs, and what would pass through their memory."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ipuc.bundle import usage
from ipuc.bundle.usage import Held
from ipuc.compiler.sites import bytes_moved
from ipuc.devices import Device
from ipuc.ir.declarations import Stream
from ipuc.ir.graph import Module, innermost
from ipuc.ops import control
from ipuc.ops.arithmetic import nop
from ipuc.ops.marks import SERIALIZED
from ipuc.schedule.buffers import Buffer
from ipuc.schedule.plan import Plan
from ipuc.schedule.program import Scheduled
from ipuc.schedule.steps import Collect, Concurrent, Kernel, Nested, Step, walk


def seconds_on(device: Device, plan: Plan, steps: list[Step]) -> float:
    return _finish(plan, _timed(device, plan, steps))


def _finish(plan: Plan, timed: Iterable[tuple[Step, float]]) -> float:
    """Each IPU takes its steps in order, and waits for what they read."""
    clocks: defaultdict[int | None, float] = defaultdict(float)
    ready: dict[Buffer | None, float] = {}
    for step, seconds in timed:
        kernels = _kernels([step])
        ipus = {kernel.ipu for kernel in kernels} or {None, *clocks}
        reads = (plan.buffers.get(read.value) for kernel in kernels for read in kernel.inputs)
        waits = [ready.get(buffer, 0) for buffer in reads if buffer]
        end = max([*waits, *(clocks[ipu] for ipu in ipus)]) + seconds
        clocks.update(dict.fromkeys(ipus, end))
        ready |= {plan.buffers.get(value): end for kernel in kernels for value in kernel.kept}
    return max(clocks.values(), default=0)


def _timed(device: Device, plan: Plan, steps: list[Step]) -> Iterator[tuple[Step, float]]:
    for step in steps:
        if isinstance(step, Kernel):
            yield step, _kernel_seconds(device, plan, step)
        elif isinstance(step, Collect):
            yield step, device.link_seconds(sum(x.type.nbytes for x in step.node.outputs))
        elif isinstance(step, Concurrent):
            yield from _timed(device, plan, [each for body in step.bodies for each in body])
        elif isinstance(step, Nested):
            bodies = [[*_timed(device, plan, body)] for body in step.bodies]
            if step.node.op is control.if_:
                yield from max(bodies, key=lambda body: sum(seconds for _, seconds in body))
            else:
                yield step, _finish(plan, bodies[0]) * step.node.attributes.get("count", 1)


def _kernels(steps: list[Step]) -> list[Kernel]:
    return [step for step in walk(steps) if isinstance(step, Kernel)]


def _kernel_seconds(device: Device, plan: Plan, kernel: Kernel) -> float:
    sources = (plan.buffers.get(read.value) for read in kernel.inputs)
    is_far = any(each and not each.home and each.ipu != (kernel.ipu or 0) for each in sources)
    if is_far and kernel.nests[0].nodes[0].op is nop:
        return device.link_seconds(bytes_moved(kernel) // 2)
    if not kernel.products:
        return device.pass_seconds(bytes_moved(kernel))
    total = 0.0
    for nest in kernel.products:
        (dtype, (*_, depth)), (*batch, rows, columns) = nest.nodes[0].inputs[0].type, nest.shape
        total += device.product_seconds(math.prod(batch), rows, columns, depth, dtype.itemsize)
    return total


def passing(module: Module, scheduled: Scheduled) -> list[Held]:
    """For each IPU, the most of each kind that any entry needs at once."""
    most: dict[tuple[int, str], Held] = {}
    remote = [each for each in module.variables if getattr(each, "home", None)]
    found = [Held(x.name, str(x.type), x.type.nbytes, usage.REMOTE, 0, x.span) for x in remote]
    for plan in scheduled.plans.values():
        found += [*_transfers(plan), *_operands(plan)]
    for each in sorted(found, key=lambda each: each.bytes):
        most[each.ipu, each.kind] = each
    return [*most.values()]


def _transfers(plan: Plan) -> Iterator[Held]:
    """One of each stream, under the name of the largest."""
    streams: defaultdict[int, dict[Stream, int]] = defaultdict(dict)
    for kernel in _kernels(plan.steps):
        for value in (*(read.value for read in kernel.inputs), *kernel.kept):
            if (buffer := plan.buffers.get(value)) and isinstance(buffer.home, Stream):
                streams[kernel.ipu or 0][buffer.home] = buffer.size
    for ipu, sizes in streams.items():
        x = max(sizes, key=sizes.__getitem__)
        yield Held(x.name, str(x.type), sum(sizes.values()), usage.TRANSFER, ipu, x.span)


def _operands(plan: Plan) -> Iterator[Held]:
    """The copies that tiles get of a product's operands. A serialised one takes them in turns."""
    for kernel in _kernels(plan.steps):
        for node in (nest.nodes[0] for nest in kernel.products):
            mark = innermost(node.marks, SERIALIZED)
            size = sum(x.type.nbytes for x in node.inputs) // (
                mark.attributes["factor"] if mark else 1
            )
            type = str(node.outputs[0].type)
            yield Held(node.op.name, type, size, usage.OPERANDS, kernel.ipu or 0, node.span)
