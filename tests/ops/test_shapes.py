"""Shapes at the edges: empty, scalar, and every length around the vector widths."""

import pytest

from tests.ops.cases import Batch, case_of

EMPTY = """
    add(f32[0, 3], f32[3]); exp(f32[0]); cast(f32[2, 0], i8); where(bool[0], f32[0], f32[1])
    floor_divide(i32[0], 0); pow(i32[0], -1); fmod(i32[0], i32[1])
    sum(f32[0]); sum(f32[0, 3], axis=0); sum(f32[0, 3], axis=1); sum(f32[0, 5000], axis=0)
    prod(i32[3, 0], axis=1); mean(f32[0]); variance(f32[2, 0], axis=1); max(f32[0, 3], axis=1)
    any(bool[0]); all(bool[3, 0], axis=1); all(bool[3, 0], axis=0); argmax(f32[0, 3], axis=1)
    logsumexp(f32[2, 0], axis=1); softmax(f32[2, 0]); softmax(f32[0, 2]); log_softmax(f32[2, 0])
    layer_norm(f32[0, 3]); layer_norm(f32[3, 0]); cross_entropy(f32[0, 3], i32[0], reduction="sum")
    matmul(f32[4, 0], f32[0, 4]); matmul(f32[0, 3], f32[3, 4]); matmul(f32[0], f32[0])
    matmul(f32[0, 2, 3], f32[3, 4]); matmul(f32[2, 3], f32[3, 0]); matmul(f32[99, 0], f32[0, 99])
    reshape(f32[0, 3], [3, -1]); transpose(f32[0, 3]); broadcast_to(f32[1], [0]); flip(f32[0])
    slice(f32[5], 3, 1); update_slice(f32[5], f32[0], 2, 2); tile(f32[3], 0); flatten(f32[2, 0])
    concat([f32[0], f32[3], f32[0]]); stack([f32[0], f32[0]]); pad(f32[0], [[1, 2]])
    split(f32[4], [0, 4, 9]); split(f32[0], 2); arange(0); arange(3, 1); zeros(f32[0, 2])
    gather(f32[5, 2], i32[0]); gather(f32[0], i32[0]); gather(f32[5, 0], [1, 2])
    scatter(f32[3], i32[0], f32[0]); put(f32[3, 0], [1], f32[1, 0])
    take_along_axis(f32[2, 3], i32[2, 0]); dynamic_slice(f32[4], 4, size=0)
    dynamic_update(f32[4], f32[0], 1); roll(f32[0, 2], 3, 0); einsum("ij,jk", f32[2, 0], f32[0, 3])
"""
SCALARS = """
    add(f32[], f32[]); tanh(f32[]); sum(f32[]); max(i32[]); mean(f32[]); argmax(f32[]); any(bool[])
    reshape(f32[], [1, 1]); reshape(f32[1], []); transpose(f32[]); flatten(f32[]); flip(f32[])
    tile(f32[], 3); stack([f32[], f32[]]); squeeze(f32[]); gather(f32[5], 3); put(f32[5], 3, f32[])
    cross_entropy(f32[5], 3); matmul(f32[5], f32[5]); logsumexp(f32[]); sum(f32[2, 3], axis=[])
"""
VARIANTS = """
    argmax(f32[3, 4], keepdims=true); argmin(f32[3, 4], axis=-1, keepdims=true)
    std(f32[3, 4], axis=[1, 0], ddof=1, keepdims=true); logsumexp(f32[3, 4], 0, keepdims=true)
    expand_dims(f32[3, 4], [0, -1]); flip(f32[2, 3, 4], [0, -1]); tile(f32[3], [2, 1, 2])
    tile(f32[2, 3], 2); split(f32[9], [-2, 3]); slice(f32[9], -20, 20, 4); slice(f32[9], 7, 1, -3)
    update_slice(f32[9], f32[2], 7, 1, -3); concat([f32[2, 3]], axis=-1)
    stack([f32[2], f32[2]], axis=-1); pad(f32[2, 3], 1); pad(f32[2, 3], [1, 2])
    take_along_axis(f32[2, 5], [[4, 0, 1]], axis=1); take_along_axis(f32[1, 5], [[4], [0]], axis=1)
    scatter(f32[3, 5], [[2, 0]], 7); dynamic_update(f32[3, 6], f32[3, 2], -2, axis=-1)
    roll(f32[3, 4], 2, [0, 1, 0]); roll(f32[5], -10); einsum("ji", f32[2, 3])
    layer_norm(f32[3, 4], none, f32[4], eps=0.1); leaky_relu(f32[9], 2); clip(f32[9], 1, -1)
    matmul(f32[3, 2, 4], f32[4]); matmul(f32[2, 4], f32[3, 4, 1]); matmul(f32[2, 1], f32[1, 5])
    cross_entropy(f32[3, 4], [1, 2, 3], ignore_index=2, reduction="sum")
    cross_entropy(f32[3, 4], [1, -9, 3], ignore_index=-9, reduction="none")
"""


def calls_in(text):
    return [call.strip() for line in text.strip().splitlines() for call in line.split(";")]


@pytest.mark.parametrize("calls", [EMPTY, SCALARS, VARIANTS], ids=["empty", "scalars", "variants"])
def test_calls(calls):
    Batch(map(case_of, calls_in(calls))).check(["native", "reference", "simplify"])


@pytest.mark.parametrize(
    "call",
    ["add(f32[N], f32[N])", "sum(f32[2, N], axis=1)", "flip(i16[N])", "f32[3, 2] @ f32[2, N]"],
)
def test_lengths_from_1_to_67(call):
    Batch(case_of(call.replace("N", str(length))) for length in range(1, 68)).check(["native"])
