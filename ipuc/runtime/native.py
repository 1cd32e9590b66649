"""Runs a bundle's native code on the CPU."""

import time
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ipuc.bundle import abi
from ipuc.bundle.contents import Bundle
from ipuc.bundle.ranks import ALONE, Ranks
from ipuc.bundle.signature import Again, Entry, Sink, Source
from ipuc.dtypes import Array, Shape
from ipuc.errors import Error, fault_text
from ipuc.runtime.compiled import CompiledMachine
from ipuc.runtime.doors import connection
from ipuc.runtime.forks import renew_after_fork
from ipuc.runtime.library import Library
from ipuc.runtime.memory import address_of, allocate
from ipuc.runtime.pacing import Pace
from ipuc.runtime.profile import Profile
from ipuc.runtime.team import Team
from ipuc.runtime.visits import Visits

ShortCut = Callable[[dict[str, Any]], dict[str, Array] | None]


class NativeMachine(CompiledMachine):
    """A `Machine`, for one thread at a time. The bundle's code must suit this CPU."""

    def __init__(self, bundle: Bundle, threads: int, ranks: Ranks = ALONE) -> None:
        bundle.usage.require_room(len(ranks.share(bundle.signature.share.replicas).own))
        super().__init__(bundle, ranks)
        self._threads, self.variables = threads, self._tensors.variables
        size = abi.arenas_span(self._code.arenas) * len(self.signature.share.own)
        self._arena = allocate(size, "the program's intermediate values")
        self._symbols = [abi.entry_symbol(number) for number in range(len(self._code.shared))]
        exported = [*self._symbols, abi.ENTER, abi.CONNECT, abi.PREPARE, abi.SERVE, abi.LEAD]
        self._library = Library(self._code.objects, exported)
        self._assemble()
        renew_after_fork(self, NativeMachine._assemble)

    def _make_ready(self, entry: Entry) -> None:
        self._calls.require(entry)
        self._tensors.link()

    def _assemble(self) -> None:
        streams = max(len(e.inputs) + len(e.outputs) for e in self.signature.entries.values())
        size = self._threads if any(self._code.shared) else 1
        self._team = Team(self._library, size, streams, self._code.scratch_bytes)
        self._team.words[abi.ARENA] = address_of(self._arena)
        self._team.words[abi.TENSORS] = self._tensors.address
        own = self.signature.share.own
        self._team.words[abi.FIRST_REPLICA], self._team.words[abi.REPLICAS] = own.start, len(own)
        self._team.words[abi.REPLICA_STRIDE] = abi.arenas_span(self._code.arenas)
        self.profile = Profile(self._code.sites, size) if self._code.sites else None
        if self.profile:
            self._team.words[abi.LOGS] = address_of(self.profile.addresses)
        self._functions = [*map(self._team.bind, self._symbols, self._code.shared, strict=True)]
        self._entries = dict(zip(self.signature.entries, self._functions, strict=False))
        entries = zip(self.signature.entries, self._symbols, self._code.shared, strict=False)
        self._paces = {
            name: (Pace(), self._team.bind_solo(symbol))
            for name, symbol, is_shared in entries
            if is_shared and size > 1 and not self.profile
        }
        self._visits = Visits(
            self._team.words, self._code, self._calls, self.ranks, self.signature.share
        )
        self._dismiss = weakref.finalize(self, self._team.dismiss)

    def attach_file(self, name: str, path: Path) -> None:
        self.buffers.attach(name, path)
        self.files = [*self.files, path.absolute()]

    def execute(
        self,
        entry: Entry,
        runs: int,
        sources: Mapping[str, Source],
        sinks: Mapping[str, Sink],
        progress: Callable[[int], None] | None = None,
        again: Again | None = None,
    ) -> None:
        self._make_ready(entry)
        try:
            self._visits.begin(entry, sources, sinks, progress)
            self._launch(entry.name, runs)
            self._visits.commit()
            while again and (more := again(self._visits.loaded())):
                self._visits.resume(runs)
                self._launch(entry.name, more)
                self._visits.commit()
                runs += more
        finally:
            self._visits.end()

    def bind(self, entry: Entry, runs: int, shapes: Mapping[str, Shape]) -> ShortCut:
        """A short cut past `execute`, for an entry whose counts of transfers are all known.

        Each stream is one array of the given shape. The short cut returns a new one for each
        output, or else None, having done nothing, if the inputs are not as the code reads them.
        """
        self._make_ready(entry)
        connect, own, launch = (
            connection(self._library, entry, runs, shapes),
            entry.name,
            self._launch,
        )

        def call(inputs: dict[str, Any]) -> dict[str, Array] | None:
            inputs = inputs.copy()  # The arrays then last, whatever becomes of the caller's.
            outputs = connect(inputs, self._team.address)
            if outputs is not None:
                launch(own, runs)
            return outputs

        return call

    def _launch(self, entry: str, runs: int) -> None:
        try:
            if entry != self._latest:
                self._turn_to(entry)
            if entry in self._paces:
                return self._launch_in_slices(entry, runs)
            self._team.words[abi.RUNS] = runs
            if self._entries[entry]() or self._visits.failure:
                raise self._failure()
        except BaseException:
            self._team.recover()
            self._tensors.reconcile()
            self.note_changes(self.signature.deciding)
            self._visits.failure = None
            raise

    def _launch_in_slices(self, entry: str, runs: int) -> None:
        """Native code leaves each window where it stopped, so a launch goes on from there."""
        (pace, solo), words, visits = self._paces[entry], self._team.words, self._visits
        earlier = visits.earlier_runs
        try:
            while runs:
                words[abi.RUNS] = count = min(runs, pace.slice)
                start = time.perf_counter()
                if (solo if pace.is_solo else self._entries[entry])() or visits.failure:
                    raise self._failure()
                pace.record(count, time.perf_counter() - start)
                if runs := runs - count:
                    visits.go_on(count)
        finally:
            visits.earlier_runs = earlier

    def _derive(self, number: int) -> None:
        self._team.words[abi.RUNS] = 1
        if self._functions[number]() or self._visits.failure:
            raise self._failure()

    def _failure(self) -> BaseException:
        if self._visits.failure:
            return self._visits.failure
        # Of several workers' faults, one worker would have met the earliest check's first row.
        numbers = self._team.scratch[:, : abi.ALIGNMENT].view(np.int64)[:, abi.FAULT]
        number, worker = min((int(n), worker) for worker, n in enumerate(numbers) if n)
        message, dtype, span = self._code.faults[number - 1]
        value = np.frombuffer(self._team.scratch[worker], dtype.numpy, 1, 8 * abi.FAULT_VALUE)
        return Error(fault_text(message, value[0]), span)

    def close(self) -> None:
        self._dismiss()
        self.buffers.close()
