"""`ipuc inspect`, and the model of Graphcore's chips."""

import json
from pathlib import Path

import numpy as np
import pytest

from ipuc.bundle.archive import read_bundle
from ipuc.devices import DEVICES
from ipuc.runtime import memory
from ipuc.runtime.native import NativeMachine
from tests.commands.support import ROOT, SAMPLES, write

LAYERS = """
param width = 30  # No CPU lays this out in blocks, whose gaps would count.
param remote = false
h2d_stream x: f32[16, width]
var a: f32[width, width] = 0.01
var b: f32[width, width] = 0.01

graph main {
  train(adam(lr=0.1), remote_state=remote) {
    identity_loss(tanh(host_load(x) @ a) @ b)
  }
}
"""


def facts_of(ipuc, *arguments):
    return json.loads(ipuc("inspect", *arguments, "--json").stdout)


@pytest.mark.parametrize(
    "arguments",
    [
        [SAMPLES / "digits.ipuir"],
        [SAMPLES / "pipeline.ipuir"],
        [SAMPLES / "remote_buffer.ipuir"],
        [ROOT / "benchmarks/programs/gpt.ipuir", "--ipus", 2],
    ],
    ids=lambda arguments: arguments[0].stem,
)
def test_the_planned_bytes_are_what_the_runtime_allocates(ipuc, arguments, monkeypatch):
    ipuc("compile", *arguments, "-o", "p.ipux")
    ipus, bundle = facts_of(ipuc, "p.ipux")["ipus"], read_bundle(Path("p.ipux"))
    sizes, allocate = [], memory.allocate
    monkeypatch.setattr(memory, "allocate", lambda n, why: sizes.append(n) or allocate(n, why))
    machine = NativeMachine(bundle, 1)
    held = [array for arrays in machine._tensors._arrays for array in arrays]
    sizes += [x.values.nbytes for x in bundle.tensors if any(x.values is each for each in held)]
    sizes += [machine.buffers[name].nbytes for name in machine.buffers]
    arenas = [kinds.pop("activations") + kinds.pop("stashes") for kinds in ipus]
    assert sum(sum(kinds.values()) for kinds in ipus) == sum(sizes)
    assert sum(-(-size // 4096) * 4096 for size in arenas) == machine._arena.nbytes


def test_bytes_by_kind_flops_and_the_largest_tensors(ipuc):
    facts = facts_of(ipuc, write("p.ipuir", LAYERS))
    (kinds,), weights = facts["ipus"], 2 * 30 * 30 * 4
    assert (kinds["weights"], kinds["optimiser state"]) == (weights, 2 * weights + 2 * 8)
    assert facts["entries"]["main"]["flops"] == 4 * 2 * 16 * 30 * 30  # Nothing needs the loss.
    assert {("a", "p.ipuir:5:5")} <= {(x["name"], x["span"]) for x in facts["largest"]}
    (kinds,) = facts_of(ipuc, "p.ipuir", "-D", "remote=true")["ipus"]
    assert kinds["remote"] == 2 * weights and kinds["optimiser state"] < 100


def test_a_program_that_does_not_fit_is_told_what_would_help(ipuc):
    large = [write("p.ipuir", LAYERS), "-D", "width=3584", "--device"]
    refused = ipuc("compile", *large, "gc2", status=1).stderr
    assert "does not fit" in refused and "`--ipus 2`" in refused and "remote_state" in refused
    assert not Path("p.ipux").exists()
    assert facts_of(ipuc, *large, "gc2", "--ipus", 2)["device"]["fits"]
    assert "(an estimate)" in ipuc("compile", *large, "bow").stderr
    assert Path("p.ipux").exists()


def test_the_models_error_is_what_the_docs_say():
    published = {
        (2048, 2): (13, 83, 165),
        (2048, 4): (5.7, 34, 53),
        (4096, 2): (18, 130, 205),
        (4096, 4): (7, 41, 54),
    }
    bow, errors = DEVICES["bow"], []
    for (m, itemsize), rates in published.items():
        for n, rate in zip((4, 64, 1024), rates, strict=True):
            errors.append(2e-12 * m * m * n / bow.product_seconds(1, m, n, m, itemsize) / rate - 1)
    page = (ROOT / "docs/inspecting.md").read_text(encoding="utf-8")
    assert f"{np.abs(errors).mean():.0%} on average" in page
    assert f"{min(errors):+.0%} to {max(errors):+.0%}" in page
    assert f"{bow.worst_tile(353_891_960) / 291_170 - 1:+.1%}" in page


def test_names_stay_text_on_a_terminal(ipuc):
    program = write("p.ipuir", "var `[bold]\\n\x1b[2J`: f32[2] = 0\ngraph main { }")
    shown = ipuc("inspect", program).stdout
    assert "[bold]" in shown and "\x1b" not in shown


def test_streams_count_and_a_serialised_product_needs_less(ipuc):
    def device(body, declarations):
        text = f"{declarations}\nd2h_stream y: f32[]\ngraph main {{ host_store(y, sum({body})) }}"
        return facts_of(ipuc, write("p.ipuir", text), "--device", "gc2")["device"]

    found = device("host_load(x)", "h2d_stream x: f32[16384, 16384]")
    assert not found["fits"] and found["advice"][0].startswith("cut `x`")
    declared = "h2d_stream x: f32[64, 6400]\nvar w: f32[6400, 6400] = 1"
    assert "serialized_matmul" in device("host_load(x) @ w", declared)["advice"][-1]
    assert device('serialized_matmul(host_load(x), w, "output_channels", 8)', declared)["fits"]


def test_a_pipelines_estimate_grows_by_a_cycle_for_each_micro_batch(ipuc):
    stages = "\n".join(f"virtual_graph({n}) {{ x <- x @ x }}" for n in range(4))
    text = "param n = 1\nh2d_stream x: f32[1024, 1024]\nd2h_stream y: f32[1024, 1024]\n"
    text += f"graph main {{ pipeline(n) {{\nx = host_load(x)\n{stages}\nhost_store(y, x)\n}} }}"
    options = write("p.ipuir", text), "--device", "bow"
    found = [facts_of(ipuc, *options, "-D", f"n={n}")["device"] for n in range(3, 8)]
    steps = np.diff([each["estimated_seconds"]["main"] for each in found])
    assert steps == pytest.approx(steps[-1], rel=0.5)
