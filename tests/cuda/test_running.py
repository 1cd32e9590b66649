"""Streams, variables, faults and refusals, in graphs and with the host on the way."""

import gc
import os
import signal
import threading

import numpy as np
import pytest

import ipuc
from ipuc.bundle.ranks import Ranks
from ipuc.options import Options
from ipuc.runtime.cuda import driver
from ipuc.runtime.cuda.control import Control
from ipuc.session import open_machine, profiled_bundle
from ipuc.text.loader import parse
from tests.backend.harness import assert_agrees, compiled, execute
from tests.running import start

pytestmark = pytest.mark.usefixtures("gpu")

COUNTING = """h2d_stream x: i32[{0}]
d2h_stream y: i32[{0}]
var table: i32[100] = 1
var total: i32[{0}] = 0
graph main {{
  x = host_load(x)
  total <- flip(total) + table[x] * x
  host_store(y, total)
}}"""


def totals(xs, total=0):
    return [total := np.flip(total) + x for x in xs]


@pytest.mark.parametrize(("length", "runs"), [(3, 1001), (40_000, 37)])
def test_many_batches_keep_their_order(either_way, length, runs):
    xs = np.random.default_rng(0).integers(100, size=(runs, length), dtype=np.int32)
    with start(COUNTING.format(length), "native") as session:
        for first in (0, 7):
            session.variables["total"] = np.full(length, first)
            np.testing.assert_array_equal(session.run({"x": xs})["y"], totals(xs, first))
    np.testing.assert_array_equal(session.variables["total"], totals(xs, 7)[-1])


def test_a_fault_stops_the_batches_that_are_under_way(either_way):
    xs = np.ones((60, 40_000), np.int32)
    xs[21, [39_000, 999]], xs[22:, 0] = (100, -101), 200
    with start(COUNTING.format(40_000), "native") as session:
        with pytest.raises(ipuc.Error, match="index -101 is out of range"):
            session.run({"x": xs})
        assert set(session.variables["total"]) == {21}
        assert set(session.run({"x": xs[0]})["y"]) == {22}


@pytest.mark.parametrize(
    "rest",
    [
        "w <- host_load(a) @ u",
        "w <- reshape(all_gather(host_load(a)[:16]), [32, 32])",
        "n = zeros(i32[])\nwhile (n != i) { n <- (n + 1) % 4 }\nhost_store(y, n)",
    ],
)
def test_nothing_goes_on_after_a_failed_check(through_cublas, rest):
    text = f"""replicas 2
        h2d_stream i: i32[]
        h2d_stream a: f32[32, 32]
        d2h_stream y: i32[]
        var table: i32[4] = 1
        var u: f32[32, 32] = 1
        var w: f32[32, 32] = 0
        graph main {{
          i = host_load(i)
          host_store(y, table[i])
          {rest}
        }}"""
    machine = open_machine(compiled(parse(text)))
    assert "index 9" in execute(machine, 1, inputs={"i": [[9, 9]]}).fault[0]
    assert not np.any(machine.variables["w"])


def test_ctrl_c_lets_a_run_that_the_host_steers_end():
    text = """host_function poke(x: f32[]) -> f32[]
        var a: f32[] = 0
        var b: f32[] = 0
        graph main {
          a <- a + 1
          b <- b + poke(a)
        }"""

    def poke(a):
        if a == 3:
            os.kill(os.getpid(), signal.SIGINT)
        return 1

    with start(text, "native", functions={"poke": poke}) as session:
        with pytest.raises(KeyboardInterrupt):
            session.run(runs=10)
        assert session.variables["a"] == session.variables["b"] == 3


def test_the_whole_runs_before_an_input_runs_dry_are_made(either_way):
    machine = open_machine(compiled(parse(COUNTING.format(3))))
    fault = execute(machine, 9, inputs={"x": np.ones((7, 3), np.int32)}).fault
    assert fault == ("the input `x` ran dry in run 8", 6)
    assert machine.variables["total"][0].tolist() == [7] * 3


LOOPS = """h2d_stream x: i32[3000]
d2h_stream y: i32[3000]
var v: i32[3000] = 1
graph main {
  n = zeros(i32[])
  repeat(3) as i {
    v <- flip(v) + host_load(x) * i
    host_store(y, v)
    while (n < 2 * i) {
      n <- n + 1
      if (sum(v) % 2 == 0) { v <- flip(v) + n } else { v <- v - flip(v) * 2 }
      INNER
    }
    host_store(y, v + n)
  }
}"""


@pytest.mark.parametrize("inner", ["", "v <- v + host_load(x)\nhost_store(y, v)"])
@pytest.mark.parametrize("replicas", [1, 2])
def test_loops_and_branches_on_either_side(either_way, inner, replicas):
    assert_agrees(f"replicas {replicas}\n{LOOPS.replace('INNER', inner)}")


def test_what_follows_from_weights_is_made_again_when_they_change():
    text = "d2h_stream y: f32[]\nvar w: f32[64] = 2\ngraph main { host_store(y, 1 + sum(w * w)) }"
    with start(text, "native") as session:
        assert session.run()["y"] == 257
        session.variables["w"] = np.ones(64)
        assert session.run()["y"] == 65


def test_a_profile_has_each_wave(either_way, tmp_path):
    (path := tmp_path / "x.ipuir").write_text(COUNTING.format(40_000))
    machine = open_machine(profiled_bundle(path, Options(target="cuda")))
    execute(machine, 3, inputs={"x": np.ones((3, 40_000), np.int32)})
    costs = machine.profile.costs()
    assert len(costs) > 1 and all(each.calls == 3 and each.seconds > 0 for each in costs)


@pytest.mark.parametrize(
    ("limit", "memory"),
    [
        ("ipuc.runtime.cuda.driver.Device.free_bytes", "free memory on the .*"),
        ("ipuc.resources.memory_bytes", "memory"),
    ],
)
def test_too_little_memory_is_named_before_any_is_taken(monkeypatch, limit, memory):
    text = "d2h_stream y: f32[]\nvar w: f32[1000, 1000] = 2\ngraph main { host_store(y, sum(w)) }"
    bundle = compiled(parse(text))
    monkeypatch.setattr(limit, lambda *_: 1000)
    monkeypatch.delattr("ipuc.runtime.compiled.Tensors")
    with pytest.raises(ipuc.Error, match=rf"of {memory}, and there are 1,000. The largest:\s+`w`"):
        open_machine(bundle)


def test_no_run_is_queued_behind_a_slow_one(monkeypatch):
    """Or Ctrl-C would wait for it, or stop it half way."""
    steps, record, wait_for = [], driver.Device.record, Control.wait_for

    def recording(device, work):
        replay = record(device, work)
        return lambda: (steps.append("start"), replay())

    monkeypatch.setattr("ipuc.runtime.cuda.batches._BRIEF", 0)
    monkeypatch.setattr(driver.Device, "record", recording)
    monkeypatch.setattr(Control, "wait_for", lambda *x: (wait_for(*x), steps.append("wait")))
    with start(COUNTING.format(3), "native") as session:
        session.run({"x": np.ones((9, 3), np.int32)})
    assert steps.count("start") == 9 and "start start" not in " ".join(steps)


def test_what_the_target_lacks_is_refused(tmp_path):
    text = """remote_buffer table: f32[4] entries 3
        d2h_stream y: f32[4]
        graph main { host_store(y, remote_load(table, 1)) }"""
    with pytest.raises(ipuc.Error, match="cannot keep the remote buffer `table` in a file"):
        start(text, "native", buffer_files={"table": tmp_path / "t.npy"})
    assert not (tmp_path / "t.npy").exists()
    (ranks := Ranks()).count = 2
    with pytest.raises(ipuc.Error, match="cannot run on several ranks"):
        open_machine(compiled(parse(text)), ranks=ranks)


@pytest.mark.needs_gpu
@pytest.mark.parametrize("length", [4, 100_000, 50_000_000])
def test_ctrl_c_ends_an_endless_loop(length):
    text = f"""var v: f32[{length}] = 0
        var calls: i32[] = 0
        graph main {{ while (v[0] < 5) {{ v <- sin(flip(v)) + 1 }} }}
        entry graph other {{ calls <- calls + 1 }}"""
    with start(text, "native") as session:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            session.run()
        session.run(entry="other")
        assert session.variables["calls"] == 1


def test_a_session_serves_any_thread_and_lets_go_of_the_gpu(monkeypatch):
    gc.collect()
    close, closed = driver.Device.close, []
    monkeypatch.setattr(driver.Device, "close", lambda device: closed.append(close(device)))
    session = start(COUNTING.format(3), "native")
    (thread := threading.Thread(target=session.run, args=({"x": [1, 2, 3]},))).start()
    thread.join()
    assert session.variables["total"].tolist() == [1, 2, 3] and not closed
    del session, thread
    assert closed
