"""What follows from weights is computed once, and again whenever they change."""

import numpy as np
import pytest

from ipuc.schedule.steps import Nested
from tests.backend.harness import HOST, assert_agrees, kernels_of, scheduled, with_lanes
from tests.running import start

TEXT = """
    h2d_stream x: f32[5, 64]
    d2h_stream y: f32[5, 70]
    var w: f32[70, 64] = 1
    var gain: f32[70] = 4
    var runs: i32[] = 0
    graph main {
      host_store(y, host_load(x) @ transpose(w) * sqrt(gain))
      runs <- runs + 1
    }
    entry graph double { w <- w * 2 }
"""


def test_an_entry_sees_each_change():
    with start(TEXT, "native", threads=2) as session:

        def result():
            return set(session.run({"x": np.ones((5, 64))})["y"].flat)

        assert result() == result() == {128}
        session.run(entry="double")
        assert result() == {256}
        session.variables["gain"] = np.ones(70)
        assert result() == {128}
        session.run(entry="double")
        session.run(entry="double")
        assert result() == {512}
        assert list(session.variables) == ["w", "gain", "runs"]


def test_a_run_neither_packs_nor_takes_the_root():
    found = scheduled(TEXT)
    nests = [nest for kernel in kernels_of(found.plans["main"]) for nest in kernel.nests]
    assert "sqrt" not in {node.op.name for nest in nests for node in nest.nodes}
    assert sorted(found.derivations["main"].sources) == ["gain", "w"]


def test_work_leaves_a_loop():
    text = """
        h2d_stream x: f32[64, 64]
        d2h_stream y: f32[64, 64]
        graph main {
          x = host_load(x)
          y = x
          repeat(5) { y <- (y @ abs(x @ x)) % 7 }
          host_store(y, y)
        }
    """
    (loop,) = (step for step in scheduled(text).plans["main"].steps if isinstance(step, Nested))
    assert sum(len(getattr(step, "products", ())) for step in loop.bodies[0]) == 1
    assert_agrees(text)


@pytest.mark.parametrize(
    ("product", "left"),
    [
        ("x[t] @ w", 0),
        ("x[4 - t] @ w", 0),
        ("x[t % 2 - 1] @ w", 0),
        ("x[t] @ (w + y[0, 0])", 1),
        ("(x[t] + y[0, 0]) @ w", 1),
    ],
)
def test_a_sequence_is_multiplied_before_the_loop_that_goes_through_it(product, left):
    text = f"""
        h2d_stream x: f32[5, 3, 20]
        h2d_stream w: f32[20, 33]
        d2h_stream y: f32[3, 33]
        graph main {{
          x = host_load(x)
          w = host_load(w)
          y = zeros(f32[3, 33])
          repeat(5) as t {{ y <- (2 * y + {product}) % 7 }}
          host_store(y, y)
        }}
    """
    (loop,) = (step for step in scheduled(text).plans["main"].steps if isinstance(step, Nested))
    assert sum(len(getattr(step, "products", ())) for step in loop.bodies[0]) == left
    assert_agrees(text)


@pytest.mark.parametrize(
    ("batch", "features", "gathered"), [(1, 8, 2), (3, 8, 2), (3, 2, 2), (130, 8, 0)]
)
def test_recurrent_weights_get_their_gradients_after_the_loop(batch, features, gathered):
    text = f"""
        h2d_stream x: f32[6, {batch}, {features}]
        var w: f32[{features}, 70] = normal(std=0.1)
        var u: f32[70, 70] = normal(std=0.1)
        var b: f32[70] = 0
        graph main {{
          train(sgd(lr=1)) {{
            x = host_load(x)
            h = zeros(f32[{batch}, 70])
            repeat(6) as t {{ h <- tanh(x[t] @ w + h @ u + b) }}
            identity_loss(h * h)
          }}
        }}
    """
    steps = scheduled(text).plans["main"].steps
    backward = max(at for at, step in enumerate(steps) if isinstance(step, Nested))
    assert sum(len(getattr(step, "products", ())) for step in steps[backward:]) == gathered
    assert_agrees(text, tolerance=1e-5)


@pytest.mark.parametrize("target", [HOST, with_lanes(4)], ids=["host", "4 lanes"])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(1, 300, 333), (16, 1100, 130), (131, 70, 9), (700, 260, 257)]
)
def test_panels_of_any_size_type_and_layer(rows, depth, columns, target):
    text = f"""
        h2d_stream x: f32[{rows}, {depth}]
        d2h_stream y: f32[{rows}, {columns}]
        var w: f32[{columns}, {depth}] = normal()
        var stack: bf16[4, {depth}, {columns}] = normal()
        graph main {{
          x = host_load(x)
          y = x @ transpose(w)
          repeat(4) as i {{ y <- y + x @ cast(stack[i], f32) }}
          host_store(y, y)
        }}
    """
    assert_agrees(text, target, tolerance=1e-5)
