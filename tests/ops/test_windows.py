"""Convolution and pooling with seeded random arguments, and what they refuse."""

import random
import re

import numpy as np
import pytest

from ipuc.compiler.backend import lower
from ipuc.errors import Error
from ipuc.text.loader import parse
from tests.backend.harness import HOST, assert_agrees
from tests.ops.cases import Batch, case_of
from tests.ops.test_gradients import Objective, close, dot, random_like
from tests.running import printed


def drawn_call(seed):
    rng = random.Random(seed)
    rank, groups = rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 2, 9])

    def some(*choices):
        return [rng.choice(choices) for _ in range(rank)]

    op = rng.choice(["conv", "conv", "conv_transpose", "max_pool", "average_pool"])
    inputs, outputs = rng.choice([(1, 1), (1, 1), (1, 3), (3, 1), (2, 5), (9, 17)])
    size, stride, dilation = some(1, 2, 3), some(*rng.choice([[1], [1, 2, 3]])), some(1, 1, 2)
    space = some(5, 6) if rank == 3 else some(5, 6, 11)
    widest = [k // 2 if "pool" in op else 2 if op == "conv" else 1 for k in size]
    padding = rng.choice([0, '"same"', [[rng.randint(0, n), rng.randint(0, n)] for n in widest]])
    x = f"f64{[rng.randint(1, 2), groups * inputs, *space]}"
    how = f"stride={stride}, padding={padding}, dilation={dilation}"
    if op == "conv":
        return f"conv({x}, f64{[groups * outputs, inputs, *size]}, {how}, groups={groups})"
    if op == "conv_transpose":
        more = [rng.randrange(max(each)) for each in zip(stride, dilation, strict=True)]
        w = f"f64{[groups * inputs, outputs, *size]}"
        return f"conv_transpose({x}, {w}, {how}, groups={groups}, output_padding={more})"
    counting = f", count_include_pad={rng.choice(['true', 'false'])}" * (op == "average_pool")
    return f"{op}({x}, {size}, {how}, ceil_mode={rng.choice(['true', 'false'])}{counting})"


MOSTLY_PADDING = [
    "conv(f64[2, 3, 1, 1], f64[4, 3, 3, 3], padding=1)",
    "conv(f64[2, 3, 2, 5], f64[4, 3, 3, 3], stride=2, padding=1)",
    "conv(f64[1, 4, 3, 2], f64[4, 1, 3, 5], padding=[4, 2], dilation=[4, 1], groups=4)",
    "conv(f64[1, 2, 2], f64[1, 2, 2], padding=[[2, 2]], dilation=5)",
    "conv(f64[1, 2, 0], f64[2, 2, 1], padding=1)",
    "conv(f64[2, 1, 6, 7], f64[5, 1, 3, 7])",
    "conv_transpose(f64[2, 5, 1, 1], f64[5, 3, 4, 4])",
    "conv_transpose(f64[2, 4, 1, 2], f64[4, 2, 5, 5], padding=2, groups=2)",
]
WHOLE_STRIDES = [
    "conv_transpose(f64[2, 3, 5, 4], f64[3, 4, 4, 4], stride=2, padding=1)",
    "conv_transpose(f64[1, 4, 6], f64[4, 7, 6], stride=3, padding=4, output_padding=2, groups=2)",
    "conv(f64[2, 8, 9, 7], f64[3, 8, 4, 2], stride=[2, 1], padding=[3, 1], dilation=[1, 2])",
    "conv(f64[1, 4, 11, 10], f64[2, 4, 6, 2], stride=2)",
]
DRAWN = [[*map(drawn_call, range(first, first + 12))] for first in range(0, 48, 12)]


@pytest.mark.parametrize("calls", [*DRAWN, MOSTLY_PADDING, WHOLE_STRIDES])
def test_values_and_slopes(calls):
    batch = Batch()
    for case in map(case_of, calls):
        objective, names = Objective(case), [*map(batch.feed, case.operands)]
        batch.add(case.call.format(*names), case.exact(), case)
        loss = dot(batch, list(batch.expected)[-1:], objective.weights)
        for place, name in enumerate(names):
            way = [random_like(x, 7) * (n == place) for n, x in enumerate(objective.point)]
            slope = np.asarray(objective.slope(objective.point, way, step=1e-7))
            found = dot(batch, [f"grad({loss}, wrt={name})"], [way[place]])
            batch.add(found, [slope], f"the gradient for operand {place} of {case}")
    batch.check(compare=close)


@pytest.mark.parametrize(
    ("x", "w", "padding", "products"),
    [([8, 1, 1], [16, 8, 3, 3], 1, 16 * 8), ([2, 10, 32], [16, 2, 3, 32], 0, 8 * 16 * 2 * 3 * 32)],
)
def test_no_products_are_spent_on_nothing_but_padding(x, w, padding, products):
    text = f"""
        h2d_stream x: f32{[1, *x]}
        d2h_stream y: f32{[1, *x]}
        var w: f32{w} = normal()
        graph main {{
          x = host_load(x)
          host_store(y, grad(sum(tanh(conv(x, w, padding={padding}))), wrt=x))
        }}
    """
    assert lower(parse(text), HOST).signature.entries["main"].flops == 2 * 2 * products


@pytest.mark.parametrize(("size", "scatters"), [(4, False), (3, True)])
def test_a_transposed_kernel_of_whole_strides_needs_no_scatter(size, scatters):
    text = f"""
        h2d_stream x: f32[1, 16, 20, 20]
        d2h_stream y: f32[1, 8, 40, 40]
        var w: f32[16, 8, {size}, {size}] = normal()
        graph main {{ host_store(y, conv_transpose(host_load(x), w, stride=2, padding="same")) }}
    """
    assert ("add_windows" in printed(text, "simplify")) == scatters


def test_the_first_of_equal_maxima_gets_the_gradient():
    batch = Batch()
    x = batch.feed(np.array([[[1, 1, 0, 2, 2, np.nan]]], np.float32))
    expected = np.array([[[1, 0, 0, 1, 0, 1]]], np.float32)
    batch.add(f"grad(sum(max_pool({x}, 2)), wrt={x})", [expected], "ties")
    batch.check()


def test_images_stay_channels_last_between_layers():
    text = """
        h2d_stream x: f32[2, 4, 8, 8]
        d2h_stream y: f32[2, 8, 3, 3]
        var w: f32[4, 4, 3, 3] = normal()
        var b: f32[4, 1, 1] = normal()
        graph main {
          h = relu(conv(host_load(x), w, padding=1) + b)
          h2 = concat([h, h - mean(h, axis=[0, 2, 3], keepdims=true)], axis=1)
          host_store(y, max_pool(h2[:, :, 1:7, 2:], 2))
        }
    """
    lines = printed(text, "simplify").splitlines()
    assert sum("channels_first" in line for line in lines) == 1
    assert not any("[2, 4, 8, 8] =" in line and "host_load" not in line for line in lines)


REFUSALS = {
    "conv(f32[2, 3], f32[2, 3])": "needs axes for a batch, channels and space",
    "conv(f32[1, 3, 5], f32[4, 2, 3])": "with 3 channels, for f32[4, 2, 3], which takes 2",
    "conv(f32[1, 4, 5], f32[3, 2, 3], groups=2)": "into 2 groups",
    "conv(f32[1, 2, 5], f32[3, 2, 3], dilation=3)": "a window that spans [7] in [5]",
    "conv(f32[1, 2, 5], f32[3, 2, 3], stride=0)": "needs `stride` of at least 1, not 0",
    "conv(f32[1, 2, 5], f32[3, 2, 3], padding=-1)": "needs `padding` of at least 0, not -1",
    "conv(f32[1, 2, 5, 5], f32[3, 2, 3, 3], padding=[1, 1, 1, 1])": "for each of 2 axes",
    "conv(f32[1, 2, 5], f32[3, 2, 3], bias=f32[2])": "needs a bias for each of 3 channels",
    "conv_transpose(f32[1, 2, 5], f32[2, 2, 3], 2, output_padding=2)": "below the stride",
    "conv_transpose(f32[1, 2, 1], f32[2, 2, 3], padding=2)": "has nothing left",
    "max_pool(f32[1, 2, 5], 2, padding=2)": "a window of nothing but padding",
}


@pytest.mark.parametrize("call", REFUSALS)
def test_refusals(call):
    batch, case = Batch(), case_of(call)
    batch.lines.append(f"y = {case.call.format(*map(batch.feed, case.operands))}")
    with pytest.raises(Error) as caught:
        printed(batch.text)
    assert REFUSALS[call] in caught.value.message


@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_padding_and_rows_of_positions_keep_an_image_channels_last(mode):
    text = f"""
        h2d_stream x: f32[2, 30, 4]
        d2h_stream y: f32[2, 5, 6, 7]
        var w: f32[5, 5, 1, 1] = uniform()
        var v: f32[4, 4, 1, 1] = uniform()
        graph main {{
          image = conv(reshape(transpose(host_load(x), [0, 2, 1]), [2, 4, 5, 6]) * 2, v)
          host_store(y, conv(pad(image, [[0, 0], [1, 0], [0, 1], [1, 0]], mode="{mode}"), w))
        }}
    """
    lines = printed(text, "simplify").splitlines()
    assert not any(re.search(r"f32\[2, [45], [56], [67]\] = (?!channels_first)", x) for x in lines)
    assert_agrees(text, tolerance=1e-6)


def test_upsampling_keeps_an_image_channels_last():
    text = """
        h2d_stream x: f32[2, 4, 5, 3]
        d2h_stream y: f32[2, 5, 10, 6]
        var v: f32[4, 4, 1, 1] = uniform()
        var w: f32[5, 4, 1, 1] = uniform()
        graph main { host_store(y, conv(interpolate(conv(host_load(x), v), 2), w)) }
    """
    assert printed(text, "simplify").count("= channels_first(") == 1
    assert_agrees(text, tolerance=1e-6)
