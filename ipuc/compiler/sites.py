"""What a profile says of each kernel, apart from its times."""

import math

from ipuc.bundle.contents import Site
from ipuc.schedule.plan import Plan
from ipuc.schedule.printer import fused_ops
from ipuc.schedule.probe import reduced_shape
from ipuc.schedule.program import Scheduled
from ipuc.schedule.steps import Barrier, Kernel, Step, walk


def sites_of(scheduled: Scheduled) -> list[Site]:
    """In the order of their numbers. A barrier's wait counts for the last kernel before it."""
    sites: dict[Step, Site] = {}
    for plan in scheduled.plans.values():
        latest = Site("start", "", 0, 0, None)
        for step in walk(plan.steps):
            if isinstance(step, Kernel):
                sites[step] = latest = site_of(plan, step)
            elif isinstance(step, Barrier):
                sites[step] = latest._replace(is_barrier=True)
    return [
        _together([sites[kernel] for kernel in key]) if isinstance(key, tuple) else sites[key]
        for key in scheduled.tables.sites or ()
    ]


def _together(sites: list[Site]) -> Site:
    """A wave goes by its largest kernel."""
    main = max(sites, key=lambda each: (each.flops, each.bytes))
    others = sorted({each.kernel.removeprefix("kernel_") for each in sites if each is not main})
    name = (
        main.kernel
        if main.kernel.startswith("kernel_")
        else f"{main.kernel} {main.work.split(' batch')[0]}"
    )
    flops, moved = sum(each.flops for each in sites), sum(each.bytes for each in sites)
    return main._replace(kernel="+".join([name, *others]), flops=flops, bytes=moved)


def site_of(plan: Plan, kernel: Kernel) -> Site:
    main = max(kernel.nests, key=lambda nest: nest.cycles)
    names = dict.fromkeys(name for nest in kernel.nests for name in fused_ops(plan, nest))
    depth = reduced_shape(main.root)
    work = f"{list(main.shape)}{f' over {list(depth)}' if depth else ''} {' '.join(names)}"
    flops = sum(2 * math.prod((*each.shape, *reduced_shape(each.root))) for each in kernel.products)
    return Site(
        plan.routines[kernel].function, work, flops, bytes_moved(kernel), main.nodes[0].span
    )


def bytes_moved(kernel: Kernel) -> int:
    # A kernel may read only a part of a value, such as one layer of a stack.
    reads = {
        read.value: min(read.value.type.size, math.prod((*nest.shape, *reduced_shape(nest.root))))
        for nest in kernel.nests
        for read in nest.reads
    }
    moved = sum(reads[v] * v.type.dtype.itemsize for v in {read.value for read in kernel.inputs})
    for nest in kernel.nests:
        kept = (value for value in nest.outputs if value in kernel.kept)
        moved += sum(min(v.type.size, math.prod(nest.shape)) * v.type.dtype.itemsize for v in kept)
    return moved
