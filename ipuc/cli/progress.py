"""The progress bar of a long run."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from ipuc.cli.display import printable

if TYPE_CHECKING:
    from rich.progress import Progress

PATIENCE = 0.3
"""The seconds before a bar appears. A short run does not pay for importing rich."""

_REDRAW_EVERY = 0.1


@contextlib.contextmanager
def progress_bar(label: str, runs: int) -> Iterator[Callable[[int], None] | None]:
    """Gives the function to tell of finished runs; None unless standard error is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    started = time.monotonic()
    due = started + PATIENCE
    bar: Progress | None = None

    def update(done: int) -> None:
        nonlocal bar, due
        now = time.monotonic()
        if now < due:
            return
        due = now + _REDRAW_EVERY
        if bar is None:
            bar = _make_bar()
            bar.add_task(printable(label), total=runs, completed=done, rate=0.0)
            stack.callback(bar.stop)  # First, or Ctrl-C in `start` leaves the cursor hidden.
            bar.start()
        rate = done / max(now - started, 1e-9)
        bar.update(bar.task_ids[0], completed=done, rate=rate, refresh=True)

    with contextlib.ExitStack() as stack:
        yield update


def _make_bar() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.completed:,}/{task.total:,} runs, {task.fields[rate]:,.1f}/s,"),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=Console(stderr=True),
        auto_refresh=False,  # A thread of its own would take a core from the workers.
        transient=True,
        redirect_stdout=False,
    )
