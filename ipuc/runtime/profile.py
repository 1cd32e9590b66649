"""Reads the logs that profiled code keeps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ipuc.bundle import abi
from ipuc.bundle.contents import Site
from ipuc.dtypes import Array
from ipuc.runtime.memory import address_of


class Cost(NamedTuple):
    """All that was spent in one kernel's function, wherever it was called."""

    site: Site
    """The first place that calls it."""
    calls: int
    seconds: float
    """Of the worker that took longest."""
    waiting: float
    """The seconds that the average worker spent in the barrier after it."""


class Profile:
    def __init__(self, sites: Sequence[Site], workers: int) -> None:
        self._sites = sites
        self.logs = np.zeros((workers, abi.log_words(len(sites)) + 8), np.int64)
        self.addresses: Array = np.array([address_of(log) for log in self.logs], np.uint64)

    def costs(self) -> list[Cost]:
        """The greatest comes first."""
        found: dict[str, Cost] = {}
        for number, site in enumerate(self._sites):
            calls, times = self.logs[:, abi.TOTALS + 2 * number :][:, :2].T
            cost = found.get(site.kernel, Cost(site, 0, 0, 0))
            if site.is_barrier:
                cost = cost._replace(waiting=cost.waiting + times.mean() / 1e9)
            else:
                seconds = cost.seconds + times.max() / 1e9
                cost = cost._replace(calls=cost.calls + int(calls.max()), seconds=seconds)
            found[site.kernel] = cost
        return sorted((cost for cost in found.values() if cost.calls), key=lambda c: -c.seconds)

    def trace(self) -> dict[str, Any]:
        """Each worker's first events, in the JSON format that Perfetto and Chrome open."""
        events = []
        origin = min((int(log[abi.EVENTS + 1]) for log in self.logs if log[abi.LOGGED]), default=0)
        for worker, log in enumerate(self.logs):
            rows = log[abi.EVENTS : abi.TOTALS].reshape(-1, 3)[: log[abi.LOGGED]]
            for number, start, end in rows.tolist():
                site = self._sites[number]
                events.append(
                    {
                        "name": "barrier" if site.is_barrier else f"{site.kernel} {site.work}",
                        "ph": "X",
                        "pid": 0,
                        "tid": worker,
                        "ts": (start - origin) / 1e3,
                        "dur": (end - start) / 1e3,
                        "args": {"kernel": site.kernel, "source": str(site.span or "")},
                    }
                )
        return {"traceEvents": events, "displayTimeUnit": "ns"}
