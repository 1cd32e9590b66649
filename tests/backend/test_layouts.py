"""Matrices that lie in blocks of columns look row-major to programs and to the host."""

import numpy as np
import pytest

import ipuc
from ipuc.compiler.backend import build_bundle
from ipuc.schedule.registers import register_tile
from ipuc.text.loader import parse
from tests.backend.harness import HOST, assert_agrees, kernels_of, scheduled, with_lanes


def program(other, columns=256):
    """`main` writes `w` from a product; the other entry does something else with it."""
    return f"""
        h2d_stream x: i32[48, 16]
        h2d_stream g: i32[16, 256]
        h2d_stream u: i32[48, 256]
        h2d_stream ids: i32[7]
        d2h_stream y: i32[48, 256]
        var w: i32[48, 256] = 1
        graph main {{ w <- w - host_load(x) @ host_load(g) }}
        entry graph other {{
          u = host_load(u)
          {other}
        }}
    """.replace("256", str(columns))


def is_blocked(text):
    return any(variable.name == "w" for variable in scheduled(text).layouts)


@pytest.mark.parametrize(
    "other",
    [
        "host_store(y, u @ transpose(w) @ w)",
        "host_store(y, u * sum(w, axis=0) + max(w, axis=1, keepdims=true))",
        "host_store(y, concat([w[5:], w[4::-1]]))",
        "w[host_load(ids)] <- w[host_load(ids)] + u[:7]",
        "repeat(3) as k { w[k] <- w[k + 1] + u[k] }",
        "repeat(3) { w, u <- u + w, w }\nhost_store(y, u)",
        "w <- reshape(reshape(w, [2, 24, 256]) * reshape(u, [2, 24, 256]), [48, 256])",
        "w <- u",
    ],
)
def test_uses_of_a_blocked_variable(other):
    assert is_blocked(program(other))
    assert_agrees(program(other))


@pytest.mark.parametrize("lanes", [4, 8, 16])
@pytest.mark.parametrize("columns", [101, 200, 246])
@pytest.mark.parametrize(
    "other",
    [
        "host_store(y, u @ transpose(w) @ w)",
        "host_store(y, transpose(transpose(w) @ u[:, :48]))",
        "host_store(y, u * sum(w, axis=0) + max(w, axis=1, keepdims=true))",
    ],
)
def test_uses_of_a_variable_in_uneven_blocks(other, columns, lanes):
    text, target = program(other, columns), with_lanes(lanes)
    (blocks,) = scheduled(text, target).layouts.values()
    assert blocks.width < columns <= 2 * blocks.width
    assert_agrees(text, target)


def test_blocks_stay_even_where_a_loop_runs_on_from_row_to_row():
    assert not is_blocked(program("w <- w * u", columns=101))


@pytest.mark.parametrize("columns", [251, 256])
@pytest.mark.parametrize(
    "other",
    ["w <- flip(w)", "w[:, 3:200] <- w[:, 50:247]", "w <- reshape(transpose(w), [48, 256]) + u"],
)
def test_uses_that_cut_across_blocks(other, columns):
    assert_agrees(program(other, columns))


@pytest.mark.parametrize("columns", [101, 256])
def test_the_host_sets_and_reads_a_blocked_variable(tmp_path, columns):
    text, path = program("host_store(y, w + u[0])", columns), tmp_path / "blocked.ipux"
    assert is_blocked(text)
    build_bundle(parse(text), HOST).save(path)
    w = np.arange(48 * columns, dtype=np.int32).reshape(48, columns)
    with ipuc.Session(path, threads=2) as session:
        session.variables["w"] = w
        session.run({"x": w[:, :16], "g": w[:16]})
        expected = w - w[:, :16] @ w[:16]
        np.testing.assert_array_equal(session.variables["w"], expected, strict=True)
        found = session.run({"u": w}, entry="other")["y"]
        np.testing.assert_array_equal(found, expected + w[0])


def two_layers(hidden, batch=30):
    return f"""
        h2d_stream x: f32[{batch}, 150]
        d2h_stream y: f32[3, {hidden}]
        var w1: f32[150, {hidden}] = normal(std=0.05)
        var w2: f32[{hidden}, {hidden}] = normal(std=0.05)
        graph main {{
          train(sgd(lr=1e-4, momentum=0.5)) {{ identity_loss(tanh(tanh(host_load(x) @ w1) @ w2)) }}
        }}
        entry graph serve {{ host_store(y, tanh(host_load(x)[:3] @ w1) @ w2) }}
    """


@pytest.mark.parametrize("lanes", [4, 8, 16])
@pytest.mark.parametrize("hidden", [256, 203])
def test_trained_weights_lie_in_panels(hidden, lanes):
    text, target = two_layers(hidden), with_lanes(lanes)
    widths = {each.name: blocks.width for each, blocks in scheduled(text, target).layouts.items()}
    assert widths["w1"] == widths["w2"] == register_tile(target, lanes, 30, hidden, False)[1]
    assert_agrees(text, target, tolerance=1e-5)


def test_the_host_sets_and_reads_weights_in_panels():
    random = np.random.default_rng(0)
    shapes = {"x": (30, 150), "w1": (150, 203), "w2": (203, 203)}
    x, w1, w2 = (random.normal(0, 0.1, shape).astype(np.float32) for shape in shapes.values())
    with ipuc.Session(build_bundle(parse(two_layers(203)), HOST)) as session:
        session.variables.update({"w1": w1, "w2": w2})
        np.testing.assert_array_equal(session.variables["w2"], w2, strict=True)
        session.run({"x": x})
        stepped = session.variables["w1"], session.variables["w2"]
        found = session.run({"x": x}, entry="serve")["y"]
    assert not np.array_equal(stepped[0], w1)
    np.testing.assert_allclose(found, np.tanh(x[:3] @ stepped[0]) @ stepped[1], atol=1e-5)


def test_the_host_sets_and_reads_a_stack_of_weights_in_panels():
    text = """
        h2d_stream x: f32[30, 150]
        var w: f32[2, 75, 203] = 0
        graph main {
          train(sgd(lr=1)) {
            identity_loss(square(host_load(x) @ reshape(w, [150, 203])) / 2, reduction="sum")
          }
        }
    """
    assert is_blocked(text)
    random = np.random.default_rng(0)
    x, w = (random.integers(-2, 3, s).astype(np.float32) for s in [(30, 150), (2, 75, 203)])
    with ipuc.Session(build_bundle(parse(text), HOST)) as session:
        session.variables["w"] = w
        session.run({"x": x})
        expected = w - (x.T @ x @ w.reshape(150, 203)).reshape(w.shape)
        np.testing.assert_array_equal(session.variables["w"], expected, strict=True)


def test_a_narrow_layer_takes_each_half_of_its_depth_from_the_worker_that_made_it():
    text = """
        h2d_stream x: f32[32, 64]
        var w1: f32[64, 128] = normal(std=0.1)
        var w2: f32[128, 10] = normal(std=0.1)
        graph main {
          train(sgd(lr=1e-3)) { identity_loss(tanh(tanh(host_load(x) @ w1) @ w2)) }
        }
    """
    target = with_lanes(8)
    plan = scheduled(text, target).plans["main"]
    first, second = kernels_of(plan)[:2]
    assert second.nests[0].shape == (2, 32, 10)
    assert [plan.buffers[value].blocks.width for value in first.kept] == [64]
    assert_agrees(text, target, tolerance=1e-6)


def test_what_a_recurrence_carries_and_keeps_lies_in_halves():
    text = """
        h2d_stream x: f32[5, 16, 128]
        d2h_stream last: f32[128, 16]
        var w: f32[128, 128] = normal(std=0.05)
        graph main {
          train(sgd(lr=1e-3)) {
            x, h = host_load(x), zeros(f32[16, 128])
            repeat(5) as t { h <- tanh(h @ w + x[t]) * sigmoid(h) }
            identity_loss(h)
          }
        }
        entry graph turned {
          h = host_load(x)[0]
          repeat(5) { h <- tanh(h @ w) }
          host_store(last, transpose(h))
        }
    """
    target = with_lanes(8)
    buffers = scheduled(text, target).plans["main"].buffers.values()
    assert {each.blocks[:3] for each in buffers if each.blocks} >= {
        (1, 2048, 1024),
        (5, 2048, 1024),
    }
    assert_agrees(text, target, tolerance=1e-5)


def gated(hidden):
    return f"""
        h2d_stream x: f32[9, 16, 48]
        var w_in: f32[48, {2 * hidden}] = normal(std=0.05)
        var w: f32[{hidden}, {2 * hidden}] = normal(std=0.05)
        var b: f32[{2 * hidden}] = 0
        graph main {{
          train(sgd(lr=1e-3)) {{
            x, h = host_load(x), zeros(f32[16, {hidden}])
            repeat(9) as t {{
              gate, new = split(x[t] @ w_in + h @ w + b, 2, axis=-1)
              h <- h + sigmoid(gate) * tanh(new)
            }}
            identity_loss(h)
          }}
        }}
    """


@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_a_stash_of_right_operands_lies_in_panels(lanes):
    text, target = gated(160), with_lanes(lanes)
    buffers = scheduled(text, target).plans["main"].buffers.values()
    width = register_tile(target, lanes, 48, 320, False)[1]
    assert (144, 320, width) in {each.blocks[:3] for each in buffers if each.blocks}
    assert_agrees(text, target, tolerance=1e-5)


@pytest.mark.parametrize("hidden", [100, 131, 144])
def test_stashes_whose_rows_end_within_a_panel(hidden):
    assert_agrees(gated(hidden), tolerance=1e-5)


def test_a_right_operand_whose_parts_meet_within_a_vector_stays_row_major():
    text = """
        h2d_stream x: f32[512, 320]
        h2d_stream a: f32[64, 512]
        d2h_stream y: f32[64, 320]
        graph main {
          x = host_load(x)
          host_store(y, host_load(a) @ concat([x[:, :100] + 1, x[:, 100:] * 2], axis=1))
        }
    """
    buffers = scheduled(text, with_lanes(8)).plans["main"].buffers.values()
    assert not any(each.blocks for each in buffers)


@pytest.mark.parametrize("rest", [40, 64, 128])
def test_parts_of_different_sizes_do_not_overlap(rest):
    assert_agrees(f"""
        h2d_stream a: f32[128, 128]
        h2d_stream b: f32[{rest}, 128]
        d2h_stream y: f32[128 + {rest}]
        graph main {{
          a, b = host_load(a), host_load(b)
          both = concat([a * a * a + a, b * b])
          host_store(y, sum(both, axis=1))
        }}
    """)


def test_a_part_that_does_not_divide_its_tensor_leaves_it_whole():
    assert_agrees("""
        h2d_stream a: f32[16384]
        h2d_stream b: f32[8000]
        d2h_stream y: f32[24384]
        graph main {
          a, b = host_load(a), host_load(b)
          host_store(y, concat([a * a * a + a, b * b]) + 1)
        }
    """)
