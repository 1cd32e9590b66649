"""Machines written in Python, which hold sources and sinks to their contract."""

import numpy as np

from ipuc.bundle.ranks import ALONE
from ipuc.bundle.signature import Entry, Port, Signature
from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error


def port(dtype="f32", *shape, transfers=1, mixes_rows=None):
    return Port(TensorType(DType[dtype], shape), transfers, mixes_rows)


class FakeMachine:
    """Runs `body(load, store, variables)` once for each run of its entry, `main`."""

    def __init__(self, body, inputs, outputs, variables=None):
        self.body, self.files = body, ()
        self.arrays, self.ranks = variables or {}, ALONE
        self.variables = {name: [array] for name, array in self.arrays.items()}
        types = {name: TensorType.of(array) for name, array in self.arrays.items()}
        self.signature = Signature({"main": Entry("main", inputs, outputs)}, types)
        self.runs = 0
        self.windows = []

    def note_changes(self, variables):
        pass

    def bind_functions(self, functions):
        assert not functions

    def execute(self, entry, runs, sources, sinks, progress=None, again=None):
        assert set(sources) == set(entry.inputs)
        assert list(sinks) == list(entry.outputs)
        feeds = {name: self._transfers(sources[name], entry.inputs[name]) for name in sources}
        rooms, filled = {}, dict.fromkeys(sinks, 0)

        def store(name, value):
            if name not in rooms:
                rooms[name], filled[name] = sinks[name].room(), 0
                check_window(rooms[name], entry.outputs[name])
            rooms[name][filled[name]] = value
            filled[name] += 1
            if filled[name] == len(rooms[name]):
                sinks[name].commit(len(rooms.pop(name)))

        def load(name):
            loaded[name] += 1
            return next(feeds[name])

        done, loaded = 0, dict.fromkeys(sources, 0)
        while done < runs or (again and again(loaded)):
            self.body(load, store, self.arrays)
            self.runs += 1
            done += 1
            if progress:
                progress(done)
        for name in rooms:
            sinks[name].commit(filled[name])

    def close(self):
        self.body = None

    def _transfers(self, source, port):
        for window in source:
            check_window(window, port)
            self.windows.append(window)
            yield from window
        raise Error("an input ran dry")


def check_window(window, port):
    assert len(window) >= 1
    assert window.shape[1:] == port.type.shape
    assert window.dtype == port.type.dtype.numpy
    assert window.flags.c_contiguous
    assert window.flags.aligned


def echo(**inputs):
    """A machine that stores each transfer of an input `x` to the output `x_out`."""

    def body(load, store, variables):
        for name, port in inputs.items():
            for _ in range(port.transfers):
                store(f"{name}_out", load(name))

    return FakeMachine(body, inputs, {f"{name}_out": port for name, port in inputs.items()})


def accumulator():
    """A machine that adds each `x` to its variable `w`, and stores the sum to `y`."""

    def body(load, store, variables):
        variables["w"] += load("x")
        store("y", variables["w"])

    variables = {"w": np.zeros(2, np.float32), "step": np.zeros((), np.int32)}
    return FakeMachine(body, {"x": port("f32", 2)}, {"y": port("f32", 2)}, variables)


def until_zero():
    """A machine that copies `x` to `y` until it meets a zero."""

    def body(load, store, variables):
        while value := load("x"):
            store("y", value)

    stream = port("i32", transfers=None)
    return FakeMachine(body, {"x": stream}, {"y": stream})
