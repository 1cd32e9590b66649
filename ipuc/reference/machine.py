"""The evaluator, behind the interface that native code has."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ipuc.bundle.buffers import Buffers
from ipuc.bundle.calls import Call, HostCalls
from ipuc.bundle.ranks import ALONE
from ipuc.bundle.signature import Again, Entry, Signature, Sink, Source, ran_dry
from ipuc.dtypes import Array
from ipuc.ir.declarations import RemoteBuffer, Stream, Variable
from ipuc.ir.graph import Module
from ipuc.reference.evaluator import Evaluator, in_lockstep


class ReferenceMachine:
    """A `Machine` for a module that has been through `autodiff`."""

    def __init__(self, module: Module, signature: Signature, files: Sequence[Path]) -> None:
        self.signature, self.files, self.ranks = signature, files, ALONE
        self._calls = HostCalls(signature)
        self._entries = {entry.name: entry.body for entry in module.entries}
        remote = [each for each in module.variables if each.name in signature.buffers]
        self.buffers = Buffers(signature, {b.name: b.compact_value() for b in remote})
        self._tensors = self.buffers.residents()
        for each in (each for each in module.variables if each not in remote):
            firsts = signature.per_replica(each.name, each.type, each.initial_value())
            own = self._tensors.setdefault(each.name, [np.empty_like(a, order="C") for a in firsts])
            for array, first in zip(own, firsts, strict=True):
                array[...] = first
        self.variables = {name: self._tensors[name] for name in signature.variables}

    def attach_file(self, name: str, path: Path) -> None:
        self.buffers.attach(name, path)
        self.files = [*self.files, path.absolute()]

    def bind_functions(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        self._calls.bind(functions)

    def note_changes(self, variables: Iterable[str]) -> None:
        """It keeps nothing that follows from them."""

    def execute(
        self,
        entry: Entry,
        runs: int,
        sources: Mapping[str, Source],
        sinks: Mapping[str, Sink],
        progress: Callable[[int], None] | None = None,
        again: Again | None = None,
    ) -> None:
        self._calls.require(entry)
        streams = _Streams(entry, sources, sinks)
        evaluators = [
            Evaluator(_Host(replica, streams, self._tensors, self.buffers, self._calls), replica)
            for replica in self.signature.share.own
        ]
        while True:
            streams.open()
            for _ in range(runs):
                in_lockstep([each.start(self._entries[entry.name]) for each in evaluators])
                streams.run += 1
                if progress:
                    progress(streams.run)
            streams.commit()
            if not (again and (runs := again(streams.loaded))):
                return

    def close(self) -> None:
        self.buffers.close()


class _Streams:
    """Replicas make each transfer one after the other, in order."""

    def __init__(
        self, entry: Entry, sources: Mapping[str, Source], sinks: Mapping[str, Sink]
    ) -> None:
        self._entry, self._sinks = entry, sinks
        self._transfers: dict[str, Iterator[Array]] = {
            name: itertools.chain.from_iterable(source) for name, source in sources.items()
        }
        self._current = np.empty(0)
        self.run, self.loaded = 0, dict.fromkeys(sources, 0)

    def open(self) -> None:
        self._rooms = {name: (sink.room(), 0) for name, sink in self._sinks.items()}

    def load(self, stream: Stream, replica: int) -> Array:
        if replica == 0:
            if (transfer := next(self._transfers[stream.name], None)) is None:
                raise ran_dry(self._entry, stream.name, self.run)
            self._current = np.array(transfer)
            self.loaded[stream.name] += 1
        return (
            self._current[replica, ...] if self._current.ndim > stream.type.rank else self._current
        )

    def store(self, stream: Stream, replica: int, values: Array) -> None:
        sink, (room, used) = self._sinks[stream.name], self._rooms[stream.name]
        if replica == 0:
            if used == len(room):
                sink.commit(used)
                room, used = sink.room(), 0
            self._rooms[stream.name] = room, (used := used + 1)
        room[(used - 1, replica)[: room.ndim - stream.type.rank]] = values

    def commit(self) -> None:
        for name, (_, used) in self._rooms.items():
            self._sinks[name].commit(used)


class _Host(NamedTuple):
    replica: int
    streams: _Streams
    tensors: Mapping[str, Sequence[Array]]
    buffers: Buffers
    calls: HostCalls

    def load(self, stream: Stream) -> Array:
        return self.streams.load(stream, self.replica)

    def store(self, stream: Stream, values: Array) -> None:
        self.streams.store(stream, self.replica, values)

    def entries(self, buffer: RemoteBuffer) -> Array:
        return self.buffers.per_replica(buffer.name)[self.replica]

    def call(self, call: Call, inputs: Sequence[Array]) -> Sequence[Array]:
        return self.calls.carry_out(call, inputs)

    def read(self, variable: Variable) -> Array:
        array = self.tensors[variable.name][self.replica]
        return array if variable.kind == "const" else array.copy()

    def write(self, variable: Variable, values: Array) -> None:
        self.tensors[variable.name][self.replica][...] = values
