"""Whole processes, by the wall clock and by their peak of memory."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

IPUC, IPURUN = (str(Path(sys.executable).with_name(name)) for name in ("ipuc", "ipurun"))

Command = Sequence[str | Path]


class Line(NamedTuple):
    """Less is better in each figure, so a ratio above 1 is in ipuc's favour."""

    what: str
    unit: str
    ours: float
    rival: str = ""
    theirs: float = 0
    target: float = 0


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    output: str


# A child's peak of memory starts from its parent's, so a small process stands in between.
_WATCHER = """import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024)
sys.exit(bool(status))"""


def cost_of(command: Command) -> Cost:
    watched = [sys.executable, "-Sc", _WATCHER, *command]
    printed = subprocess.run(watched, capture_output=True, text=True)
    if printed.returncode:
        raise SystemExit(f"{command[0]} failed:\n{printed.stderr}")
    *output, last = printed.stdout.splitlines()
    seconds, megabytes = map(float, last.split())
    return Cost(seconds, megabytes, "\n".join(output))


def in_turns(commands: Sequence[Command], rounds: int = 5) -> list[Cost]:
    """The medians. What a command prints, if that is a number, counts as its time."""
    costs = [[cost_of(command) for command in commands] for _ in range(rounds)]
    return [
        Cost(median(map(_seconds, own)), median(each.megabytes for each in own), own[0].output)
        for own in zip(*costs, strict=True)
    ]


def _seconds(cost: Cost) -> float:
    try:
        return float(cost.output)
    except ValueError:
        return cost.seconds


def in_process(function: Callable[..., object], *arguments: object) -> Command:
    """A command that calls a function with some text, and prints what it gives."""
    module, name = function.__module__, function.__name__
    code = f"import sys; from {module} import {name}; print({name}(*sys.argv[1:]))"
    return [sys.executable, "-c", code, *map(str, arguments)]


def best_of(call: Callable[[], object], count: int = 5) -> float:
    def once() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return min(once() for _ in range(count))
