"""Draws from a given seed: the generator, the distributions, and what is refused."""

import math

import numpy as np
import pytest

from ipuc.errors import Error
from ipuc.loops.threefry import threefry
from ipuc.text.loader import parse
from tests.backend.harness import assert_agrees, with_lanes
from tests.ops.oracles import random as oracle
from tests.running import MACHINES, program, run

SEED = np.array([1984, 7], np.uint32)
COUNT = 1 << 16


def drawn(body, way="native", **outputs):
    return run(program(body, {"seed": SEED}, outputs), {"seed": SEED}, way)


@pytest.mark.parametrize(
    ("counter", "key", "block"),
    [  # The known answers that Random123 publishes for threefry2x32 with 20 rounds.
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF,) * 2, (0xFFFFFFFF,) * 2, (0x1CB996FC, 0xBB002BE7)),
        ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_published_answers(counter, key, block):
    assert oracle.threefry(key, counter) == block
    words = np.array([key, counter], np.uint32)[..., None]
    assert tuple(np.concatenate(threefry(*words))) == block


@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_a_draw_has_the_same_bits_however_it_is_fused(lanes):
    draws = {
        "f32[67]": "random_uniform(f32[67], -3, 0.1, seed=s)",
        "f64[2, 9]": "random_uniform(f64[2, 9], seed=s)",
        "bf16[35]": "random_uniform(bf16[35], 1, 2, seed=s)",
        "i8[33]": "random_uniform(i8[33], -128, 128, seed=s)",
        "u32[34]": "random_bits(u32[35], s + 1)[1:]",
        "u32[12]": "random_bits(u32[35], s + 2)[::-3]",
        "u32[19, 5]": "transpose(random_bits(u32[5, 19], s + 3))",
        "u32[7]": "sum(random_bits(u32[7, 41], s + 4), axis=1)",
        "f32[65, 37]": "dropout(x + x[0], 0.3, s)",
        "f32[65, 65]": "dropout(x @ transpose(x), 0.3, s)",
        "f16[65, 37]": "shaped_dropout(cast(x, f16), [65, 1], 0.3, s)",
    }
    assert_agrees(
        "h2d_stream s: u32[2]\nh2d_stream x: f32[65, 37]\n"
        + "".join(f"d2h_stream y{n}: {type}\n" for n, type in enumerate(draws))
        + "graph main {\ns = host_load(s)\nx = host_load(x)\n"
        + "".join(f"host_store(y{n}, {call})\n" for n, call in enumerate(draws.values()))
        + "}",
        with_lanes(lanes),
    )


def test_places_beyond_32_bits():
    body = "y = random_bits(u32[2 ** 34], seed)[2 ** 33 - 20 : 2 ** 33 + 20]"
    found = drawn(body, y=np.empty(40, np.uint32))["y"]
    blocks = range(2**32 - 10, 2**32 + 10)
    expected = [oracle.threefry(SEED.tolist(), divmod(n, 2**32)[::-1]) for n in blocks]
    np.testing.assert_array_equal(found, np.ravel(expected))


def assert_spread_evenly(fractions):
    """Kolmogorov and Smirnov's test, and one of neighbours. Each is wrong once in 10,000 seeds."""
    steps = np.arange(fractions.size) / fractions.size
    assert np.abs(np.sort(fractions) - steps).max() * math.sqrt(fractions.size) < 2.3
    for lag in (1, 2, fractions.size // 2):
        assert_independent(fractions[lag:], fractions[:-lag])


def assert_independent(a, b):
    counts = np.histogram2d(a, b, 8, [[0, 1], [0, 1]])[0]
    assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 114


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_distributions(dtype):
    body = f"""a, b = split_random_seed(seed)
        uniform = cast(random_uniform({dtype}[{COUNT}], -1, 3, seed=a), f64)
        next = cast(random_uniform({dtype}[{COUNT}], seed=a + [0, 1]), f64)
        normal = cast(random_normal({dtype}[{COUNT}], 5, 2, seed=b), f64)"""
    found = drawn(body, **dict.fromkeys(["uniform", "next", "normal"], np.empty(COUNT)))
    uniform = (found["uniform"] + 1) / 4
    normal = np.vectorize(math.erfc)((5 - found["normal"]) / 2 / math.sqrt(2)) / 2
    assert_spread_evenly(uniform)
    assert_spread_evenly(normal)
    assert_independent(uniform, normal)
    assert_independent(uniform, found["next"])
    assert 3.7 < np.abs(found["normal"] - 5).max() / 2 < 5.8


@pytest.mark.parametrize("way", MACHINES)
def test_bounds(way):
    body = f"""half = random_uniform(f16[{COUNT}], seed=seed)
        close = random_uniform(f32[99], 2 ** 24 - 2, 2 ** 24, seed=seed)
        dice = random_uniform(i32[6000], 1, 7, seed=seed)
        whole = random_uniform(u64[99], 0, 2 ** 64, seed=seed)"""
    types = {"half": (COUNT, "f2"), "close": (99, "f4"), "dice": (6000, "i4"), "whole": (99, "u8")}
    found = drawn(body, way, **{name: np.empty(*type) for name, type in types.items()})
    assert found["half"].min() >= 0 and found["half"].max() == 1 - 2**-11
    assert set(found["close"]) == {2**24 - 2, 2**24 - 1}
    np.testing.assert_allclose(np.bincount(found["dice"]), [0, *[1000] * 6], rtol=0.12)
    assert found["whole"].min() < 2**61 and found["whole"].max() > 7 * 2**61


@pytest.mark.parametrize("way", MACHINES)
def test_dropout_keeps_its_share_and_scales_it(way):
    rates = {"none_": 0, "few": 0.1, "most": 0.7, "every": 1}
    body = "\n".join(f"{y} = dropout(ones(f32[{COUNT}]), {p}, seed)" for y, p in rates.items())
    body += "\nlost = dropout([nan, inf], 1, [0xffffffff, 1])"
    outputs = dict.fromkeys(rates, np.empty(COUNT, np.float32))
    found = drawn(body, way, **outputs, lost=np.empty(2, np.float32))
    for name, p in rates.items():
        assert abs(np.mean(found[name] == 0) - p) <= 4 * math.sqrt(p * (1 - p) / COUNT)
        np.testing.assert_allclose(found[name][found[name] != 0] * (1 - p), 1, rtol=1e-6)
    np.testing.assert_array_equal(found["lost"], 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("dropout(x, p=1.5)", r"`dropout` needs a probability `p` from 0 to 1, not 1.5"),
        ("dropout(x, p=nan, training=false)", "from 0 to 1, not nan"),
        ("dropout(x, seed=3)", r"`dropout` needs u32\[2\] for `seed`"),
        ("dropout(x, seed=zeros(i32[2]))", r"for `seed`, but was given i32\[2\]"),
        ("shaped_dropout(x, [2])", r"cannot broadcast a mask of the shape \[2\] to f32\[3\]"),
        ("random_uniform(f32[3], 2, 2)", "needs `low` below `high`, but was given 2 and 2"),
        ("random_uniform(f32[3], high=inf)", "needs a finite `high`, not inf"),
        ("random_uniform(f16[3], high=1e5)", "100000.0, which does not fit f16"),
        ("random_uniform(u8[3], high=257)", "256, which does not fit u8"),
        ("random_uniform(i32[3], 0.5, 4)", "0.5, which does not fit i32"),
        ("random_normal(f32[3], std=-1)", "needs a `std` of at least 0, not -1"),
        ("random_bits(u8[3], random_seed())", r"needs u32, but was given u8\[3\]"),
        ("split_random_seed([1, 2], n=0)", "needs an `n` of at least 1, not 0"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(Error, match=message) as caught:
        parse(f"graph main {{\nx = ones(f32[3])\ny = {call}\n}}")
    assert caught.value.span.line == 3


@pytest.mark.parametrize("way", MACHINES)
def test_a_literal_seed_must_fit(way):
    with pytest.raises(Error, match="the seed has -1, which does not fit u32"):
        drawn("y = random_normal(f64[], seed=[-1, 2])", way, y=np.empty(()))
