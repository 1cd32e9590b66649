"""Finds whether an entry of short runs is faster on all the workers, or on one.

Short runs are mostly barriers. Those are slow where the cores are far apart, and very slow where
another program wants the same cores. The results are the same either way.
"""

import math

_LONGEST_RUN = 5e-4
_LONGEST_UNTRIED = 4e-3
"""A run may seem long only because a worker has no core, as on a crowded virtual machine."""
_SLICE = 2e-3
"""Seconds between looks at the clock, and for a trial of the other way."""
_FIRST_TERM, _LONGEST_TERM = 0.0125, 0.2
"""Seconds between trials. They double as a verdict is upheld: cold caches can bring a wrong one."""
_MARGIN = 1.1
_CLOSE = 1.5
"""A trial that loses by less gets a second slice. The first wakes workers and fills caches."""


class Pace:
    def __init__(self) -> None:
        self.is_solo = False
        self.slice = 1
        """How many runs to make before the next `record`."""
        self._trial_slices = 0
        self._other = math.inf
        """A run's time the other way, when that was last tried."""
        self._seconds, self._runs, self._term = 0.0, 0, _FIRST_TERM

    def record(self, runs: int, seconds: float) -> None:
        self._seconds += seconds
        self._runs += runs
        if self._seconds < _SLICE:
            self.slice = max(self.slice, 2 * runs)
            return
        each = self._seconds / self._runs
        self.slice = max(1, int(_SLICE / each))
        if self._trial_slices:
            loses = each * _MARGIN > self._other
            is_close = loses and each < self._other * _CLOSE
            self._trial_slices = self._trial_slices - 1 if is_close else 0
            if not self._trial_slices:
                self._term = min(2 * self._term, _LONGEST_TERM) if loses else _FIRST_TERM
            self._settle(each, switch=loses and not self._trial_slices)
        elif self._seconds > 2 * _SLICE and each > self._other * _MARGIN**3:
            self._try_other(each)
        elif self._seconds > self._term:
            longest = _LONGEST_UNTRIED if math.isinf(self._other) else _LONGEST_RUN
            if self.is_solo or each < longest:
                self._try_other(each)
            else:
                self._settle(each, switch=False)

    def _try_other(self, each: float) -> None:
        self._trial_slices, self.slice = 2, 1
        self._settle(each, switch=True)

    def _settle(self, each: float, switch: bool) -> None:
        self._seconds, self._runs = 0.0, 0
        if switch:
            self.is_solo, self._other = not self.is_solo, each
