"""The work of `ipuc viz`."""

from pathlib import Path

import click

from ipuc.cli.outputs import refuse_overwriting
from ipuc.codegen.targets import find_target
from ipuc.compiler.frontend import read_module, run_passes
from ipuc.files import STANDARD, replacing
from ipuc.options import Options
from ipuc.viz.dot import as_dot, rendered
from ipuc.viz.drawing import draw
from ipuc.viz.folding import folded, in_parts, only_graph, only_scope

_FORMATS = {"": "dot", "gv": "dot", "htm": "html"} | {x: x for x in ("dot", "svg", "png", "html")}


def write_picture(
    file: Path,
    passes: list[str],
    output: Path | None,
    graph: str | None,
    scope: str | None,
    depth: int | None,
    profile: Path | None,
    options: Options,
) -> None:
    output = output or STANDARD
    if not (format := _FORMATS.get(output.suffix.lower()[1:])):
        message = f"it writes .dot, .svg, .png and .html, and not {output.suffix}"
        raise click.BadParameter(message, param_hint="-o")
    if (profile and format != "html") or (depth is not None and format == "html"):
        raise click.UsageError("--profile is only for an .html report, and --depth for a picture")
    source = read_module(file, options)
    refuse_overwriting([*source.files, *filter(None, [profile])], output)
    picture = draw(run_passes(source, passes))
    picture = picture if graph is None else only_graph(picture, graph)
    picture = picture if scope is None else only_scope(picture, scope)
    if format == "html":
        from ipuc.viz.report import read_times, report

        times = read_times(profile) if profile else {}
        content = report(file.name, picture, source, find_target(options.target), times).encode(
            errors="replace"
        )
    else:
        dot = as_dot(folded(in_parts(picture) if depth is None else picture, depth))
        content = dot.encode() if format == "dot" else rendered(dot, format)
    with replacing(output) as opened:
        opened.write(content)
