"""The host's side of a native run: new windows for streams, progress, and Ctrl-C."""

import ctypes
import time
from collections.abc import Callable, Iterator, Mapping

from ipuc.bundle import abi
from ipuc.bundle.signature import Entry, Sink, Source, ran_dry
from ipuc.dtypes import Array
from ipuc.runtime.memory import address_of

_PATIENCE = 0.5
"""Seconds that an interrupted run gets to reach its end, where the variables are consistent."""


class Visits:
    def __init__(self, words: memoryview) -> None:
        self._words = words
        self._sources: Mapping[str, Source] = {}
        self._sinks: Mapping[str, Sink] = {}
        self._windows: list[Array | None] = []
        self._progress: Callable[[int], None] | None = None
        self.failure: BaseException | None = None
        self._deadline = 0.0
        # Ctrl-C raises at the first line of Python that runs, and in a plain function that is
        # before any `try`. A generator resumes inside one.
        self._answers = self._answer()
        next(self._answers)
        self._callback = ctypes.CFUNCTYPE(ctypes.c_int64)(self._answers.__next__)
        words[abi.HOST] = ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def begin(
        self,
        entry: Entry,
        sources: Mapping[str, Source],
        sinks: Mapping[str, Sink],
        progress: Callable[[int], None] | None,
    ) -> None:
        """Open each stream's first window, so that a short run makes no visit at all."""
        self._entry, self._sources, self._sinks, self._progress = entry, sources, sinks, progress
        words, place = self._words, abi.WINDOWS
        self._windows = windows = []
        for name in entry.inputs:
            windows.append(next(sources[name], None))
        for name in entry.outputs:
            windows.append(sinks[name].room())
        for window in windows:
            if window is None:
                words[place + 1] = 0
            else:
                words[place], words[place + 1] = address_of(window), len(window)
            place += 2

    def commit(self) -> None:
        """Hand each sink what is in its last window."""
        number = len(self._entry.inputs)
        for name in self._entry.outputs:
            room = self._words[abi.WINDOWS + 2 * number + 1]
            self._sinks[name].commit(len(self._windows[number]) - room)  # type: ignore[arg-type]
            number += 1

    def end(self) -> None:
        """Let go of the caller's arrays."""
        self._sources, self._sinks = {}, {}
        self._windows.clear()
        self.failure = self._progress = None

    def _answer(self) -> Iterator[bool]:
        """Each value says whether the workers must stop at once."""
        stop = False
        while True:
            try:
                while True:
                    yield stop
                    stop = self._serve()
            except GeneratorExit:
                raise
            except BaseException as error:
                stop = self._words[abi.REQUEST] != abi.POLL or self.failure is not None
                self.failure = self.failure or error
                self._words[abi.RUNS] = self._words[abi.RUNS_DONE] + 1
                self._deadline = time.monotonic() + _PATIENCE

    def _serve(self) -> bool:
        request = self._words[abi.REQUEST]
        if request != abi.POLL:
            self._refill(request)
        elif self.failure:
            return time.monotonic() > self._deadline
        elif self._progress:
            self._progress(self._words[abi.RUNS_DONE])
        return False

    def _refill(self, number: int) -> None:
        name = [*self._entry.inputs, *self._entry.outputs][number]
        if number < len(self._entry.inputs):
            window = next(self._sources[name], None)
            if window is None:
                raise ran_dry(name, self._words[abi.RUNS_DONE])
        else:
            self._sinks[name].commit(len(self._windows[number]))  # type: ignore[arg-type]
            window = self._sinks[name].room()
        self._windows[number], place = window, abi.WINDOWS + 2 * number
        self._words[place], self._words[place + 1] = address_of(window), len(window)
