"""The evaluator, behind the interface that native code has."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ipuc.bundle.buffers import Buffers
from ipuc.bundle.calls import Call, HostCalls
from ipuc.bundle.signature import Again, Entry, Signature, Sink, Source, ran_dry
from ipuc.dtypes import Array
from ipuc.ir.declarations import RemoteBuffer, Stream, Variable
from ipuc.ir.graph import Module
from ipuc.reference.evaluator import Evaluator


class ReferenceMachine:
    """A `Machine` for a module that has been through `autodiff`."""

    def __init__(self, module: Module, signature: Signature, files: Sequence[Path]) -> None:
        self.signature, self.files = signature, files
        self._calls = HostCalls(signature)
        self._entries = {entry.name: entry.body for entry in module.entries}
        remote = [each for each in module.variables if each.name in signature.buffers]
        self.buffers = Buffers(signature.buffers, {b.name: b.compact_value() for b in remote})
        self._tensors = self.buffers.residents()
        for each in module.variables:
            if each.home:
                self._tensors[each.name][...] = each.initial_value()
            elif each not in remote:
                self._tensors[each.name] = np.array(each.initial_value())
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
        host = _Host(entry, self._tensors, self.buffers, self._calls, sources, sinks)
        evaluator = Evaluator(host)
        while host.run < runs or (again and again(host.loaded)):
            evaluator.run(self._entries[entry.name])
            host.run += 1
            if progress:
                progress(host.run)
        host.commit()

    def close(self) -> None:
        self.buffers.close()


class _Host:
    def __init__(
        self,
        entry: Entry,
        tensors: dict[str, Array],
        buffers: Buffers,
        calls: HostCalls,
        sources: Mapping[str, Source],
        sinks: Mapping[str, Sink],
    ) -> None:
        self._entry, self._tensors, self._sinks = entry, tensors, sinks
        self._buffers, self._calls = buffers, calls
        self._transfers: dict[str, Iterator[Array]] = {
            name: itertools.chain.from_iterable(source) for name, source in sources.items()
        }
        self._rooms = {name: (sink.room(), 0) for name, sink in sinks.items()}
        self.run, self.loaded = 0, dict.fromkeys(sources, 0)

    def load(self, stream: Stream) -> Array:
        transfer = next(self._transfers[stream.name], None)
        if transfer is None:
            raise ran_dry(self._entry, stream.name, self.run)
        self.loaded[stream.name] += 1
        return np.array(transfer)

    def store(self, stream: Stream, values: Array) -> None:
        sink, (room, used) = self._sinks[stream.name], self._rooms[stream.name]
        if used == len(room):
            sink.commit(used)
            room, used = sink.room(), 0
        room[used] = values
        self._rooms[stream.name] = room, used + 1

    def commit(self) -> None:
        for name, (_, used) in self._rooms.items():
            self._sinks[name].commit(used)

    def entries(self, buffer: RemoteBuffer) -> Array:
        return self._buffers[buffer.name]

    def call(self, call: Call, inputs: Sequence[Array]) -> Sequence[Array]:
        return self._calls.carry_out(call, inputs)

    def read(self, variable: Variable) -> Array:
        array = self._tensors[variable.name]
        return array if variable.kind == "const" else array.copy()

    def write(self, variable: Variable, values: Array) -> None:
        self._tensors[variable.name][...] = values
