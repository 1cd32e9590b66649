"""How long a plan's steps would take on an IPU."""

import math
from collections import defaultdict

from ipuc.compiler.sites import bytes_moved
from ipuc.devices import Device
from ipuc.ops.arithmetic import nop
from ipuc.ops.placement import ipu_of
from ipuc.schedule.plan import Plan
from ipuc.schedule.steps import Collect, Concurrent, Kernel, Nested, Step
from ipuc.transforms.pipeline.cycles import PHASES


def seconds_on(device: Device, plan: Plan, steps: list[Step], overlap: bool = False) -> float:
    """IPUs work at the same time in the cycles of a pipeline, and else in turn."""
    busy: defaultdict[int | None, float] = defaultdict(float)
    together = 0.0
    for step in (each for outer in steps for each in _opened(outer)):
        if isinstance(step, Kernel):
            busy[step.ipu] += _kernel_seconds(device, plan, step)
        elif isinstance(step, Collect):
            together += device.link_seconds(sum(value.type.nbytes for value in step.node.outputs))
        elif isinstance(step, Nested):
            is_phase = any(each.name in PHASES for each in step.node.regions[0].parameters[:1])
            seconds = max(seconds_on(device, plan, body, is_phase) for body in step.bodies)
            busy[ipu_of(step.node.marks)] += seconds * step.node.attributes.get("count", 1)
    together += busy.pop(None, 0)
    return together + (max(busy.values(), default=0) if overlap else sum(busy.values()))


def _opened(step: Step) -> list[Step]:
    return (
        [each for body in step.bodies for each in body] if isinstance(step, Concurrent) else [step]
    )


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
