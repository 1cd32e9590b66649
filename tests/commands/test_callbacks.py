"""The four stream callbacks, and streams that overlap."""

import itertools
import subprocess
import sys
import threading

import numpy as np
import pytest

import ipuc
from tests.commands.support import SAMPLES, outputs, write
from tests.running import MACHINES, start

ONCE = "w <- w + host_load(x)\nhost_store(y, w)"
TWICE = f"repeat(2) {{\n{ONCE}\n}}"

machines = pytest.mark.parametrize("way", ["native", "reference"])
bodies = pytest.mark.parametrize(("body", "transfers"), [(ONCE, 1), (TWICE, 2)], ids=["1", "2"])
overlaps = pytest.mark.parametrize("overlap", ["", "overlap"])


def summing(body=ONCE, overlap=""):
    streams = f"h2d_stream x: f32[2] {overlap}\nd2h_stream y: f32[2] {overlap}"
    return f"{streams}\nvar w: f32[2] = 0\ngraph main {{\n{body}\n}}"


class Host:
    """Feeds 1, 2, 3 and so on from one array, which it spoils as soon as it may."""

    def __init__(self, declines=False):
        self.declines, self.numbers = declines, itertools.count(1)
        self.given, self.taken = np.zeros((2, 2), np.float32)
        self.inputs, self.outputs, self.results = [], [], []
        self.callbacks = ipuc.Callbacks(self.give, self.given_up, self.take, self.taken_up)

    def give(self, stream, is_prefetch):
        self.inputs.append("prefetch" if is_prefetch else "fetch")
        if is_prefetch and self.declines:
            return None
        self.given[...] = next(self.numbers)
        return self.given

    def given_up(self, stream):
        self.inputs.append("complete")
        self.given[...] = np.nan

    def take(self, stream):
        self.outputs.append(stream)
        return self.taken

    def taken_up(self, stream):
        self.outputs.append("complete")
        self.results.append(self.taken[0])


@machines
@bodies
@overlaps
def test_the_order_of_each_stream(way, body, transfers, overlap):
    session, runs = start(summing(body, overlap), way), 4 // transfers
    takes, declines, never = Host(), Host(declines=True), Host()
    for callbacks in (
        takes.callbacks,
        declines.callbacks,
        never.callbacks._replace(prefetch=False),
    ):
        session.variables["w"] = [0, 0]
        assert session.run(callbacks, runs=runs) == {}
    assert takes.inputs == ["fetch", "complete", *["prefetch", "complete"] * 3]
    assert declines.inputs == ["fetch", "complete", *["prefetch", "fetch", "complete"] * 3]
    assert never.inputs == ["fetch", "complete"] * 4
    for host in (takes, declines, never):
        assert host.outputs == ["y", "complete"] * 4
        assert host.results == [1, 3, 6, 10]


@machines
def test_nothing_is_asked_for_that_the_program_does_not_transfer(way):
    session, host = start(summing(f"if (w[0] < 2) {{\n{ONCE}\n}}"), way), Host()
    session.run(host.callbacks, runs=5)
    session.run(host.callbacks)
    assert host.inputs == ["fetch", "complete"] * 2
    assert host.results == [1, 3]


def test_a_runs_input_may_depend_on_the_output_before_it():
    y = np.ones(2)

    def on_input(stream, is_prefetch):
        return None if is_prefetch else y

    start(summing(), "native").run(ipuc.Callbacks(on_input, on_output=lambda _: y), runs=4)
    assert y.tolist() == [8, 8]


@machines
@bodies
@overlaps
def test_an_exception_reaches_the_caller_and_the_session_goes_on(way, body, transfers, overlap):
    session, threads = start(summing(body, overlap), way), threading.active_count()
    host, data = Host(), iter(np.ones((2, 2), np.float32))
    with pytest.raises(StopIteration):
        session.run(host.callbacks._replace(on_input=lambda *_: next(data)), runs=9)
    assert host.results == [1, 2]
    assert session.variables["w"].tolist() == [2, 2]
    for name in ipuc.Callbacks._fields[:4]:
        with pytest.raises(ZeroDivisionError):
            session.run(host.callbacks._replace(**{name: lambda *_: 1 / 0}), runs=9)
    assert threading.active_count() <= threads
    session.variables["w"] = [0, 0]
    assert session.run({"x": np.ones((2, 2, 2))})["y"][-1].tolist() == [4, 4]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"on_input": lambda *_: np.ones(3)}, r":5:.*`x` has the shape \[3\], but .* f32\[2\]"),
        ({"on_input": lambda *_: [1, "two"]}, r":5:.*`x` has 'two' at \[1\]"),
        ({"on_input": lambda *_: None}, r":5:.*gave None for `x`"),
        ({"on_input": None}, "`x` needs the callback `on_input`"),
        ({"on_input_complete": 3}, "`on_input_complete` must be a function, not 3"),
        ({"on_output": lambda _: np.ones((1, 2))}, r"shape \[1, 2\] for `y`, .* take f32\[2\]"),
        ({"on_output": lambda _: np.ones(2, int)}, "array of int64 .* for `y`"),
        ({"on_output": lambda _: np.broadcast_to(1.0, 2)}, "a read-only array"),
        ({"on_output": lambda _: [0, 0]}, "gave a list for `y`"),
    ],
)
def test_a_wrong_array_is_named(changes, message):
    with pytest.raises(ipuc.Error, match=message):
        start(summing(), "reference").run(Host().callbacks._replace(**changes))


@overlaps
def test_only_a_callback_on_the_runs_own_thread_may_read_variables(overlap):
    session = start(summing(overlap=overlap), "native")
    seen = []
    callbacks = Host().callbacks._replace(
        on_output_complete=lambda _: seen.append(session.variables["w"][0])
    )
    if overlap:
        with pytest.raises(ipuc.Error, match="runs beside the session"):
            session.run(callbacks, runs=2)
    else:
        session.run(callbacks, runs=2)
        assert seen == [1, 3]


def test_a_manifest_feeds_a_stream_that_overlaps(ipurun, monkeypatch):
    monkeypatch.setattr("ipuc.runtime.manifest.inputs.in_order", lambda array, *_: watched(array))
    threads = []

    def watched(array):
        for row in array:
            threads.append(threading.current_thread())
            yield row[np.newaxis]

    write("p.ipuir", summing(overlap="overlap"))
    write("m.yaml", "inputs: {x: [[1, 2], [3, 4], [5, 6]]}")
    assert outputs(ipurun("p.ipuir", "m.yaml", "--json"))["y"] == [[1, 2], [4, 6], [9, 12]]
    assert [each is threading.current_thread() for each in threads] == [True, False, False]


@pytest.mark.parametrize(
    "command", [["round_trip.py", "--trips", "3"], ["overlap_timing.py", "--runs", "1"]]
)
def test_the_samples_that_measure(command):
    script, *options = command
    printed = subprocess.check_output([sys.executable, SAMPLES / script, *options], text=True)
    assert "median" in printed or "overlapped" in printed


@pytest.mark.parametrize("way", MACHINES)
def test_host_code_cannot_set_a_variable_and_may_raise_anything(way):
    def set_variable():
        session.variables["n"] = 5

    def leave():
        raise GeneratorExit

    text = "var n: i32[] = 0\nhost_function f()\ngraph main {\n f()\n n <- n + 1 }"
    acts = [leave, set_variable, lambda: None]
    with start(text, way, functions={"f": lambda: acts.pop(0)()}) as session:
        with pytest.raises(GeneratorExit):
            session.run()
        with pytest.raises(ipuc.Error, match="in the middle of a run"):
            session.run()
        session.run()
        assert session.variables["n"] == 1
