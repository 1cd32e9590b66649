"""However a recurrence is written, workers take their own rows through it, forward and back."""

import numpy as np
import pytest

from ipuc.schedule.steps import Barrier, Nested, walk
from tests.backend.harness import assert_agrees, scheduled, with_lanes

CELLS = {
    "plain": "h <- tanh(x[t] @ w + h @ u + b)",
    "gated": "h <- h + sigmoid(x[t] @ w + b)[:, ::-1] * tanh(h @ u)[:, :1]",
    "batch_first": "h <- tanh(by_batch[:, t] @ w + h @ u)",
    "reversed": "h <- tanh(x[7 - t] @ w + h @ u)",
    "transposed_in_a_call": "h <- cell(x[t] @ w, h)",
    "weight_used_twice": "h <- h + tanh(tanh(h @ u + b) @ u + b) + x[t] @ w",
    "normed": "h <- tanh(layer_norm(x[t] @ w + h @ u, b + 1, b))",
    "diagonal": "h <- sigmoid(b) * h + tanh(x[t] @ w)",
    "scaled_weights": "h <- tanh(x[t] @ w + h @ (u / sqrt(sum(u * u, axis=0))))",
    "embedding": "h <- tanh(w[ids[t]] + h @ u)",
    "masked": "h <- where((ids[t] > 0)[:, none], tanh(x[t] @ w + h @ u), h)",
    "loss_at_each_step": "h <- tanh(x[t] @ w + h @ u)\n total <- total + mean(h * h)",
    "labels": "h <- tanh(x[t] @ w + h @ u)\n total <- total + cross_entropy(h, abs(ids[t]))",
}


def training(cell, batch=16):
    return f"""
        h2d_stream x: f32[8, {batch}, 24]
        h2d_stream ids: i32[8, {batch}]
        var w: f32[24, 48] = normal(std=0.1)
        var u: f32[48, 48] = normal(std=0.1)
        var b: f32[48] = normal(std=0.1)
        graph cell(x, h) {{ return tanh(x + h @ transpose(u)) }}
        graph main {{
          train(sgd(lr=0.1)) {{
            x, ids = host_load(x), host_load(ids)
            by_batch = tanh(transpose(x, [1, 0, 2]))
            h, total = ones(f32[{batch}, 48]), zeros(f32[])
            repeat(8) as t {{
              {cell}
            }}
            identity_loss(total + mean(h * h))
          }}
        }}
    """


def loops_of(text):
    """For one width of vector, since that decides which loops are long enough to share."""
    steps = scheduled(text, with_lanes(8)).plans["main"].steps
    return [step for step in walk(steps) if isinstance(step, Nested)]


@pytest.mark.parametrize("cell", CELLS)
def test_no_trip_has_a_barrier(cell):
    loops = loops_of(training(CELLS[cell], 48))
    assert not any(isinstance(step, Barrier) for step in walk(loops))
    assert loops[-1].bodies[0][0].rows.tasks > 1


@pytest.mark.parametrize("batch", [1, 13])
@pytest.mark.parametrize("cell", CELLS)
def test_the_weights_are_right(cell, batch):
    assert_agrees(training(CELLS[cell], batch), tolerance=1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_sum_of_a_square_term_keeps_its_axis(axis):
    assert_agrees(f"""
        h2d_stream x: f32[6, 5, 5]
        d2h_stream sums: f32[5]
        d2h_stream products: f32[5, 5]
        graph main {{
          x = host_load(x)
          sums, products = ones(f32[5]), ones(f32[5, 5])
          repeat(6) as t {{
            term = abs(x[t])
            sums <- sums + sum(term, axis={axis}) + term[0]
            products <- products + transpose(x[t]) @ term + term
          }}
          host_store(sums, sums)
          host_store(products, products)
        }}
    """)


@pytest.mark.parametrize(("bad_index", "bad_label", "fault"), [(5, 2, "label"), (2, 5, "index")])
def test_checks_that_go_first_fail_in_the_order_of_the_trips(bad_index, bad_label, fault):
    cell = "h <- tanh(w[ids[t]] + h @ u)\n total <- total + cross_entropy(h, ids[t])"
    ids = np.zeros((8, 16), np.int32)
    ids[bad_index, 15], ids[bad_label, 3] = 30, -1
    outcome = assert_agrees(training(cell), inputs={"ids": [ids] * 2})
    assert outcome.fault[0].startswith(fault)


@pytest.mark.parametrize(
    "sequence", ["host_load(x)", "broadcast_to(host_load(x)[0, :, :1], [500, 64, 256])"]
)
def test_a_total_is_not_gathered_at_a_great_cost_in_memory(sequence):
    text = f"""
        h2d_stream x: f32[500, 64, 16]
        d2h_stream y: f32[]
        graph main {{
          x = {sequence}
          h, total = ones(f32[64, 512]), zeros(f32[512, shape(x)[-1]])
          repeat(500) as t {{
            h <- sin(h)
            total <- total + transpose(h) @ x[t]
          }}
          host_store(y, max(total))
        }}
    """
    assert scheduled(text).arena_bytes < 4 << 20


def test_a_loop_keeps_the_narrow_copy_of_what_a_call_casts():
    text = """
        h2d_stream x: f32[256, 256]
        var u: f16[256, 256] = 0
        graph layer(h) { return cast(cast(h, f16) @ u, f32) }
        graph main {
          train(sgd(lr=0.01)) {
            h = host_load(x)
            repeat(50) { h <- h + layer(h) }
            identity_loss(h)
          }
        }
    """
    assert scheduled(text).arena_bytes < 50 * 256 * 256 * 3


@pytest.mark.parametrize("scale", ["/ 0", "* 3e38", "/ 4"])
def test_only_a_harmless_scale_is_applied_row_by_row(scale):
    text = f"""
        h2d_stream x: f32[8, 2]
        d2h_stream y: f32[]
        graph main {{
          x, total = host_load(x), zeros(f32[])
          repeat(8) as t {{ total <- total + sum(x[t]) {scale} }}
          host_store(y, total)
        }}
    """
    assert_agrees(text, inputs={"x": [np.tile(np.float32([3, -2]), (8, 1))] * 2})
