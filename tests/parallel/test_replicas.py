import os
import signal
import threading

import numpy as np
import pytest

import ipuc
from tests.commands.support import SAMPLES
from tests.running import printed, start

WAYS = [("native", 1), ("native", 2), ("native", 3), ("native", 11), ("reference", 1)]
WAYS += [("autodiff,pipeline,replicate", 1), ("simplify", 1)]


@pytest.fixture(params=WAYS, ids=str)
def session(request):
    def opened(body, y, x="f32[]", replicas=4, declarations="", **options):
        text = f"replicas {replicas}\nh2d_stream x: {x}\nd2h_stream y: {y}\n{declarations}\n"
        body = body.replace("; ", "\n")
        return start(f"{text}graph main {{\n{body}\n}}", *request.param, **options)

    return opened


@pytest.mark.parametrize("size", [5, 9001])
def test_every_operator(session, size):
    x = np.random.default_rng(0).uniform(-2, 2, (2, 3, size)).astype(np.float32)
    numbers = [f'all_reduce(x, op="{op}")' for op in ("add", "mean", "mul", "min", "max")]
    logic = [f'cast(all_reduce(x > 0, op="{op}"), f32)' for op in ("and", "or")]
    body = f"x = host_load(x); host_store(y, stack([{', '.join(numbers + logic)}]))"
    found = session(body, f"f32[7, {size}]", f"f32[{size}]", 3).run({"x": x})["y"]
    wanted = [x.sum(1), x.mean(1), x.prod(1), x.min(1), x.max(1), (x > 0).all(1), (x > 0).any(1)]
    np.testing.assert_allclose(found[:, 0], np.stack(wanted, 1), 1e-6, 1e-6)
    assert (found == found[:, :1]).all()


@pytest.mark.parametrize("dtype", ["bf16", "f16", "i8"])
def test_a_large_sum_that_does_not_divide_among_them(session, dtype):
    body = f"host_store(y, cast(all_reduce(cast(host_load(x), {dtype})), f32))"
    found = session(body, "f32[20011]", "f32[20011]", 3).run({"x": np.ones((3, 20011))})["y"]
    assert (found == 3).all()


def test_strided_groups(session):
    """PopXL's own example."""
    group = "group_size=2, stride=2"
    body = f"r = replica_index(); pair = all_reduce(r, {group}); part = reduce_scatter(r, {group})"
    declared = f"var v: i32[1] = [[0], [1], [2], [3]] grouped({group})"
    running = session(
        f"{body}; host_store(y, concat([v, flatten(pair), part]))",
        "i32[3]",
        replicas=8,
        declarations=declared,
    )
    assert running.run()["y"].T.tolist() == [
        [0, 1, 0, 1, 2, 3, 2, 3],
        [2, 4, 2, 4, 10, 12, 10, 12],
        [2, 4, 0, 0, 10, 12, 0, 0],
    ]
    running.variables["v"] = [[4], [5], [6], [7]]
    assert running.variables["v"].ravel().tolist() == [4, 5, 4, 5, 6, 7, 6, 7]


@pytest.mark.parametrize(
    ("call", "oracle"),
    [
        ("all_gather(x)", lambda x: [np.concatenate(x)] * 4),
        ("all_gather(x, axis=-1)", lambda x: [np.concatenate(x, 1)] * 4),
        ('all_gather(x, output_shape="new_axis")', lambda x: [x] * 4),
        ("all_gather(x, group_size=2)", lambda x: np.repeat(x.reshape(2, 8, 3), 2, 0)),
        ("reduce_scatter(x)", lambda x: x.sum(0).reshape(4, 3)),
        ("reduce_scatter(x[1:])", lambda x: np.pad(x.sum(0)[1:].ravel(), (0, 3)).reshape(4, 3)),
        ("replicated_slice(x)", lambda x: [x[r, r : r + 1] for r in range(4)]),
        ('all_reduce(x, op="mean")', lambda x: [x.mean(0)] * 4),
        ('all_reduce(x, op="mul")', lambda x: [x.prod(0)] * 4),
        ('all_reduce(x, op="max", stride=2)', lambda x: [*np.maximum(x[:2], x[2:])] * 2),
    ],
)
def test_results_and_true_gradients(session, call, oracle):
    """The gradient is that of the sum of all replicas' losses."""
    x = np.random.default_rng(0).normal(size=(4, 4, 3))

    def total(x):
        return sum((r + 1) * np.sin(each).sum() for r, each in enumerate(oracle(x)))

    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    gradient = np.reshape([(total(x + step) - total(x - step)) / 2e-6 for step in steps], (4, 12))
    wanted = np.hstack([np.reshape(oracle(x), (4, -1)), gradient])
    body = f"x = host_load(x); z = {call}; loss = sum(sin(z)) * cast(replica_index() + 1, f64)"
    body += "; host_store(y, concat([flatten(z), flatten(grad(loss, x))]))"
    found = session(body, f"f64[{wanted.shape[1]}]", "f64[4, 3]").run({"x": x})["y"]
    np.testing.assert_allclose(found[0], wanted, 1e-6, 1e-6)


def test_replicas_go_their_own_ways_between_meetings(session):
    body = """n = host_load(x); steps = 0
        while (n > 0) { n, steps <- n - 1, steps + 1 }
        if (replica_index() % 2 == 1) { steps <- twice(steps) }
        while (all_reduce(steps < 9, op="and")) { steps <- steps + all_reduce(1) }
        host_store(y, steps)"""
    calls = []
    functions = {"twice": lambda n: calls.append(int(n)) or 2 * n}
    declared = "host_function twice(n: i32[]) -> i32[]"
    running = session(body, "i32[]", declarations=declared, functions=functions)
    assert running.run({"x": [0, 1, 5, 3]})["y"].tolist() == [[4, 6, 9, 10]]
    assert calls == [1, 3]


def test_each_has_its_own_variables_buffers_and_random_numbers(session):
    declared = "var own: f32[] = 1\nvar same: i32[] = 0\nremote_buffer kept: f32[] entries 2"
    body = """own <- own + remote_load(kept, 1); remote_store(kept, 1, host_load(x))
        same <- same + 1; host_store(y, random_uniform(f32[]))"""
    running = session(body, "f32[]", declarations=declared)
    assert len(set(running.run({"x": np.arange(12)})["y"].ravel())) == 12
    assert running.variables["own"].tolist() == [5, 7, 9, 11]
    assert running.variables["same"].tolist() == 3
    running.variables["own"] = 2
    assert running.variables["own"].tolist() == 2
    with pytest.raises(ipuc.Error, match=r"f32\[\] on each of 4 replicas.*\[3\]"):
        running.variables["own"] = [1, 2, 3]
    with pytest.raises(ipuc.Error, match="a run takes 4 for its 4 replicas"):
        running.run({"x": np.arange(6)})


def test_callbacks_serve_the_replicas_in_order(session):
    given, taken = iter(range(100)), []
    callbacks = ipuc.Callbacks(
        lambda *_: np.float32(next(given)), None, lambda _: taken.append(np.zeros(())) or taken[-1]
    )
    body = "repeat(2) { host_store(y, host_load(x) * 10 + cast(replica_index(), f32)) }"
    session(body, "f32[]", replicas=2).run(callbacks, runs=2)
    assert taken == [0, 11, 20, 31, 40, 51, 60, 71]


def test_a_fault_on_one_stops_all_and_the_session_goes_on(session):
    body = (
        "a = tanh(ones(f32[99, 99]) * table[host_load(x)]); host_store(y, all_reduce(max(a @ a)))"
    )
    running = session(body, "f32[]", "i32[]", declarations="const table: f32[2] = [0, 9]")
    for _ in range(3):
        with pytest.raises(ipuc.Error, match="index 7"):
            running.run({"x": [0, 0, 7, 1]})
        np.testing.assert_allclose(running.run({"x": [0, 1, 1, 0]})["y"], 198, 1e-5)


@pytest.mark.parametrize(
    "body",
    [
        "if (host_load(x) > 0) { v <- all_reduce(v) }",
        "if (replica_index() == 0) { host_store(y, 1) }",
        "while (v < 3) { v <- all_reduce(v) + random_uniform(f32[]) }",
        "if (v > 0) { v <- all_gather(v)[0] }; v <- v + host_load(x)",
        "if (all_reduce(host_load(x), group_size=2) > 0) { v <- all_reduce(v) }",
        "c = false; if (host_load(x) > 0) { c <- true }; if (c) { v <- all_reduce(v) }",
    ],
)
def test_a_meeting_that_only_some_reach_is_refused(session, body):
    with pytest.raises(ipuc.Error, match="only some replicas might reach") as caught:
        session(body, "f32[]", declarations="var v: f32[] = 0")
    assert caught.value.span


def test_a_variable_that_decides_cannot_be_set_apart(session):
    body = "if (step % 2 == 0) { host_store(y, all_reduce(1.0)) }; step <- step + 1"
    running = session(body, "f32[]", declarations="var step: i32[] = 0")
    assert running.run(runs=3)["y"].tolist() == [[4] * 4] * 2
    with pytest.raises(ipuc.Error, match="must be the same on all replicas"):
        running.variables["step"] = [0, 1, 0, 0]


def test_a_fault_leaves_them_in_step(session):
    body = "i = table[host_load(x)]; step <- step + 1"
    body += "; n = 0; while (n < step) { n <- n + all_reduce(1) }; host_store(y, n + i)"
    declared = "const table: i32[2] = 0\nvar step: i32[] = 0"
    running = session(body, "i32[]", "i32[]", declarations=declared)
    with pytest.raises(ipuc.Error, match="index 7"):
        running.run({"x": [0, 0, 7, 0]})
    assert running.run({"x": [0] * 4})["y"].tolist() == [[4] * 4]


def test_printed_text_is_for_one_number_of_replicas(tmp_path):
    (path := tmp_path / "p.ipuir").write_text(
        printed((SAMPLES / "digits.ipuir").read_text(), "autodiff")
    )
    with pytest.raises(ipuc.Error, match="right only for 1 replica, not 2"):
        ipuc.compile(path, replicas=2)


def test_ctrl_c_reaches_a_replica_that_the_first_is_waiting_for():
    text = """replicas 2
        var v: f32[] = 0
        graph main { while (replica_index() == 1) { v <- sin(v) + 1 } }"""
    with start(text, "native", 2) as running, pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        running.run()


def test_gradients_travel_in_one_bucket():
    text = (SAMPLES / "digits.ipuir").read_text()
    (line,) = [x for x in printed(f"replicas 2\n{text}", "replicate").split("\n") if "all_red" in x]
    assert line.count(".summed") == 4


def test_tensor_parallelism_trains_the_whole_model():
    text, x = (SAMPLES / "tensor_parallel.ipuir").read_text(), np.arange(12).reshape(2, 2, 3) / 9
    text = text.replace("lr=0.2)", "lr=0.2, momentum=0.5), clip_norm=0.3, shard_state=true")
    whole = text.replace("replicas 4", "replicas 2").replace("parts = 2", "parts = 1")

    def joined(session):
        up, down = session.variables["w_up"], session.variables["w_down"]
        return {"w_up": np.concatenate(up[:2], 1), "w_down": np.concatenate(down[:2])}

    with start(text, "native", 2) as parted, start(whole, "reference") as plain:
        plain.variables.update(joined(parted))
        for _ in range(3):
            parted.run({"x": np.repeat(x, 2, 0)})
            plain.run({"x": x})
        for name, weights in joined(parted).items():
            np.testing.assert_allclose(weights, plain.variables[name], 1e-5, 1e-6)
