"""The functions through which profiled code logs the time of its steps."""

import time

from ipuc.bundle import abi
from ipuc.loops.code import WORD
from ipuc.loops.index import Index
from ipuc.loops.instructions import Expr, Function
from ipuc.loops.memory import Memory
from ipuc.loops.target import Target
from ipuc.schedule.team import Control

NOW = "now"
"""`(control, worker)`: returns the time."""
LOG = "log_event"
"""`(control, worker, site, start)`"""

_ANY = 1 << 40


def log_functions(target: Target) -> list[Function]:
    clock, logger = Control(target), Control(target)
    _now(clock)
    _log(logger)
    return [clock.code.finish(NOW), logger.code.finish(LOG)]


def _own_log(control: Control, worker: Expr) -> Expr:
    return Memory(control[abi.LOGS], WORD)[Index.below(_ANY, worker)]


def now(address: Expr) -> Expr:
    """In nanoseconds. It overwrites two words at the address."""
    address.code.call("clock_gettime", time.CLOCK_MONOTONIC, address)
    parts = Memory(address, WORD)
    return parts[Index(0)] * 10**9 + parts[Index(1)]


def _now(control: Control) -> None:
    control.code.return_(now(_own_log(control, control.code.parameter()) + 8 * abi.CLOCK))


def _log(control: Control) -> None:
    code = control.code
    worker, site, start = (code.parameter() for _ in range(3))
    end, log = control.call(NOW, worker), Memory(_own_log(control, worker), WORD)
    add_event(log, site, start, end)


def add_event(log: Memory, site: Expr, start: Expr, end: Expr) -> None:
    totals, count = Index.below(_ANY, site) * 2 + abi.TOTALS, log[Index(abi.LOGGED)]
    log[totals] += 1
    log[totals + 1] += end - start
    log[Index(abi.LOGGED)] = count + 1
    with log.code.when(count < abi.MOST_EVENTS):
        for place, word in enumerate((site, start, end), abi.EVENTS):
            log[Index.below(abi.MOST_EVENTS, count) * 3 + place] = word
