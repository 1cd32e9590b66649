"""One page that needs no other file: the graph, its kernels, its memory and its pipelines."""

import base64
import hashlib
import html
import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from ipuc.compiler.backend import lower
from ipuc.compiler.memory import liveness
from ipuc.compiler.sites import site_of
from ipuc.errors import Error, GradientSpan, Span
from ipuc.files import read_text
from ipuc.ir.graph import Module
from ipuc.loops.target import Target
from ipuc.schedule.printer import fused_nodes
from ipuc.schedule.program import Scheduled
from ipuc.schedule.steps import Kernel, walk
from ipuc.transforms.autodiff import autodiff
from ipuc.transforms.pipeline import Chart, charts
from ipuc.viz.dot import as_dot, rendered
from ipuc.viz.folding import folded, in_parts, narrowed
from ipuc.viz.picture import Box, Picture

_BOXES_IN_A_VIEW = 60
_MOST_HELD, _MOST_TRIPS = 25, 12

Json = dict[str, Any]
_Times = Mapping[str, list[float]]
_Place = tuple[Span | None, bool]
"""An op's span, and whether this is its gradient."""


def read_times(path: Path) -> dict[str, list[float]]:
    """The microseconds of each kernel's calls, from what `ipurun --trace` wrote."""
    calls: defaultdict[str, list[float]] = defaultdict(list)
    try:
        for event in json.loads(read_text(path))["traceEvents"]:
            if event["name"] != "barrier":
                calls[str(event["name"])].append(float(event["dur"]))
    except ValueError, LookupError, TypeError, RecursionError:
        raise Error(f"{path} is not a trace", hint="`ipurun --trace FILE` writes one") from None
    return calls


def report(title: str, picture: Picture, source: Module, target: Target, times: _Times) -> str:
    scheduled = lower(source, target).scheduled
    kernels, by_place = _kernels(scheduled, times)
    memory = [
        {
            "title": f"{entry}, IPU {each.ipu}",
            "bytes": each.bytes,
            "held": [
                [x.name, x.type, x.bytes, x.kind, str(x.span or "")]
                for x in each.at_peak[:_MOST_HELD]
            ],
        }
        for entry in (each.name for each in source.entries)
        for each in liveness(scheduled.plans[entry])
    ]
    pipelines = [*map(_pipeline, charts(autodiff(source)))]
    views = _Views(picture, by_place)
    data = {"views": views.views, "boxes": views.boxes, "kernels": kernels}
    return _page(title, data | {"memory": memory, "pipelines": pipelines})


def _place(span: Span | None) -> _Place:
    return span, isinstance(span, GradientSpan)


def _kernels(scheduled: Scheduled, times: _Times) -> tuple[list[Json], dict[_Place, list[int]]]:
    kernels: list[Json] = []
    by_place = defaultdict[_Place, list[int]](list)
    measured = {name.partition(" ")[0]: calls for name, calls in times.items()}
    total = sum(map(sum, times.values())) or 1
    names = set()
    for plan in scheduled.plans.values():
        for kernel in (step for step in walk(plan.steps) if isinstance(step, Kernel)):
            site = site_of(plan, kernel)
            names.add(f"{site.kernel} {site.work}")
            nodes = [
                node for nest in kernel.nests for node in fused_nodes(plan, nest) if node.inputs
            ]
            for place in dict.fromkeys(_place(node.span) for node in nodes if node.span):
                by_place[place].append(len(kernels))
            kernels.append({"name": site.kernel, "work": site.work})
    twins = Counter(each["name"] for each in kernels)  # Equal kernels are timed as one.
    for each in kernels:
        calls = measured.get(each["name"], [])
        each["time"] = sum(calls) / len(calls) if calls else None
        each["share"] = sum(calls) / total / twins[each["name"]]
    if not names.issuperset(times):
        raise Error(
            "the profile is of another program", hint="give `ipurun --trace` the same options"
        )
    return kernels, by_place


class _Views:
    """A picture for the whole, and for each cluster that one of those shows folded."""

    def __init__(self, picture: Picture, kernels: Mapping[_Place, list[int]]) -> None:
        self._picture = in_parts(picture)
        self._kernels = kernels
        self.views: list[Json] = []
        self.boxes: list[Json] = []
        self._add("program", None, self._picture)

    def _add(self, title: str, parent: int | None, picture: Picture) -> int:
        number, view = len(self.views), {"title": title, "parent": parent}
        self.views.append(view)
        dot = as_dot(folded(picture, None, _BOXES_IN_A_VIEW), lambda box: self._box(box, number))
        svg = rendered(dot, "svg").decode()
        view["svg"] = re.sub(r"<!--.*?-->|<title>.*?</title>|\n", "", svg[svg.index("<svg") :])
        return number

    def _box(self, box: Box, view: int) -> str:
        inside = box.folded.boxes() if box.folded else [box]
        ops = (each for each in inside if each.kind in ("op", "backward"))
        kernels = sorted({n for each in ops for n in self._kernels.get(_place(each.span), ())})
        facts: Json = {"lines": box.lines, "kind": box.kind, "view": view, "kernels": kernels}
        if box.span:
            facts["source"] = [str(box.span), box.span.text[:300]]
        self.boxes.append(facts)
        name = f"box{len(self.boxes) - 1}"
        if box.folded:
            facts["opens"] = self._add(
                box.folded.title, view, narrowed(self._picture, [box.folded])
            )
        return name


def _pipeline(chart: Chart) -> Json:
    places, (slots, period, _), trips, span = chart
    cells = [
        [place.ipu, slot + trip * period, trip, place.backward]
        for place, slot in zip(places, slots, strict=True)
        for trip in range(min(trips, _MOST_TRIPS))
    ]
    shown = f", as if there were {_MOST_TRIPS}" * (trips > _MOST_TRIPS)
    return {"title": f"{span}: {trips} micro-batches{shown}", "cells": cells}


def _page(title: str, data: Json) -> str:
    page, style, script = (
        (resources.files(__package__) / f"report.{suffix}").read_text("utf-8")
        for suffix in ("html", "css", "js")
    )
    fields = {
        "title": html.escape(title),
        "style": style,
        "script": script,
        "hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "data": json.dumps(data, separators=(",", ":"))
        .replace("</", "<\\/")
        .replace("<!", "\\u003c!"),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda found: fields[found[1]], page)
