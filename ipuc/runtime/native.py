"""Runs a bundle's native code."""

import os
import threading
import weakref
from collections.abc import Callable, Mapping

import numpy as np

from ipuc.bundle import abi
from ipuc.bundle.contents import Bundle
from ipuc.bundle.signature import Entry, Sink, Source
from ipuc.errors import Error, fault_text
from ipuc.runtime.library import Library
from ipuc.runtime.memory import address_of, allocate, resident
from ipuc.runtime.team import Team
from ipuc.runtime.visits import Visits


class NativeMachine:
    """A `Machine`. The bundle's code must suit this CPU."""

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self.signature, self._code, self._threads = bundle.signature, bundle.code, threads
        self._tensors = [resident(tensor) for tensor in bundle.tensors]
        named = {
            each.name: array for each, array in zip(bundle.tensors, self._tensors, strict=True)
        }
        self.variables = {name: named[name] for name in self.signature.variables}
        addresses = [address_of(self._tensors[position]) for position in self._code.tensors]
        self._table = np.array(addresses, np.uint64)
        self._arena = allocate(self._code.arena_bytes, "the program's intermediate values")
        symbols = [abi.entry_symbol(number) for number in range(len(self.signature.entries))]
        self._library = Library(
            self._code.object_code, [*symbols, abi.PREPARE, abi.SERVE, abi.LEAD]
        )
        self._entries = {
            name: (self._library[symbol], None if shared else self._library.function(symbol, 2))
            for name, symbol, shared in zip(
                self.signature.entries, symbols, self._code.shared, strict=True
            )
        }
        self._lock = threading.Lock()
        self._assemble()

    def _assemble(self) -> None:
        streams = max(len(e.inputs) + len(e.outputs) for e in self.signature.entries.values())
        size = self._threads if any(self._code.shared) else 1
        self._team = Team(self._library, size, streams, self._code.scratch_bytes)
        self._team.words[abi.ARENA] = address_of(self._arena)
        self._team.words[abi.TENSORS] = address_of(self._table)
        self._visits = Visits(self._team.words)
        self._dismiss = weakref.finalize(self, self._team.dismiss)

    def execute(
        self,
        entry: Entry,
        runs: int,
        sources: Mapping[str, Source],
        sinks: Mapping[str, Sink],
        progress: Callable[[int], None] | None = None,
    ) -> None:
        address, alone = self._entries[entry.name]
        with self._lock:
            if not alone and self._team.process != os.getpid():
                self._assemble()
            team, visits = self._team, self._visits
            try:
                visits.begin(entry, sources, sinks, progress)
                team.words[abi.RUNS] = runs
                if (alone(team.address, 0) if alone else team.run(address)) or visits.failure:
                    raise self._failure()
                visits.commit()
            except BaseException:
                self._recover()
                raise
            finally:
                visits.end()

    def _failure(self) -> BaseException:
        if self._visits.failure:
            return self._visits.failure
        # Of several workers' faults, one worker would have met the earliest check's first row.
        numbers = self._team.scratch[:, : abi.ALIGNMENT].view(np.int64)[:, abi.FAULT]
        number, worker = min((n, worker) for worker, n in enumerate(numbers) if n)
        message, dtype, span = self._code.faults[number - 1]
        value = np.frombuffer(self._team.scratch[worker], dtype.numpy, 1, 8 * abi.FAULT_VALUE)
        return Error(fault_text(message, value[0]), span)

    def _recover(self) -> None:
        """Workers that stop leave in the middle of a barrier."""
        self._team.words[abi.STOP] = self._team.words[abi.ARRIVALS] = 0
        self._team.scratch[:, : abi.ALIGNMENT] = 0

    def close(self) -> None:
        with self._lock:
            self._dismiss()
