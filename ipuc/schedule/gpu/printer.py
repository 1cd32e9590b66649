"""A script as text: what the host does, and the waves and strands of each launch."""

from collections.abc import Iterator, Sequence

from ipuc.bundle import commands
from ipuc.bundle.commands import Command
from ipuc.schedule.gpu.scripts import ScriptWriter
from ipuc.schedule.gpu.waves import Around, Stage, Wave
from ipuc.schedule.plan import Plan
from ipuc.schedule.printer import block_lines, indented, step_lines


def print_script(name: str, writer: ScriptWriter) -> str:
    lines = _commands(writer, writer.script.commands)
    return "\n".join([f"entry {name} {{", *indented(lines), "}"])


def _commands(writer: ScriptWriter, some: Sequence[Command]) -> Iterator[str]:
    for command in some:
        match command:
            case commands.Launch(function, blocks):
                runs = ", for all runs" * writer.script.makes_runs
                yield f"{function}, {'one block' if blocks == 1 else f'{blocks} blocks'}{runs} {{"
                yield from indented(_stages(writer.plan, writer.contents[id(command)]))
                yield "}"
            case commands.Multiply():
                yield from _stages(writer.plan, writer.contents[id(command)])
            case commands.Transfer(_, stream, transfers):
                many = "transfer" if transfers == 1 else f"{transfers} transfers"
                yield f"next {many} of {stream}"
            case commands.CallHost():
                yield "a call, on the host"
            case commands.Gather():
                yield "exchange among replicas"
            case commands.Repeat() | commands.While() | commands.If():
                kind = type(command).__name__.lower()
                kind += f"({command.trips})" if isinstance(command, commands.Repeat) else ""
                for number, body in enumerate(command.bodies):
                    yield "} else {" if number else f"{kind}, on the host {{"
                    yield from indented(_commands(writer, body))
                yield "}"


def _stages(plan: Plan, stages: list[Stage]) -> Iterator[str]:
    for stage in stages:
        if isinstance(stage, Wave):
            for number, strand in enumerate(stage.strands):
                if number:
                    yield "and at the same time"
                yield from step_lines(plan, [*strand.steps])
            if len(stages) > 1:
                yield "barrier"
        elif isinstance(stage, Around):
            yield from block_lines(stage.block.node, [_stages(plan, each) for each in stage.bodies])
