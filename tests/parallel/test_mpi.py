"""Real ranks, on this machine."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import ipuc
from tests.commands.support import IPURUN, LOOKUP, write

MPIEXEC = Path(sys.executable).with_name("mpiexec")
OWN_NETWORK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
if not shutil.which("unshare") or subprocess.run([*OWN_NETWORK, "true"]).returncode:
    OWN_NETWORK = []
MODEL = """
    replicas 4
    h2d_stream x: f32[3, 150]
    h2d_stream seed: u32[2]
    h2d_stream rate: f32[]
    d2h_stream loss: f32[]
    d2h_stream y: f32[6]
    var w: f32[150, 151] = normal(std=0.1)
    var v: f32[151] = normal(std=0.1)
    var seen: f32[] = 0
    graph main {
      train(adam(lr=host_load(rate)), micro_batches=2, shard_state=SHARDS) {
        virtual_graph(0) { h = tanh(dropout(host_load(x), seed=host_load(seed), p=0.1) @ w) }
        virtual_graph(1) { y = all_gather(h @ v, stride=2) }
        seen <- seen + h[0, 0]
        host_store(y, y)
        host_store(loss, identity_loss(y * y))
      }
    }
"""
MANIFEST = """
inputs: {x: x.npy, seed: {seeds: 1}, rate: {value: 0.01, cycle: true}}
epochs: 2
shuffle: 3
outputs: {loss: {keep: mean}, y: {rows: true}}
variables: {save: NAME.safetensors}
---
inputs: {x: x.npy, seed: {seeds: 2}, rate: {value: 0.01, cycle: true}}
outputs: {y: {file: NAME.npy}}
variables: {load: NAME.safetensors}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FI_PROVIDER", "shm")
    monkeypatch.setenv("UCX_TLS", "self,sm")


def launch(*commands, each=1):
    parts = [[":", "-n", str(each), *IPURUN, *command] for command in commands]
    line = [*OWN_NETWORK, MPIEXEC, "-hosts", "127.0.0.1", "-iface", "lo"]
    line += [word for part in parts for word in part][1:]
    return subprocess.run(line, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(("ranks", "shards"), [(2, "false"), (4, "true")])
def test_ranks_give_the_bits_of_one_process(ranks, shards):
    ipuc.compile(write("m.ipuir", MODEL.replace("SHARDS", shards))).save("m.ipux")
    np.save("x.npy", np.random.default_rng(0).normal(size=(72, 150)))
    one, many = (
        ["m.ipux", write(f"{name}.yaml", MANIFEST.replace("NAME", name)), "--json"]
        for name in ("one", "many")
    )
    wanted, found = subprocess.check_output([*IPURUN, *one], text=True), launch(many, each=ranks)
    assert (found.returncode, found.stderr) == (0, "")
    assert json.loads(found.stdout) == json.loads(wanted)
    for suffix in (".npy", ".safetensors"):
        assert Path(f"many{suffix}").read_bytes() == Path(f"one{suffix}").read_bytes()
    saved = load_file("many.safetensors")
    assert (saved["w"].shape, saved["seen"].shape) == ((150, 151), (4,))


def test_a_checkpoint_is_resumed_by_any_number_of_ranks():
    np.save("x.npy", np.random.default_rng(0).normal(size=(72, 150)))

    def train(name, *stages):
        for epochs, ranks in stages:
            text = MANIFEST.split("---")[0].replace("NAME", name).replace(": 2\n", f": {epochs}\n")
            manifest = write("m.yaml", f"{text}checkpoint: {{file: {name}.npz, every: 2}}")
            found = launch(["m.ipux", manifest, "--json", "--resume"], each=ranks)
            assert (found.returncode, found.stderr) == (0, "")
        return found.stdout, Path(f"{name}.safetensors").read_bytes()

    ipuc.compile(write("m.ipuir", MODEL.replace("SHARDS", "true"))).save("m.ipux")
    assert train("many", (1, 2), (2, 1), (3, 4)) == train("one", (3, 1))


@pytest.fixture
def lookup():
    text = LOOKUP.replace("table[host_load(i)]", "all_reduce(table[host_load(i)])")
    ipuc.compile(write("p.ipuir", text), replicas=2).save("p.ipux")
    write("good.yaml", "inputs: {i: [0, 1]}")


def test_a_fault_on_one_rank_ends_all(lookup):
    result = launch(["p.ipux", write("bad.yaml", "inputs: {i: [0, 7]}")], each=2)
    assert result.returncode == 1
    assert "p.ipuir:6" in result.stderr and "on rank 1" in result.stderr


def test_replicas_must_divide_over_the_ranks(lookup):
    result = launch(["p.ipux", "good.yaml"], each=3)
    assert result.returncode == 1
    assert "2 replicas cannot be shared evenly by 3 ranks" in result.stderr


def test_different_bundles_refuse_to_start(lookup):
    other = write("q.ipuir", Path("p.ipuir").read_text().replace("30", "31"))
    ipuc.compile(other, replicas=2).save("q.ipux")
    result = launch(["p.ipux", "good.yaml"], ["q.ipux", "good.yaml"])
    assert result.returncode == 1 and not result.stdout
    assert "different bundles" in result.stderr


def test_different_amounts_of_data_are_refused(lookup):
    more = write("more.yaml", "inputs: {i: [0, 1, 2, 0]}")
    result = launch(["p.ipux", "good.yaml"], ["p.ipux", more])
    assert result.returncode == 1
    assert "1 run of `main`" in result.stderr and "2 runs of `main`" in result.stderr


@pytest.mark.parametrize("end", ["os.kill(os.getpid(), 9)", "sys.exit(0)"])
def test_a_rank_that_dies_ends_all_and_the_saved_file_is_whole(end):
    text = """replicas 2
        host_function die()
        var n: i32[] = 0
        graph main {
          n <- n + all_reduce(1)
          if ((n > 9) & (replica_index() == 1)) { die() }
        }"""
    write("die.py", f"import os, sys\ndef die():\n    {end}\n")
    saving = "variables: {load: n.safetensors, save: n.safetensors}"
    write("m.yaml", f"runs: 2\nvariables: {{save: n.safetensors}}\n---\nruns: 99\n{saving}")
    result = launch([write("p.ipuir", text), "m.yaml", "--plugin", "die.py"], each=2)
    assert result.returncode != 0
    assert load_file("n.safetensors")["n"] == 4


def test_a_launch_without_the_extra_is_an_error(lookup):
    write("mpi4py.py", "raise ImportError('No module named mpi4py')")
    launched = os.environ | {"PMI_SIZE": "2", "PMI_RANK": "0"}
    result = subprocess.run([*IPURUN, "p.ipux", "good.yaml"], env=launched, capture_output=True)
    assert result.returncode == 1 and b"ipuc[mpi]" in result.stderr
