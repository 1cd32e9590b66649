"""Virtual graphs: where each op runs, and how the trips of a `pipeline` overlap."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ipuc.errors import Remark, Span
from ipuc.ir.graph import Module, Node, Value
from ipuc.ops import control
from ipuc.ops.placement import Place
from ipuc.transforms.pipeline.cycles import overlapped
from ipuc.transforms.pipeline.placement import exposed, is_placed, place
from ipuc.transforms.pipeline.stages import find_stages
from ipuc.transforms.pipeline.timetable import Timetable, timetable
from ipuc.transforms.pipeline.totals import SplitTotals
from ipuc.transforms.prune import prune
from ipuc.transforms.rewriter import ThroughCalls


class Chart(NamedTuple):
    places: list[Place]
    table: Timetable
    trips: int
    span: Span | None


def pipeline(module: Module) -> Module:
    """The module with every op placed, every copy spelled out, and no `pipeline` block.

    It must have been through `autodiff`.
    """
    if not any(is_placed(entry.body) for entry in module.entries):
        return module
    unroller = _Unroller()
    unrolled = module.map_entries(lambda body: prune(place(unroller.region(exposed(body)))))
    return replace(unrolled, remarks=tuple(dict.fromkeys((*module.remarks, *unroller.remarks))))


def charts(module: Module) -> list[Chart]:
    """The timetable of each pipeline whose trips overlap."""
    unroller = _Unroller()
    for entry in module.entries:
        unroller.region(exposed(entry.body))
    return unroller.charts


class _Unroller(ThroughCalls):
    def __init__(self) -> None:
        super().__init__()
        self.remarks: list[Remark] = []
        self.charts: list[Chart] = []

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is not control.repeat or "schedule" not in node.attributes:
            return super().node(node, inputs)
        body, count = self.region(node.regions[0]), node.attributes["count"]
        split = SplitTotals(self.builder, body, inputs)
        stages = find_stages(split.body, split.firsts)
        table = timetable(stages, node.attributes["schedule"], node.span)
        if count > 1:
            self.remarks += table.remarks
        if count > 1 and table.latency:
            self.charts.append(
                Chart([each.place for each in stages.stages], table, count, node.span)
            )
            return split.joined(overlapped(self.builder, stages, table, count))
        return split.joined(self.builder.add(node.op, split.firsts, {"count": count}, [split.body]))
