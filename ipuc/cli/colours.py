"""Colour, where a stream is a terminal and `NO_COLOR` is not set."""

import os
import re
from typing import TextIO

import click

from ipuc.errors import harmless

_HEADING = re.compile(r"(.*?)\b(error|hint|note): ")
_COLOURS = {"error": "red", "hint": "green", "note": "cyan"}


def _is_wanted(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def program_for(stream: TextIO, text: str) -> str:
    if not _is_wanted(stream):
        return text
    from pygments import highlight
    from pygments.formatters import TerminalFormatter

    from ipuc.lexer import IpuirLexer

    return str(highlight(text, IpuirLexer(stripnl=False, ensurenl=False), TerminalFormatter()))


def message_for(stream: TextIO, message: str) -> str:
    """No character of a user's reaches the terminal as a command."""
    lines = [*map(harmless, message.split("\n"))]
    if _is_wanted(stream):
        for number, line in enumerate(lines):
            if number and set(line.strip()) == {"^"}:
                lines[number] = click.style(line, "red", bold=True)
                lines[number - 1] = program_for(stream, lines[number - 1])
            elif not line.startswith(" ") and (found := _HEADING.match(line)):
                kind = click.style(f"{found[2]}:", _COLOURS[found[2]], bold=True)
                lines[number] = f"{click.style(found[1], bold=True)}{kind} {line[found.end() :]}"
    return "\n".join(lines)
