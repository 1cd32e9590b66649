"""The Python API."""

import multiprocessing
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ipuc
from tests.commands.support import ADD_MUL, write

N = 256

PROGRAM = f"""
h2d_stream x: f32[{N}, {N}]
h2d_stream i: i32[]
h2d_stream n: i32[]
d2h_stream y: f32[{N}, {N}]
d2h_stream picked: f32[]
d2h_stream counted: i32[]
var total: f32[{N}, {N}] = 0
var calls: i32[2] = [0, 10]

graph main {{
  x = host_load(x)
  host_store(picked, (x @ x)[host_load(i), 0])
  total <- total + x @ x
  calls <- calls + 1
  host_store(y, total)
}}

entry graph count {{
  left = host_load(n)
  while (left > 0) {{
    host_store(counted, left)
    left <- left - 1
  }}
}}

entry graph endless {{
  while (calls[0] >= 0) {{ total <- total @ total }}
}}
"""

INPUTS = {"x": np.eye(N, dtype=np.float32), "i": np.array(0, np.int32)}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    bundle = ipuc.compile(write(tmp_path_factory.mktemp("python") / "p.ipuir", PROGRAM))
    assert bundle.code.shared[0], "these tests need an entry that the workers share"
    return bundle


@pytest.fixture
def session(bundle):
    with ipuc.Session(bundle, threads=3) as session:
        yield session


def step(session):
    """Runs `main` once, and returns how often it has run."""
    y = session.run(INPUTS)["y"]
    np.testing.assert_array_equal(y, y[0, 0] * INPUTS["x"], strict=True)
    return y[0, 0]


def test_a_session_opens_a_bundle_its_file_or_a_program(tmp_path):
    bundle = ipuc.compile(ADD_MUL, params={"n": 3}, replicas=1)
    bundle.save("p.ipux")
    for program in bundle, "p.ipux", tmp_path / "p.ipux", ADD_MUL:
        with ipuc.Session(program) as session:
            outputs = session.run({"b": [4, 5, 6], "a": [1, 2, 3]})
        listed = [(name, array.tolist()) for name, array in outputs.items()]
        assert listed == [("total", [5, 7, 9]), ("product", [4, 10, 18])]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ipuc.Session("absent.ipux"), "cannot read absent.ipux"),
        (lambda: ipuc.Session(ADD_MUL, threads=0), "number of threads"),
        (lambda: ipuc.Session(ADD_MUL, threads=1.5), "number of threads"),
        (lambda: ipuc.compile(ADD_MUL, params={"m": 1}), "`m`"),
        (lambda: ipuc.compile(write("empty.ipuir", "")), "no entry to run"),
    ],
)
def test_a_wrong_call_is_an_error(call, message):
    with pytest.raises(ipuc.Error, match=message):
        call()


@pytest.mark.parametrize("from_file", [False, True])
def test_sessions_do_not_share_variables(bundle, from_file):
    bundle.save("p.ipux")
    program = "p.ipux" if from_file else bundle
    with ipuc.Session(program) as first, ipuc.Session(program) as second:
        first.variables["calls"] = [5, 5]
        assert [step(first), step(first), step(second)] == [1, 2, 1]
        assert first.variables["calls"].tolist() == [7, 7]
        assert second.variables["calls"].tolist() == [1, 11]
    assert ipuc.Session(program).variables["calls"].tolist() == [0, 10]


def test_outputs_are_the_callers_and_inputs_are_let_go(session):
    x = INPUTS["x"].copy()
    first = session.run(INPUTS | {"x": x})["y"]
    np.testing.assert_array_equal(x, INPUTS["x"])
    x = weakref.ref(x)
    assert x() is None
    first *= 5
    assert step(session) == 2
    session.close()
    assert first[0, 0] == 5


def test_arrays_of_one_shape_and_any_layout_give_one_result():
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    unaligned = np.frombuffer(b"\0" + values.tobytes(), np.float32, offset=1).reshape(2, 3)
    others = [np.asfortranarray(values), values.repeat(2, axis=1)[:, ::2], unaligned]
    others += [values.astype(dtype) for dtype in (">f4", "f8", "i4")]
    with ipuc.Session(ADD_MUL) as session:
        for a in [values, *others] * 2:
            total = session.run({"a": a, "b": values})["total"]
            np.testing.assert_array_equal(total, 2 * values, strict=True)
        for runs in 0, 1:
            total = session.run({"a": values, "b": values}, runs=runs)["total"]
            np.testing.assert_array_equal(total, 2 * values[:runs], strict=True)


def test_an_output_grows_as_the_data_demands(session):
    assert session.run({"n": 5000}, entry="count")["counted"].tolist() == [*range(5000, 0, -1)]
    assert step(session) == 1


def test_threads_take_turns_at_one_session(session):
    def work(_):
        diagonal = session.variables["total"].diagonal()
        assert (diagonal == diagonal[0]).all(), "a snapshot was taken during a run"
        return step(session)

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(work, range(40))) == [*range(1, 41)]


def test_a_session_goes_on_after_a_fault(session):
    for done in range(3):
        session.variables["total"] = done * INPUTS["x"]
        assert step(session) == done + 1
        with pytest.raises(ipuc.Error, match=rf"p.ipuir:13:\d+: error: .*\b{N + done}\b"):
            session.run(INPUTS | {"i": N + done})


def test_a_signal_handler_may_end_a_run_but_not_start_one(session):
    def handler(number, frame):
        if sys._getframe(1).f_globals["__name__"].startswith("ipuc.runtime"):
            signal.setitimer(signal.ITIMER_REAL, 0)
            session.run(INPUTS)

    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    try:
        with pytest.raises(ipuc.Error, match="this session is running"):
            session.run(entry="endless")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert step(session) == 1


def test_a_closed_session_keeps_only_its_variables(session):
    step(session)
    session.close()
    session.close()
    with pytest.raises(ipuc.Error, match="closed"):
        session.run(INPUTS)
    assert session.variables["calls"].tolist() == [1, 11]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.needs_cpu
def test_a_forked_process_has_its_own_copy(session):
    def child():
        assert step(session) == 2
        session.close()

    step(session)
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0
    assert step(session) == 2


@pytest.mark.parametrize("closes", [True, False])
@pytest.mark.needs_cpu
def test_no_thread_outlives_its_session(bundle, closes):
    before = set(threading.enumerate())
    session = ipuc.Session(bundle, threads=3)
    step(session)
    assert len(set(threading.enumerate()) - before) == 2
    if closes:
        session.close()
    else:
        del session
    assert set(threading.enumerate()) <= before


def test_python_exits_with_a_session_open(bundle):
    bundle.save("p.ipux")
    code = f"import ipuc; s = ipuc.Session('p.ipux', 3); s.run(dict(x=[[1] * {N}] * {N}, i=0))"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, b"")


def test_runs_and_sessions_leak_neither_memory_nor_threads():
    """In a process of its own, whose memory no other test has touched."""
    script = """if True:
        import gc, os, sys, numpy as np, ipuc
        def held():
            gc.collect()
            pages = int(open("/proc/self/statm").read().split()[1])
            threads, files = (len(os.listdir(f"/proc/self/{each}")) for each in ("task", "fd"))
            return pages * os.sysconf("SC_PAGE_SIZE"), threads, files
        def work(opens, runs):
            for number in range(opens):
                session = ipuc.Session("p.ipux", threads=2)
                session.run(inputs)
                if number % 2:
                    session.close()
            with ipuc.Session("p.ipux", threads=2) as session:
                for number in range(runs):
                    try:
                        session.run(inputs if number % 10 else inputs | {"i": 1000})
                    except ipuc.Error:
                        pass
        ipuc.compile("p.ipuir").save("p.ipux")
        inputs = {"x": np.ones((64, 64), np.float32), "i": np.int32(0)}
        work(20, 100)
        before = held()
        work(200, 10_000)
        print(*(b - a for a, b in zip(before, held())))
    """
    declarations = "h2d_stream x: f32[64, 64]\nh2d_stream i: i32[]\nd2h_stream y: f32[64, 64]"
    body = "host_store(y, tanh(host_load(x) @ w) + w[host_load(i)])"
    write("p.ipuir", f"{declarations}\nvar w: f32[64, 64] = normal()\ngraph main {{ {body} }}")
    growth, threads, files = map(
        int, subprocess.check_output([sys.executable, "-c", script]).split()
    )
    assert (threads, files) == (0, 0)
    assert growth < 1 << 20


@pytest.mark.needs_cpu
def test_idle_workers_sleep():
    def state(thread):
        return Path(f"/proc/self/task/{thread.native_id}/stat").read_text().rpartition(") ")[2][0]

    others = set(threading.enumerate())
    with ipuc.Session(write("p.ipuir", PROGRAM), threads=3) as session:
        session.run({"x": np.ones((N, N)), "i": 0})
        workers, deadline = set(threading.enumerate()) - others, time.monotonic() + 60
        assert len(workers) == 2
        while {*map(state, workers)} != {"S"}:
            assert time.monotonic() < deadline, "a worker spins for ever"


def test_each_call_looks_at_its_own_arrays():
    text = """h2d_stream x: f32[2, 2]
        d2h_stream y: f32[2, 2]
        graph main { host_store(y, host_load(x)) }"""
    x = np.arange(4, dtype=np.float32).reshape(2, 2)
    misaligned = np.frombuffer(b" " + x.tobytes(), x.dtype, offset=1).reshape(2, 2)
    others = x.T, x.view("i4"), x.astype(">f4"), x[None], np.stack([x, x]), x.tolist(), misaligned
    with ipuc.Session(ipuc.compile(write("p.ipuir", text))) as session:
        for other in others:
            session.run({"x": x})
            wanted = np.asarray(other).astype(np.float32)
            np.testing.assert_array_equal(session.run({"x": other})["y"], wanted, strict=True)
        for wrong in ({}, {"z": x}, {"x": x, "z": x}):
            session.run({"x": x})
            with pytest.raises(ipuc.Error):
                session.run(wrong)


def test_a_call_leaves_no_reference_behind():
    x = np.ones(1000, np.float32)
    with ipuc.Session(ipuc.compile(ADD_MUL, {"n": 1000})) as session:
        for inputs in [{"a": x, "b": x}, {"a": x, "b": x[::-1]}] * 2:
            before = sys.getrefcount(x)
            outputs = [*map(weakref.ref, session.run(inputs).values())]
            assert [each() for each in outputs] == [None, None]
            assert sys.getrefcount(x) == before


def test_inputs_outlast_a_run_that_empties_their_dictionary():
    text = """h2d_stream x: f32[4]
        d2h_stream y: f32[4]
        host_function f(zero: f32[]) -> f32[]
        graph main { host_store(y, f(zeros(f32[])) + host_load(x)) }"""
    inputs, seen = {}, []

    def f(zero):
        given = weakref.ref(inputs.pop("x"))
        seen.append(given() is not None)
        return zero

    with ipuc.Session(write("p.ipuir", text), functions={"f": f}) as session:
        for _ in range(2):
            inputs["x"] = np.ones(4, np.float32)
            assert session.run(inputs)["y"].tolist() == [1] * 4
    assert seen == [True, True]


_SCATTERED = """
import mmap, sys, numpy as np, ipuc

def reserve(size):
    block = mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
    return block, np.frombuffer(block, np.uint8).ctypes.data

bundle, kept = ipuc.compile(sys.argv[1]), []
for pages in range(1, 9):
    gap, _ = reserve(pages * mmap.PAGESIZE)
    large, address = reserve(4 << 30)
    for size in (mmap.PAGESIZE << shift for shift in range(12, -1, -1)):
        while (filler := reserve(size))[1] > address:
            kept.append(filler)
    gap.close()
    kept += large, ipuc.Session(bundle)
"""


def test_code_loads_where_free_addresses_lie_far_apart():
    text = "var x: f32[64] = 1\ngraph main { x <- exp(x) }"
    subprocess.run([sys.executable, "-c", _SCATTERED, write("p.ipuir", text)], check=True)
