"""Running an entry through PopART's four stream callbacks.

Each transfer is copied between the caller's array and one of our own. So an array is the caller's
again as soon as its completion is called, and may serve any number of streams.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ipuc.arrays import convert, position
from ipuc.bundle.signature import Entry, Machine, Port, Source
from ipuc.dtypes import Array
from ipuc.errors import Error
from ipuc.runtime.native import NativeMachine, ShortCut
from ipuc.runtime.overlap import Lane, Outcome, at_once


class Callbacks(NamedTuple):
    """Each is given the name of a stream. Those that a program has no use for may be left out."""

    on_input: Callable[[str, bool], Any] | None = None
    """Gives the next transfer. Its second argument is true for a prefetch, which None declines."""
    on_input_complete: Callable[[str], object] | None = None
    """The array has been read, and may be used again."""
    on_output: Callable[[str], Array] | None = None
    """Gives the array to fill."""
    on_output_complete: Callable[[str], object] | None = None
    """The array is full."""
    prefetch: bool = True


class CallbackRunner:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._direct: dict[str, ShortCut | None] = {}

    def run(self, callbacks: Callbacks, entry: Entry, runs: int) -> None:
        _check(callbacks, entry)
        if entry.name not in self._direct:
            self._direct[entry.name] = self._bind(entry)
        direct, lanes = self._direct[entry.name], list[Lane]()

        def lane_of(port: Port) -> Lane | None:
            if not port.overlap:
                return None
            lanes.append(Lane(self._machine))
            return lanes[-1]

        inputs = [_Input(callbacks, *each, lane_of(each[1]), runs) for each in entry.inputs.items()]
        outputs = [_Output(callbacks, *each, lane_of(each[1])) for each in entry.outputs.items()]
        try:
            # A run at a time: native code tells that an output is written only at its next visit.
            for _ in range(runs):
                if direct:
                    results = direct({each.name: each.take() for each in inputs})
                    assert results is not None
                    for output in outputs:
                        output.give(results[output.name])
                else:
                    self._through_windows(entry, inputs, outputs)
            for output in outputs:
                output.finish()
        finally:
            for lane in lanes:
                lane.close()

    def _bind(self, entry: Entry) -> ShortCut | None:
        """Where a run makes one transfer on each stream, it needs no visit to the host."""
        ports = {**entry.inputs, **entry.outputs}
        is_once = all(port.transfers == 1 for port in ports.values())
        if not (isinstance(self._machine, NativeMachine) and is_once):
            return None
        return self._machine.bind(entry, 1, {name: p.together.shape for name, p in ports.items()})

    def _through_windows(self, entry: Entry, inputs: list[_Input], outputs: list[_Output]) -> None:
        sources = {each.name: each.windows() for each in inputs}
        try:
            self._machine.execute(entry, 1, sources, {each.name: each for each in outputs})
        except _Carried as carried:
            error = carried.error
        else:
            return
        raise error


class _Carried(Exception):
    """Takes an exception through iterators, which would mistake a `StopIteration` for their end."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class _Input:
    def __init__(
        self, callbacks: Callbacks, name: str, port: Port, lane: Lane | None, runs: int
    ) -> None:
        self._callbacks, self.name, self._port = callbacks, name, port
        self._start = lane.start if lane else at_once
        # Nothing is asked for that may never be loaded.
        self._prefetches = (
            runs * (port.transfers or 0) * port.share.replicas - 1 if callbacks.prefetch else 0
        )
        self._ahead: Outcome[Array | None] | None = None

    def take(self) -> Array:
        if self._port.share.replicas == 1:
            return self._take_one()
        return np.stack([self._take_one() for _ in self._port.share.own])

    def _take_one(self) -> Array:
        transfer = self._ahead() if self._ahead else None
        if transfer is None:
            transfer = self._fetch(False)
        if transfer is None:
            message = f"`on_input` gave None for `{self.name}`, which is no longer a prefetch"
            raise Error(message, self._port.loaded_at, hint=f"return {self._port.type}")
        self._ahead = self._start(self._fetch, True) if self._prefetches > 0 else None
        self._prefetches -= 1
        return transfer

    def windows(self) -> Source:
        """The first is empty, so that a transfer is not asked for until a load needs it."""
        yield np.empty((0, *self._port.together.shape), self._port.type.dtype.numpy)
        try:
            while True:
                yield self.take()[np.newaxis]
        except Exception as error:
            raise _Carried(error) from None

    def _fetch(self, is_prefetch: bool) -> Array | None:
        on_input, on_complete = self._callbacks[:2]
        assert on_input
        data, type = on_input(self.name, is_prefetch), self._port.type
        if data is None:
            return None
        if not (
            data.__class__ is np.ndarray
            and data.dtype == type.dtype.numpy
            and data.shape == type.shape
        ):
            data = self._converted(data)
        transfer: Array = data.copy()
        if on_complete:
            on_complete(self.name)
        return transfer

    def _converted(self, data: object) -> Array:
        type, what = self._port.type, f"what `on_input` gave for `{self.name}`"
        try:
            array = convert(data, type.dtype, what)
        except Error as error:
            raise error.at(self._port.loaded_at) from None
        if array.shape != type.shape:
            message = f"{what} has the shape {position(array.shape)}, but the stream is {type}"
            raise Error(message, self._port.loaded_at, hint="give one transfer at each call")
        return array


class _Output:
    """A `Sink`, whose windows hold one transfer."""

    def __init__(self, callbacks: Callbacks, name: str, port: Port, lane: Lane | None) -> None:
        self._callbacks, self.name, self._type, self._lane = callbacks, name, port.type, lane
        self._together = port.together.shape
        self._behind: Outcome[None] | None = None

    def give(self, transfers: Array) -> None:
        if transfers.ndim == self._type.rank:
            return self._give_one(transfers)
        for replica in range(len(transfers)):
            self._give_one(transfers[replica, ...])
        return None

    def _give_one(self, transfer: Array) -> None:
        if self._lane is None:
            self._deliver(transfer)
            return
        self.finish()
        self._behind = self._lane.start(self._deliver, transfer)

    def finish(self) -> None:
        if self._behind:
            self._behind()

    def room(self) -> Array:
        self._window = np.empty((1, *self._together), self._type.dtype.numpy)
        return self._window

    def commit(self, count: int) -> None:
        if count:
            self.give(self._window[0, ...])

    def _deliver(self, transfer: Array) -> None:
        on_output, on_complete = self._callbacks[2:4]
        assert on_output
        array = on_output(self.name)
        if not (
            isinstance(array, np.ndarray)
            and array.shape == transfer.shape
            and (array.dtype == transfer.dtype or np.can_cast(transfer.dtype, array.dtype))
            and array.flags.writeable
        ):
            message = f"`on_output` gave {_describe(array)} for `{self.name}`"
            hint = "return a NumPy array that can be written, with room for one transfer"
            raise Error(f"{message}, which cannot take {self._type}", hint=hint)
        array[...] = transfer
        if on_complete:
            on_complete(self.name)


def _describe(array: object) -> str:
    if not isinstance(array, np.ndarray):
        return "None" if array is None else f"a {type(array).__name__}"
    access = "an" if array.flags.writeable else "a read-only"
    return f"{access} array of {array.dtype} with the shape {position(array.shape)}"


def _check(callbacks: Callbacks, entry: Entry) -> None:
    for name, function in zip(Callbacks._fields, callbacks[:4], strict=False):
        if not (function is None or callable(function)):
            raise Error(f"`{name}` must be a function, not {function!r}")
    if entry.inputs and not callbacks.on_input:
        raise Error(f"the input `{next(iter(entry.inputs))}` needs the callback `on_input`")
    if entry.outputs and not callbacks.on_output:
        raise Error(f"the output `{next(iter(entry.outputs))}` needs the callback `on_output`")
