"""Products that share a kernel with row-wise nests, as those of attention do."""

import sys

import numpy as np
import pytest

from tests.backend.harness import HOST, assert_agrees, kernels_of, scheduled, with_lanes
from tests.running import program, run


def text_of(batch, queries, keys, options="", width=16):
    return f"""
        h2d_stream q: f32[{batch} {queries}, {width}]
        h2d_stream k: f32[{batch} {keys}, {width}]
        h2d_stream v: f32[{batch} {keys}, {width + 3}]
        h2d_stream mask: f32[{keys}]
        d2h_stream y: f32[{batch} {queries}, {width + 3}]
        d2h_stream dq: type(q)
        d2h_stream dk: type(k)
        d2h_stream dv: type(v)
        graph main {{
          q, k, v, mask = host_load(q) / 4, host_load(k), host_load(v), host_load(mask)
          y = attention(q, k, v{options})
          dq, dk, dv = grad(sum(y * y), wrt=[q, k, v])
          host_store(y, y)
          host_store(dq, dq)
          host_store(dk, dk)
          host_store(dv, dv)
        }}
    """


@pytest.mark.parametrize("target", [HOST, with_lanes(4)], ids=["host", "4 lanes"])
@pytest.mark.parametrize(
    "sizes",
    [
        ("3, 4,", 37, 37, ", causal=true"),
        ("12,", 1, 300, ", mask"),
        ("2,", 197, 101, ", mask > 0"),
        ("", 130, 1100, ", mask, causal=true, offset=900"),
        ("3,", 401, 403),
        ("2,", 531, 531, ", mask > -3, causal=true"),
    ],
    ids=str,
)
def test_native_code_agrees_with_the_evaluator(sizes, target):
    assert_agrees(text_of(*sizes), target, runs=1, tolerance=1e-5)


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("length", [400, 803])
@pytest.mark.parametrize(
    ("mask", "added"), [("mask", "mask"), ("mask > -1", "where(mask > -1, 0 * mask, -inf)")]
)
def test_the_gradient_of_a_long_sequence_is_that_of_the_spelled_out_form(
    monkeypatch, passes, length, mask, added
):
    if passes == 2:
        monkeypatch.setattr(sys.modules["ipuc.ops.attention"], "_MOST_HELD", 0)
    random = np.random.default_rng(0)
    inputs = {name: random.normal(size=(2, length, 3)) for name in "qkv"}
    inputs["mask"] = random.normal(size=(length, length))
    inputs["mask"][:, 0] = 0  # Each query sees a key.
    body = f"""
        y = attention(q, k, v, {mask}, causal=true, scale=1)
        visible = arange({length}) <= expand_dims(arange({length}), 1)
        z = softmax(where(visible, q @ swapaxes(k, 1, 2) + {added}, -inf)) @ v
        a, b, c, d = grad(sum(y * y) - sum(z * z), wrt=[q, k, v, mask])
        gap = max(abs(concat([flatten(y - z), flatten(a), flatten(b), flatten(c), flatten(d)])))
    """
    assert run(program(body, inputs, {"gap": np.float64(0)}), inputs, "native")["gap"] < 1e-11


@pytest.mark.needs_cpu
@pytest.mark.parametrize("batch", ["", "2, 4,"])
@pytest.mark.parametrize("options", ["", ", causal=true", ", mask, causal=true"])
def test_memory_is_linear_in_the_length(batch, options):
    def planned(length):
        found = scheduled(text_of(batch, length, length, options, width=64))
        return found.arena_bytes + found.scratch_bytes

    # In one pass, and then in two: each way has its own memory for a token.
    scores = (8 if batch else 1) * 4
    assert planned(1024) < scores * 1024**2 and planned(2048) < scores * 2048**2 / 2
    if batch or options != ", causal=true":  # One causal head of 1,024 needs next to no scratch.
        assert planned(8192) < 9 * planned(1024)
    assert planned(8 * 2064) < 9 * planned(2064)
    assert planned(33000) < 5 * planned(8192)


@pytest.mark.parametrize(("queries", "keys"), [(64, 65536), (31, 131072), (65536, 128)])
def test_so_it_is_where_one_side_is_short(queries, keys):
    assert scheduled(text_of("16,", queries, keys)).arena_bytes < 16 * queries * keys * 4 / 2


@pytest.mark.parametrize(("width", "wrt"), [(300, "q"), (32, "mask")])
def test_so_it_is_for_wide_heads_and_for_a_trained_mask(width, wrt):
    def planned(length):
        text = text_of("", length, length, ", mask", width).replace("wrt=[q,", f"wrt=[{wrt},")
        return scheduled(text.replace("dq: type(q)", f"dq: type({wrt})")).arena_bytes

    assert planned(16384) < 5 * planned(4096)


def test_the_forward_pass_is_one_kernel_for_each_band():
    shapes = {name: np.zeros((2, 4, 128, 64), np.float32) for name in "qkvy"}
    y = {"y": shapes.pop("y")}
    found = scheduled(program("y = attention(q, k, v, causal=true)", shapes, y))
    assert [len(k.products) for k in kernels_of(found.plans["main"]) if k.cycles > 9999] == [2, 2]


def test_a_long_causal_sequence_skips_much_of_what_is_hidden():
    def multiplications(options):
        kernels = kernels_of(scheduled(text_of("", 1024, 1024, options)).plans["main"])
        products = [nest.nodes[0] for kernel in kernels for nest in kernel.products]
        return sum(x.outputs[0].type.size * x.inputs[0].type.shape[-1] for x in products)

    assert multiplications("") == 1024**2 * (4 * 16 + 3 * 19), "seven products"
    assert multiplications(", causal=true") == multiplications("") * 9 // 16


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_one_query_does_not_turn_the_keys_over(dtype):
    text = text_of("3, 2,", 1, 70, ", mask", width=40).replace("f32", dtype)
    products = [nest for k in kernels_of(scheduled(text).plans["main"]) for nest in k.products]
    assert products and all(nest.shape[-2:] != (1, 70) for nest in products)
    assert_agrees(text, runs=1, tolerance=1e-5 if dtype == "f32" else 4e-3)
