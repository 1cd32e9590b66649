"""Rows that are shorter than a vector, of which each vector then holds several."""

import numpy as np
import pytest

from ipuc.schedule.vectors import Vectors
from tests.backend.harness import assert_agrees, kernels_of, scheduled, with_lanes


def program(result, shape, dtype="f32"):
    return f"""h2d_stream x: {dtype}{shape}
        h2d_stream row: {dtype}[{shape[-1]}]
        d2h_stream y: {dtype}{shape}
        graph main {{
          x, row = host_load(x), host_load(row)
          host_store(y, {result})
        }}"""


@pytest.mark.parametrize("lanes", [4, 8, 16])
@pytest.mark.parametrize("shape", [[17, 2], [4096, 3], [5, 1003, 3], [999, 4], [3, 41, 7]])
def test_a_softmax(shape, lanes):
    assert_agrees(program("softmax(x * row)", shape), with_lanes(lanes), tolerance=1e-6)


@pytest.mark.parametrize("dtype", ["f64", "f16", "bf16", "i32", "i8"])
@pytest.mark.parametrize("length", [2, 3, 5])
def test_each_type(dtype, length):
    result = "(x - row) * max(x, axis=-1, keepdims=true) + sum(x * row, axis=-1, keepdims=true)"
    assert_agrees(program(result, [1501, length], dtype))


@pytest.mark.parametrize("dtype", ["f32", "u8"])
@pytest.mark.parametrize("lanes", [4, 8, 16])
@pytest.mark.parametrize("result", ["flip(x, 1)", "flip(x, 2) * row"])
def test_pixels_in_another_order(result, lanes, dtype):
    assert_agrees(program(result, [5, 203, 3], dtype), with_lanes(lanes))


def test_every_other_pixel():
    text = program("x[:, ::2]", [5, 203, 3]).replace("y: f32[5, 203", "y: f32[5, 102")
    assert_agrees(text)


def test_every_nest_fills_its_lanes():
    target = with_lanes(8)
    plan = scheduled(program("softmax(x * row)", [4096, 3]), target).plans["main"]
    nests = [nest for kernel in kernels_of(plan) for nest in kernel.nests]
    for vectors in (Vectors(target, plan.inlined, nest) for nest in nests):
        assert not vectors.along_reduced and (vectors.joins_rows or vectors.extents == (4096,))


@pytest.mark.parametrize("columns", [3, 10, 21, 100])
def test_sums_down_columns_and_a_transposed_product(columns):
    result = "x + sum(x, axis=0) + max(x, axis=0) + transpose(x) @ x[:, 1]"
    assert_agrees(program(result, [5003, columns]))


@pytest.mark.parametrize("channels", [1, 3])
def test_a_filter_over_few_channels(channels):
    kernel = f"reshape(x[0, :, :3, :5], [{channels}, 1, 3, 5])"
    result = f'conv(x, {kernel}, padding="same", groups={channels})'
    assert_agrees(program(result, [2, channels, 19, 37]))


def test_each_product_in_a_sum_is_rounded():
    inputs = {"x": [np.full((64, 2), 0.1)] * 2, "row": [np.array([0.3, -0.3])] * 2}
    text = program("x * 0 + sum(x * row, axis=1, keepdims=true)", [64, 2])
    assert not assert_agrees(text, inputs=inputs).arrays["y"].any()
