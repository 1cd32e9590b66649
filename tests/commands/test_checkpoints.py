"""`checkpoint:` and `--resume`, and runs that are stopped from outside."""

import os
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from ipuc.runtime.manifest.checkpoints import read_place, write_checkpoint
from tests.commands.support import IPURUN, outputs, write

KILLS = int(os.environ.get("IPUC_KILLS", "4"))
STORED = Path(__file__).parent / "bundles"

MODEL = """
replicas 2
h2d_stream x: f32[4, 8]
h2d_stream slot: i32[]
h2d_stream extra: f32[]
d2h_stream loss: f32[]
d2h_stream total: f64[]
d2h_stream some: f32[8]
d2h_stream last: f32[]
remote_buffer table: f32[8] entries 5
var w: f32[8, 8] = normal(std=0.3)

graph main {
  slot = host_load(slot)
  old = remote_load(table, slot)
  train(adam(lr=1e-3)) {
    h = tanh(dropout(host_load(x), p=0.2) @ w + old)
    loss = identity_loss(mean(h * h))
    remote_store(table, slot, 0.5 * old + h[0])
    host_store(loss, loss)
    host_store(total, cast(loss, f64) / 3)
    host_store(some, old)
    host_store(last, loss)
  }
}

entry graph drain {
  if (all_reduce(sum(w)) < 1e9) { w <- w + host_load(extra) }
}
"""

MANIFEST = """
inputs: {x: x.npy, slot: {random: uniform, high: 5}}
epochs: EPOCHS
shuffle: 1
outputs:
  loss: loss.npy
  total: {keep: sum, file: total.npy}
  some: {keep: {every: 7}, file: some.npy}
  last: {keep: final, file: last.npy}
checkpoint: {file: first.safetensors, every: EVERY}
---
entry: drain
inputs: {extra: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]}
checkpoint: {file: second.npz, every: 2}
variables: {save: w.safetensors}
"""

COUNTER = """
h2d_stream step: f32[]
d2h_stream y: f32[]
var total: f32[] = 0
graph main {
  total <- total + host_load(step)
  host_store(y, total)
}
"""


def manifest(epochs, every):
    np.save("x.npy", np.random.default_rng(0).normal(size=(40, 8)))
    return write("m.yaml", MANIFEST.replace("EPOCHS", str(epochs)).replace("EVERY", str(every)))


def results():
    """What the manifest wrote, which is then removed."""
    names = ["loss.npy", "total.npy", "some.npy", "last.npy", "w.safetensors"]
    found = {name: Path(name).read_bytes() for name in names}
    for name in [*names, "first.safetensors", "second.npz"]:
        Path(name).unlink()
    return found


def counting(steps, more=""):
    text = f"inputs: {{step: {steps}}}\ncheckpoint: {{file: c.safetensors, every: 2}}\n{more}"
    return write("p.ipuir", COUNTER), write("m.yaml", text)


def start(*arguments):
    return subprocess.Popen(
        [*IPURUN, *arguments],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for_a_save(process, path="first.safetensors"):
    def version():
        return os.path.exists(path) and os.stat(path).st_mtime_ns

    before = version()
    while version() == before and process.poll() is None:
        time.sleep(0.001)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_run_that_is_stopped_at_random_ends_with_the_same_bits(ipuc, ipurun, number):
    ipuc("compile", write("p.ipuir", MODEL))
    ipurun("p.ipux", manifest(600 * KILLS, 10**9))
    wanted, chance, stops = results(), random.Random(number), 0
    manifest(600 * KILLS, 53)
    for _ in range(KILLS):
        with start("p.ipux", "m.yaml", "--resume") as process:
            wait_for_a_save(process)
            time.sleep(chance.uniform(0, 0.01))
            process.send_signal(number)
            assert process.wait() in (0, -number, 128 + number), process.stderr.read()
            stops += process.returncode != 0
    assert stops > KILLS / 2
    ipurun("p.ipux", manifest(600 * KILLS, 1000), "--resume")
    assert results() == wanted
    assert not list(Path().glob(".*.part")) and not list(Path().glob(".*lock"))


@pytest.mark.parametrize(
    "engine",
    [
        [],
        ["--reference"],
        ["--check"],
        pytest.param(["--buffer-file=table=t.npy"], marks=pytest.mark.needs_cpu),
    ],
)
def test_more_epochs_go_on_from_a_finished_checkpoint(ipurun, engine):
    def run(epochs, *options):
        ipurun(write("p.ipuir", MODEL), manifest(epochs, 4), *engine, *options)

    run(3)
    wanted = results()
    Path("t.npy").unlink(missing_ok=True)
    run(2)
    Path("second.npz").unlink()
    run(3, "--resume")
    assert results() == wanted


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_the_run_that_it_has_come_to(number):
    program, _ = counting(0)
    text = (
        "inputs: {step: {value: 1, cycle: true}}\nruns: 1000000000000\noutputs: {y: {keep: final}}"
    )
    with start(program, write("m.yaml", f"{text}\ncheckpoint: c.safetensors")) as process:
        wait_for_a_save(process, "c.safetensors")
        time.sleep(0.005)
        process.send_signal(number)
        message = process.stderr.read()
    runs = read_place(Path("c.safetensors")).runs
    assert process.returncode == 128 + number
    assert load_file("c.safetensors")["total"] == min(runs, 2**24)
    assert not runs or f"`--resume` goes on after {runs} run" in message


@pytest.mark.parametrize("engine", [[], ["--reference"]])
def test_sigterm_ends_one_endless_run_and_the_checkpoint_stays(engine):
    text = "var n: f32[] = 0\ngraph main {\nn <- n + 1\nwhile (n > 2) { n <- n + 1 }\n}"
    arguments = (
        write("p.ipuir", text),
        write("m.yaml", "runs: 3\ncheckpoint: {file: c.npz, every: 2}"),
    )
    with start(*arguments, *engine) as process:
        while not (Path("c.npz").exists() and read_place(Path("c.npz")).runs):
            time.sleep(0.01)
        process.terminate()
        assert process.wait(60) == 143
    assert np.load("c.npz")["n"] == 2


def test_a_new_start_loses_no_checkpoint(ipurun):
    ipurun(*counting([1, 2, 3]))
    finished = Path("c.safetensors").read_bytes()
    assert "NaN" in ipurun(*counting("[5, 5, 5, .nan]"), status=1).stderr
    assert Path("c.old.safetensors").read_bytes() == finished
    assert load_file("c.safetensors")["total"] == 10
    assert "unfinished work: 2 of 4 runs" in ipurun("p.ipuir", "m.yaml", status=1).stderr
    resumed = ipurun(*counting([5, 5, 5, 1]), "--resume", "--json")
    assert outputs(resumed) == {"y": [5, 10, 15, 16]}


def test_its_variables_can_be_loaded(ipurun):
    ipurun(*counting([1, 2, 3]))
    loading = write("l.yaml", "inputs: {step: 1}\nvariables: {load: c.safetensors}")
    assert outputs(ipurun("p.ipuir", loading, "--json")) == {"y": 7}


@pytest.mark.parametrize(
    ("steps", "more", "message"),
    [
        ([1, 2], "", "the input `step` changed from f32[], 3 transfers to f32[], 2 transfers"),
        ([1, 2, 3], "shuffle: 1", "`shuffle` changed"),
        ([1, 2, 3], "outputs: {y: {keep: sum}}", "the output `y` changed"),
        ("{value: [1, 2, 3], shuffle: false}", "", "to f32[], 3 transfers, unshuffled"),
        ([1, 2, 3], "runs: 2\nepochs: 2", "the runs in an epoch changed from 3 to 2"),
        ([1, 2, 3], "runs: 2", "at run 3, past the 2"),
        ([1, 2, 3], "variables: {save: c.safetensors}", "would overwrite"),
    ],
)
def test_other_work_is_not_resumed(ipurun, steps, more, message):
    ipurun(*counting([1, 2, 3]))
    before = Path("c.safetensors").read_bytes()
    assert message in ipurun(*counting(steps, more), "--resume", status=1).stderr
    assert Path("c.safetensors").read_bytes() == before


def test_an_earlier_document_cannot_grow(ipurun):
    program, _ = counting(0)
    text = "inputs: {step: 1}\nepochs: N\n---\ninputs: {step: 1}\ncheckpoint: c.npz"
    ipurun(program, write("m.yaml", text.replace("N", "1")))
    refused = ipurun(program, write("m.yaml", text.replace("N", "2")), "--resume", status=1)
    assert "document 1 changed" in refused.stderr


def test_a_document_that_could_not_run_again_needs_a_checkpoint(ipurun):
    ipurun(*counting([1], "variables: {save: w.npz}"))
    again = "---\ninputs: {step: 1}\nvariables: {load: w.npz, save: w.npz}"
    assert "a `checkpoint` too" in ipurun(*counting([1], again), status=1).stderr
    ipurun(*counting([1], f"{again}\ncheckpoint: d.npz"))
    ipurun("p.ipuir", "m.yaml", "--resume")
    assert np.load("w.npz")["total"] == 2


@pytest.mark.needs_cpu
def test_a_remote_buffer_is_guarded_as_a_variable_is(ipurun):
    def run(steps, *options, more="", status=1):
        _, manifest = counting(steps, more)
        body = "remote_store(t, 0, host_load(step), add=true)"
        text = f"h2d_stream step: f32[]\nremote_buffer t: f32[] entries 1\ngraph main {{ {body} }}"
        return ipurun(write("p.ipuir", text), manifest, *options, status=status).stderr

    assert "is left as it was" in run("[1, 2, .nan]", "--buffer-file=t=t.npy")
    np.save("other.npy", np.float32([77]))
    assert "in t.npy to" in run([1, 2, 3], "--resume", "--buffer-file=t=other.npy")
    run([1, 2, 3], "--resume", "--buffer-file=t=t.npy", status=0)
    assert [np.load(name).item() for name in ("t.npy", "other.npy")] == [6, 77]


@pytest.mark.parametrize("options", [[], ["--resume"]])
def test_a_checkpoint_that_another_process_uses_is_refused(ipurun, options):
    program, _ = counting(0)
    text = "inputs: {step: {value: 1, cycle: true}}\noutputs: {y: {keep: final}}\nruns: "
    endless = write("endless.yaml", f"{text}1000000000000\ncheckpoint: c.safetensors")
    short = write("m.yaml", f"{text}3\ncheckpoint: ./c.safetensors")
    with start(program, endless) as process:
        try:
            wait_for_a_save(process, "c.safetensors")
            refusal = ipurun(program, short, *options, status=1).stderr
        finally:
            process.terminate()
    assert "c.safetensors is in use by another process" in refusal
    assert read_place(Path("c.safetensors")).wanted == 10**12


def test_a_signal_during_a_save_ends_the_work_after_it(ipurun, monkeypatch):
    def slowly(*arguments):
        signal.raise_signal(signal.SIGTERM)
        time.sleep(0.5)
        write_checkpoint(*arguments)

    monkeypatch.setattr("ipuc.runtime.manifest.resuming.write_checkpoint", slowly)
    ipurun(*counting([1, 2, 3]), status=143)
    assert read_place(Path("c.safetensors")).runs == 0


def test_a_changed_bit_is_refused_and_a_trace_spares_the_file(ipurun):
    ipurun(*counting([1, 2, 3]))
    assert (
        "would overwrite" in ipurun("p.ipuir", "m.yaml", "--trace=c.safetensors", status=1).stderr
    )
    whole = (path := Path("c.safetensors")).read_bytes()
    path.write_bytes(whole.replace(np.float32(6).tobytes(), np.float32(24).tobytes()))
    assert "checksum is wrong" in ipurun("p.ipuir", "m.yaml", "--resume", status=1).stderr


def test_a_file_that_is_no_checkpoint_stays(ipurun):
    ipurun(write("p.ipuir", COUNTER), write("s.yaml", "runs: 0\nvariables: {save: c.safetensors}"))
    assert "is not a checkpoint" in ipurun(*counting([1]), status=1).stderr
    assert "needs a manifest with" in ipurun("p.ipuir", "s.yaml", "--resume", status=1).stderr
    os.truncate("c.safetensors", 20)
    assert "is damaged" in ipurun(*counting([1]), "--resume", status=1).stderr


@pytest.mark.parametrize("name", ["c.safetensors", "c.npz"])
def test_a_full_disk_leaves_the_last_checkpoint(ipuc, name):
    ipuc("compile", write("p.ipuir", COUNTER))
    text = f"inputs: {{step: {[1] * 3000}}}\ncheckpoint: {{file: {name}, every: 1000}}"
    ended = subprocess.run(
        [*IPURUN, "p.ipux", write("m.yaml", text)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)),
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 1 and f"cannot write {name}" in ended.stderr
    assert read_place(Path(name)).runs == 2000
    assert sorted(os.listdir()) == [name, "m.yaml", "p.ipuir", "p.ipux"]


def test_a_checkpoint_of_format_1_keeps_opening(ipurun):
    """It was made by this manifest with `runs: 2`."""
    shutil.copy(STORED / "format-1.safetensors", "c.safetensors")
    text = "inputs: {x: [[1, 1, 1], [2, 2, 2], [3, 3, 3]]}\ncheckpoint: c.safetensors"
    resumed = ipurun(STORED / "format-1.ipuir", write("m.yaml", text), "--resume")
    assert "1 run, after the checkpoint's 2" in resumed.stdout
    again = ipurun(STORED / "format-1.ipux", "m.yaml", "--resume", "--json")
    assert outputs(again) == {"y": [[2, 3, 4], [4, 5, 6], [7, 8, 9]]}
