"""The host's side of a native run: new windows for streams, calls, progress, and Ctrl-C."""

import ctypes
import time
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ipuc.bundle import abi
from ipuc.bundle.calls import Call, HostCalls
from ipuc.bundle.contents import NativeCode
from ipuc.bundle.ranks import Ranks
from ipuc.bundle.signature import Entry, Sink, Source, ran_dry
from ipuc.dtypes import Array
from ipuc.groups import Share
from ipuc.runtime.memory import address_of, array_at

PATIENCE = 0.5
"""Seconds that an interrupted run gets to reach its end, where the variables are consistent."""

_NO_WINDOW = np.empty(0)


class Visits:
    """Worker 0 comes here for a stream's next window, for a host call, and now and then besides."""

    def __init__(
        self, words: memoryview, code: NativeCode, host: HostCalls, ranks: Ranks, share: Share
    ) -> None:
        self._words, self._code, self._host = words, code, host
        self._ranks, self._share = ranks, share
        self._posted: dict[int, list[object]] = {}
        self._entry = Entry("", {}, {})
        self._sources: Mapping[str, Source] = {}
        self._sinks: Mapping[str, Sink] = {}
        self._streams: list[str] = []
        self._windows: list[Array] = []
        self._opened: list[int] = []
        """For each stream, the transfers in all its windows so far."""
        self.earlier_runs = 0
        """Those made before this launch, as native code counts each launch's from 0."""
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
        self._sources, self._sinks, self._progress = sources, sinks, progress
        self._streams = [*entry.inputs, *entry.outputs]
        self._windows = [_NO_WINDOW] * len(self._streams)
        self._entry, self._opened, self.earlier_runs = entry, [0] * len(self._streams), 0
        for number, name in enumerate(self._streams):
            is_input = name in sources
            self._open(number, next(sources[name], _NO_WINDOW) if is_input else sinks[name].room())

    def go_on(self, runs: int) -> None:
        """Between two launches of one piece of work."""
        self.earlier_runs += runs
        if self._progress:
            self._progress(self.earlier_runs)

    def resume(self, runs_done: int) -> None:
        """After `commit`, for more runs."""
        self.earlier_runs = runs_done
        for number, name in enumerate(self._streams):
            if name in self._sinks:
                self._open(number, self._sinks[name].room())

    def loaded(self) -> dict[str, int]:
        """How many transfers each input has given, between launches."""
        inputs = enumerate(self._entry.inputs)
        return {name: self._opened[number] - self._left(number) for number, name in inputs}

    def commit(self) -> None:
        """Hand each sink what is in its last window."""
        for number, name in enumerate(self._streams):
            if name in self._sinks:
                self._sinks[name].commit(len(self._windows[number]) - self._left(number))

    def end(self) -> None:
        """Let go of the caller's arrays."""
        self._sources, self._sinks, self._progress = {}, {}, None
        self._windows.clear()

    def _left(self, number: int) -> int:
        return self._words[abi.WINDOWS + 2 * number + 1]

    @property
    def _runs_done(self) -> int:
        return self.earlier_runs + self._words[abi.RUNS_DONE]

    def _answer(self) -> Iterator[bool]:
        """Each value says whether the workers must stop at once."""
        stop = False
        while True:
            try:
                while True:
                    is_serving = False
                    yield stop
                    is_serving = True
                    stop = self._serve()
            except BaseException as error:
                if isinstance(error, GeneratorExit) and not is_serving:
                    raise
                stop = self._words[abi.REQUEST] != abi.POLL or self.failure is not None
                self.failure = self.failure or error
                self._words[abi.RUNS] = min(self._words[abi.RUNS], self._words[abi.RUNS_DONE] + 1)
                self._deadline = time.monotonic() + PATIENCE

    def _serve(self) -> bool:
        request = self._words[abi.REQUEST]
        if request > abi.POLL:
            self._refill(request)
        elif request == abi.POST:
            self._post()
        elif request == abi.COLLECT:
            self._ranks.finish(self._posted.pop(self._operands(1)[0]))
        elif request < abi.POLL:
            self._call(self._code.calls[abi.call_request(request)])
        elif self.failure:
            return time.monotonic() > self._deadline
        elif self._progress:
            self._progress(self._runs_done)
        return False

    def _operands(self, count: int) -> list[int]:
        return (ctypes.c_size_t * count).from_address(self._words[abi.OPERANDS])[:]

    def _post(self) -> None:
        exchange = self._code.exchanges[self._operands(1)[0]]
        number, own, *places = self._operands(2 + 2 * len(exchange.pieces))
        posted = self._ranks.post(exchange, self._share, self._share.own[own], places)
        self._posted.setdefault(number, []).append(posted)

    def _call(self, call: Call) -> None:
        types, count = (*call.inputs, *call.outputs), len(call.inputs)
        operands = list(map(array_at, self._operands(len(types)), types, strict=True))
        results = self._host.carry_out(call, operands[:count])
        for output, result in zip(operands[count:], results, strict=True):
            output[...] = result

    def _refill(self, number: int) -> None:
        name = self._streams[number]
        if name in self._sinks:
            self._sinks[name].commit(len(self._windows[number]))
            self._open(number, self._sinks[name].room())
        elif (window := next(self._sources[name], None)) is not None:
            self._open(number, window)
        else:
            raise ran_dry(self._entry, name, self._runs_done)

    def _open(self, number: int, window: Array) -> None:
        self._windows[number], place = window, abi.WINDOWS + 2 * number
        self._words[place], self._words[place + 1] = address_of(window), len(window)
        self._opened[number] += len(window)
