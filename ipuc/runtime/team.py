"""The worker threads, and the control block that they share with the host."""

import functools
import os
import threading
from collections.abc import Callable

from ipuc.bundle import abi
from ipuc.errors import Error
from ipuc.runtime.doors import way_in
from ipuc.runtime.library import Library
from ipuc.runtime.memory import address_of, allocate

MOST_THREADS = 1024


class Team:
    """Worker 0 is whichever thread calls. The others start when first needed, and stay native."""

    def __init__(self, library: Library, size: int, streams: int, scratch_bytes: int) -> None:
        self._library, self.size, self._process = library, size, os.getpid()
        self._crews = abi.aligned(abi.WINDOWS + 2 * streams, abi.CREW_WORDS)
        self._block = allocate(8 * (self._crews + size * abi.CREW_WORDS), "the control block")
        self.address, self.words = address_of(self._block), self._block.data.cast("q")
        self.scratch = allocate(size * scratch_bytes, "the workers").reshape(size, scratch_bytes)
        self.words[abi.WORKERS], self.words[abi.CREWS] = size, self._crews
        self.words[abi.SCRATCH] = address_of(self.scratch)
        self.words[abi.SCRATCH_STRIDE] = scratch_bytes
        self._lead = way_in(library, abi.LEAD, self.address)
        self._threads: list[threading.Thread] = []
        way_in(library, abi.PREPARE, self.address)()

    def bind(self, symbol: str, is_shared: bool) -> Callable[[], int]:
        """Runs an entry, on every worker or on the first. The result is 0 unless they stopped."""
        if is_shared and self.size > 1:
            return functools.partial(self._run, self._library[symbol])
        return way_in(self._library, symbol, self.address)

    def bind_solo(self, symbol: str) -> Callable[[], int]:
        """Runs an entry that could be shared, as if there were no other workers."""
        function = way_in(self._library, symbol, self.address)

        def run() -> int:
            try:
                self.words[abi.WORKERS] = 1
                return function()
            finally:
                self.words[abi.WORKERS] = self.size

        return run

    def _run(self, entry: int) -> int:
        if len(self._threads) < self.size - 1:
            self._start()
        self.words[abi.ENTRY] = entry
        return self._lead()

    def _start(self) -> None:
        for worker in range(len(self._threads) + 1, self.size):
            serve = way_in(self._library, abi.SERVE, self.address, worker)
            thread = threading.Thread(target=serve, name=f"ipuc worker {worker}", daemon=True)
            try:
                thread.start()
            except RuntimeError:
                raise Error(f"cannot start {self.size} threads", hint="ask for fewer") from None
            self._threads.append(thread)

    def recover(self) -> None:
        """Workers that stop leave in the middle of a barrier."""
        self.words[abi.STOP] = self.words[abi.ARRIVALS] = 0
        self._block[8 * self._crews :] = self.scratch[:, : abi.ALIGNMENT] = 0

    def dismiss(self) -> None:
        if self._threads and self._process == os.getpid():  # A fork has none of the threads.
            self.words[abi.ENTRY], self.words[abi.WORKERS] = 0, len(self._threads) + 1
            self._lead()
            for thread in self._threads:
                thread.join()
        self._threads.clear()
