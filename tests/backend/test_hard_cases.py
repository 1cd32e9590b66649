"""Programs that are easy to get wrong when memory is reused and work is shared."""

import numpy as np
import pytest

from ipuc.dtypes import DType
from tests.backend.harness import assert_agrees


@pytest.mark.parametrize("length", [3, 40_001])
@pytest.mark.parametrize(
    "body",
    [
        "a <- a + flip(a)",
        "a[1:] <- a[:-1]",
        "repeat(3) { a, b <- b, a }",
        "repeat(3) { a, b <- a + b, flip(a) }",
        "old = a\nrepeat(2) { a <- a * 3 + old }\nb <- old",
        "if (sum(a) > 0) { a, b <- b, a } else { b <- flip(b) - a }",
        "while (max(abs(a)) > 1) { a, b <- a // 2, b + flip(a) }",
        "a[1:1] <- b[:0]\nb <- concat([a[:0], a])",
    ],
)
def test_overwrites_read_the_old_values(body, length):
    assert_agrees(
        f"""
        h2d_stream x: i32[{length}]
        var a: i32[{length}] = 1
        var b: i32[{length}] = 2
        graph main {{
          a, b <- a + host_load(x), b - host_load(x)
          {body}
        }}
        """,
        runs=3,
    )


@pytest.mark.parametrize(("dtype", "count"), [("f32", 100_000), ("f16", 4096), ("bf16", 4096)])
def test_colliding_updates_all_add_up(dtype, count):
    text = f"""
        h2d_stream ids: i32[{count}]
        d2h_stream y: {dtype}[3]
        graph main {{
          host_store(y, scatter_add(zeros({dtype}[3]), host_load(ids), ones({dtype}[{count}])))
        }}
    """
    outcome = assert_agrees(text, runs=1, inputs={"ids": np.zeros((1, count), np.int32)})
    assert outcome.arrays["y"].tolist() == [[count, 0, 0]]


@pytest.mark.parametrize("op", ["sum", "max"])
@pytest.mark.parametrize(
    ("shape", "axes", "kept"),
    [
        ([70_001], [0], []),
        ([3, 20_011], [1], [3]),
        ([1031, 19], [0], [19]),
        ([9001, 3], [0, 1], []),
        ([37, 5, 515], [0, 2], [5]),
    ],
    ids=str,
)
def test_long_reductions_go_in_stages(op, shape, axes, kept):
    assert_agrees(f"""
        h2d_stream x: f32{shape}
        d2h_stream y: f32{kept}
        graph main {{
          places = reshape(arange({np.prod(shape)}, dtype=f32), {shape})
          host_store(y, {op}(host_load(x) + floor(places / 999), axis={axes}))
        }}
    """)


@pytest.mark.parametrize("length", [0, 5, 40_001], ids=["empty", "solo", "shared"])
def test_windows_are_refilled_in_the_middle_of_loops(length):
    outcome = assert_agrees(f"""
        h2d_stream x: i32[{length}]
        h2d_stream more: bool[]
        d2h_stream y: i32[{length}]
        graph main {{
          first = host_load(x)
          last = first
          repeat(4) as k {{
            new = host_load(x)
            host_store(y, last * k + first)
            while (host_load(more)) {{ host_store(y, flip(new) - host_load(x)) }}
            last <- new
          }}
        }}
    """)
    assert len(outcome.arrays["y"]) > 8


@pytest.mark.parametrize("dtype", ["f32", "f16", "u8", "f64"])
def test_close_lanes_read_nothing_beyond_their_span(dtype):
    views = "x[::2]", "x[::-2]", "x[::-1]", "interpolate(x, [3])", "interpolate(x[:130], [0.5])"
    outputs = "".join(
        f"d2h_stream y{n}: {dtype}[{size}]\n" for n, size in enumerate((66, 66, 131, 393, 65))
    )
    stores = "".join(f"host_store(y{n}, {view})\n" for n, view in enumerate(views))
    assert_agrees(
        f"h2d_stream x: {dtype}[131]\n{outputs}graph main {{ x = host_load(x)\n{stores}}}"
    )


@pytest.mark.parametrize("dtype", ["i8", "u16", "i32", "u32"])
def test_integer_division_is_exact_at_the_limits(dtype):
    low, high = DType[dtype].limits
    edges = [low, low + 1, -7, -2, -1, 1, 2, 3, high // 3, high // 2 + 1, high - 1, high]
    edges = np.array([n for n in edges if n >= low and n], DType[dtype].numpy)
    a, b = (each.ravel() for each in np.meshgrid(edges, edges))
    text = f"""h2d_stream a: {dtype}[{a.size}]
        h2d_stream b: {dtype}[{a.size}]
        d2h_stream y: {dtype}[3, {a.size}]
        graph main {{
          a, b = host_load(a), host_load(b)
          host_store(y, stack([a // b, a % b, fmod(a, b)]))
        }}"""
    assert_agrees(text, runs=1, inputs={"a": [a], "b": [b]})


@pytest.mark.parametrize(
    ("image", "size", "stride"),
    [
        ((2, 19, 14, 14), 3, 1),
        ((1, 40, 9, 24), 5, 2),
        ((3, 16, 5, 11), 3, 1),
        ((1, 33, 7, 7), 7, 1),
    ],
    ids=str,
)
@pytest.mark.parametrize("after", ["y", "conv(relu(y), round(mix))"])
def test_windows_abreast(image, size, stride, after):
    batch, channels, *space = image
    shape = [batch, channels, *((n - 1) // stride + 1 for n in space)]
    assert_agrees(f"""
        h2d_stream x: f32{list(image)}
        h2d_stream w: f32[{channels}, 1, {size}, {size}]
        d2h_stream y: f32{shape}
        var mix: f32[{channels}, {channels}, 1, 1] = uniform(-2, 2)
        graph main {{
          y = conv(host_load(x), host_load(w), {stride}, {size // 2}, groups={channels})
          host_store(y, {after})
        }}
    """)
