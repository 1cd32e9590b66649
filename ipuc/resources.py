"""How many cores and how much memory this process may use."""

import contextlib
import functools
import math
import os
import resource
from collections.abc import Iterable, Iterator
from pathlib import Path

from ipuc.errors import Error, Span

_ROOT = Path("/")
_MOST_SHOWN = 5


def default_threads(root: Path = _ROOT) -> int:
    """As many as the affinity mask and the control group's quota of CPU time allow."""
    masked = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    found = _limits(root, "cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    quotas = [time / period for time, period in found if time > 0]
    return max(1, math.ceil(min([masked or 1, *quotas])))


@functools.cache
def memory_bytes(root: Path = _ROOT) -> int:
    """The machine's, or less where a control group or `ulimit -v` says so."""
    found = _limits(root, "memory", ["memory.max"], ["memory.limit_in_bytes"])
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(n for (n,) in found)]
    return min(size for size in (*sizes, resource.getrlimit(resource.RLIMIT_AS)[0]) if size > 0)


def require_memory(
    size: int,
    tensors: Iterable[tuple[str, int, Span | None]],
    hint: str,
    other: tuple[str, int] | None = None,
) -> None:
    """The system grants more than it has, and would kill the process later, without a word.

    `other` gives the name and the size of a memory that is not the host's.
    """
    kind, limit = other or ("memory", memory_bytes())
    if size <= limit:
        return
    lines = [f"this needs {size:,} bytes of {kind}, and there are {limit:,}. The largest:"]
    for name, own, span in sorted(tensors, key=lambda each: -each[1])[:_MOST_SHOWN]:
        lines.append(f"  {name}, {own:,} bytes{f', at {span}' if span else ''}")
    raise Error("\n".join(lines), hint=hint)


def _limits(root: Path, controller: str, *spellings: list[str]) -> Iterator[list[int]]:
    """The numbers in some files of this process's control group, and of those above it."""
    top = root / "sys/fs/cgroup"
    groups = [top, top / controller]
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            own = Path(controllers, name.lstrip("/"))
            groups += [top / each for each in (own, *own.parents)]
    for group in dict.fromkeys(groups):
        for files in spellings:
            with contextlib.suppress(OSError, ValueError):
                yield [int(word) for file in files for word in (group / file).read_text().split()]
