import random

import numpy as np
import pytest

import ipuc
from ipuc.schedule.steps import Concurrent, walk
from ipuc.text.loader import parse
from ipuc.transforms.autodiff import autodiff
from ipuc.transforms.pipeline import pipeline
from tests.backend.harness import assert_agrees, scheduled
from tests.commands.support import ROOT
from tests.running import printed, start

PRELUDE = """
    h2d_stream x: f32[48, 48]
    h2d_stream other: f32[48, 48]
    d2h_stream y: f32[48, 48]
    d2h_stream z: f32[48, 48]
    var w: f32[48, 48] = normal(std=0.1)
    var state: f32[48, 48] = 0
    remote_buffer ring: f32[48, 48] entries 2
    graph layer(h) { return tanh(h @ w) }
"""


def program(body):
    return f"{PRELUDE}graph main {{\n{body}\n}}".replace("; ", "\n")


def on(*bodies):
    return "; ".join(f"virtual_graph({ipu}) {{ {body} }}" for ipu, body in enumerate(bodies))


def overlaps(text):
    return any(isinstance(step, Concurrent) for step in walk(scheduled(text).plans["main"].steps))


def assert_means_a_loop(text):
    assert_agrees(text, tolerance=1e-5)
    assert_agrees(printed(text, "pipeline", "pipeline"), tolerance=1e-5)


def random_stages(seed):
    """Any stage may touch any value, stream, variable or buffer, on any IPU."""
    choose, names, lines = random.Random(seed).choice, ["carried"], []
    for number in range(choose([2, 4, 7])):
        a, b = choose(names[-2:]), choose([*names, "w", "state"])
        new, stream = f"v{number}", choose(["x", "other"])
        values = [f"layer({a})", f"{a} + host_load({stream})", f"{a} * cast(i, f32) - {b}"] * 2
        values += [f"dropout({a}, p=0.5)", "remote_load(ring, i % 2)", f"ipu_copy({a}, 1)"]
        effects = ["", "", f"host_store({choose('yz')}, {new})", f"state <- {new} / 2"]
        effects += [f"carried, spare <- spare, sin({new})", f"remote_store(ring, 0, {new})"]
        effects += [f"if (i > 1) {{ spare <- spare + {new} }}"]
        line = f"{new} = {choose(values)}; {choose(effects)}"
        ipu = choose([number, number // 2, number % 2, None])
        lines.append(line if ipu is None else f"virtual_graph({ipu}) {{ {line} }}")
        names.append(new)
    lines.append(f"host_store(z, {names[-1]})")
    loop = f"pipeline({choose([0, 1, 2, 3, 9])}) as i {{ {'; '.join(lines)} }}"
    return program(f"carried = host_load(x); spare = w; {loop}; host_store(y, carried + spare)")


@pytest.mark.parametrize("seed", range(30))
def test_a_pipeline_means_its_loop(seed):
    assert_means_a_loop(random_stages(seed).replace("f32", "f64"))  # Some are chaotic.


def test_stages_run_at_the_same_time_in_arenas_of_their_own():
    stages = on("a = layer(layer(host_load(x)))", "host_store(y, layer(layer(a)))")
    text = program(f"pipeline(9) {{ {stages} }}")
    assert overlaps(text)
    assert not overlaps(text.replace("pipeline(9)", 'pipeline(9, schedule="sharded")'))
    assert all(scheduled(text).arenas) and len(scheduled(text).arenas) == 2
    assert all(word in printed(text, "pipeline") for word in ("fill", "steady", "flush", "stash"))


def test_a_pipeline_that_is_spelled_out_overlaps_too():
    """As PopXL's own tests write one: load, compute on every IPU, copy, store."""
    both = on("a = layer(loaded)", "b = layer(arrived)")
    text = program(f"""virtual_graph(0) {{ first = layer(host_load(x)) }}
        arrived = ipu_copy(first, 1)
        repeat(5) {{ in_sequence {{
          loaded = host_load(x); {both}; arrived <- ipu_copy(a, 1); host_store(y, b)
        }} }}
        virtual_graph(1) {{ host_store(y, layer(arrived)) }}""")
    assert overlaps(text)
    x = np.random.default_rng(0).normal(size=(6, 48, 48))
    with start(text, "native", 2) as session:
        w = session.variables["w"]
        np.testing.assert_allclose(session.run({"x": x})["y"], np.tanh(np.tanh(x @ w) @ w), 0, 1e-5)


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ("a = layer(state + host_load(x))", "state <- layer(a)", "needs `state`"),
        ("a = layer(host_load(x))", "host_store(y, layer(a + host_load(x)))", "h2d_stream `x`"),
        ("a = layer(remote_load(ring, 0))", "remote_store(ring, 0, layer(a) + 1)", "`ring`"),
    ],
)
def test_what_forbids_overlap_is_named(first, second, reason):
    text = program(f"pipeline(5) {{ {on(first, second)} }}")
    (remark,) = pipeline(autodiff(parse(text))).remarks
    assert reason in remark.message and remark.span
    assert not overlaps(text)
    assert_means_a_loop(text)


def test_transfers_are_still_counted_once_it_is_printed():
    text = program(
        f"pipeline(2) {{ {on('a = host_load(x)', 'b = -a', 'c = -b', 'host_store(y, c)')} }}"
    )
    with start(text, "pipeline") as session:
        entry = session._machine.signature.entries["main"]
    assert entry.inputs["x"].transfers == entry.outputs["y"].transfers == 2


def test_missing_copies_are_added_and_state_follows_its_weights():
    text = """h2d_stream x: f32[4, 8]
        var a: f32[8, 8] = 1
        var b: f32[8, 2] = 1
        graph main { train(adam()) {
          virtual_graph(0) { h = host_load(x) @ a }
          virtual_graph(1) { identity_loss(h @ b) }
        } }"""
    (entry,) = pipeline(autodiff(parse(text))).entries
    ipus = {
        v.name: n.marks[0].attributes["ipu"] for n in entry.body.nodes if n.marks for v in n.outputs
    }
    assert (ipus["a.adam.exp_avg"], ipus["b.adam.exp_avg"]) == (0, 1)
    assert printed(text, "pipeline").count("ipu_copy(") == 2


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("virtual_graph(-1) { }", "needs an IPU from 0"),
        (
            "virtual_graph(0, stage=1) { a = -w }; virtual_graph(1, stage=0) { state <- -a }",
            "later",
        ),
        ("virtual_graph(0, stage=0) { a = -w }; virtual_graph(1, stage=0) { state <- -a }", "both"),
    ],
)
@pytest.mark.parametrize("way", ["native", "reference"])
def test_impossible_placements(body, message, way):
    with pytest.raises(ipuc.Error, match=message) as caught:
        start(program(f"pipeline(4) {{ {body} }}"), way)
    assert caught.value.span


@pytest.mark.parametrize("ipus", [2, 3])
@pytest.mark.parametrize("name", ["gpt", "lstm", "mlp_deep"])
def test_a_program_cuts_itself(tmp_path, name, ipus):
    text = (ROOT / f"benchmarks/programs/{name}.ipuir").read_text()
    path = tmp_path / "p.ipuir"
    path.write_text(text.replace("adam(lr=1e-3)", "sgd(lr=0.1), micro_batches=3"))
    sizes = {"batch": 2} | {"gpt": {"width": 16, "length": 8}, "lstm": {"hidden": 8}}.get(name, {})
    cut, whole = ipuc.compile(path, sizes, ipus=ipus), ipuc.compile(path, sizes)
    assert [each.message[:12] for each in cut.remarks] == [f"IPU {n} starts" for n in range(ipus)]
    assert len(cut.code.arenas) == ipus
    ports, draw = whole.signature.entries["main"].inputs, np.random.default_rng(0).integers
    inputs = {name: draw(0, 3, (9, *port.type.shape)) for name, port in ports.items()}
    found, wanted = (ipuc.Session(each).run(inputs)["loss"] for each in (cut, whole))
    np.testing.assert_allclose(found, wanted, 1e-4, 1e-5)


def test_each_stage_keeps_the_gradient_of_only_its_own_layers(tmp_path):
    (path := tmp_path / "p.ipuir").write_text("""h2d_stream x: f32[2, 64]
        var ws: f32[24, 64, 64] = normal(std=0.1)
        graph main { train(sgd(), micro_batches=8) {
          h = host_load(x)
          repeat(24) as i { h <- tanh(h @ ws[i]) }
          identity_loss(h)
        } }""")
    whole, cut = (ipuc.compile(path, ipus=ipus).code.arenas for ipus in (1, 6))
    assert sum(cut) < 2 * sum(whole)
    assert sorted(cut)[-2] < sum(whole) / 3


def test_one_ipu_strips_placement_and_too_few_are_refused():
    path = ROOT / "samples/pipeline.ipuir"
    bundle = ipuc.compile(path, ipus=1)
    assert not any(word in bundle.program for word in ("virtual_graph", "ipu_copy", "pipeline"))
    with pytest.raises(ipuc.Error, match="on 3 IPUs"):
        ipuc.compile(path, ipus=2)
