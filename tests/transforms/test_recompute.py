"""`recompute` changes the memory plan, and nothing else."""

import re

import numpy as np
import pytest

from tests.backend.harness import assert_agrees, scheduled
from tests.running import WAYS, printed, program, run
from tests.transforms.differences import check_derivatives
from tests.transforms.test_autodiff import BODIES, GRAPHS, lines

ACTIVATION = 256 * 64 * 4

MODEL = """
h2d_stream x: f32[256, 64]
h2d_stream labels: i32[256]
var w: f32[64, 64] = normal(std=0.2)
var v: f32[64] = 1
graph half(h) { return tanh(layer_norm(h, v, v) @ w) }
graph layer(h) { return half(half(half(h))) }
graph saving(h) { recompute { return layer(h) } }
graph checkpointed(h) { return recomputation_checkpoint(layer(h)) }
graph main {
  train(sgd(lr=0.1)) {
    h = host_load(x)
    BODY
    identity_loss(mean(h * h))
  }
}
"""
SAVINGS = {
    "a block for each layer": "recompute { h <- layer(h) };" * 6,
    "a block in a graph": "h <- saving(h);" * 6,
    "checkpoints": "recompute {" + "h <- recomputation_checkpoint(layer(h));" * 6 + "}",
    "checkpoints in a graph": "recompute {" + "h <- checkpointed(h);" * 6 + "}",
    "blocks in a block": "recompute {" + "h <- saving(h);" * 6 + "}",
    "in a loop": "repeat(6) { recompute { h <- layer(h) } }",
    "around a loop": "recompute { repeat(6) { h <- layer(h) } }",
    "around branches": "recompute {" + "if (v[0] > 0) { h <- layer(h) };" * 6 + "}",
    "with `in_sequence`": "recompute { in_sequence { h <- layer(h) } };" * 6,
}


def plain(text):
    return text.replace("recompute {", "name_scope('kept') {")


@pytest.mark.parametrize("name", SAVINGS)
def test_the_arena_shrinks(name):
    text = MODEL.replace("BODY", lines(SAVINGS[name]))
    without, within = (scheduled(each).arena_bytes / ACTIVATION for each in (plain(text), text))
    assert without >= 36  # Two activations for each of 18 halves.
    assert within <= without / 2


def test_training_gives_the_same_weights():
    text = MODEL.replace("BODY", lines("h <- saving(h); recompute { repeat(2) { h <- half(h) } }"))
    without, within = (assert_agrees(each, tolerance=1e-4).arrays for each in (plain(text), text))
    for name in "wv":
        np.testing.assert_allclose(within[name], without[name], atol=1e-6)


def count(op, body, graphs=""):
    """How often the simplified program has an op, where `body` computes `y` from `x`."""
    x = np.ones(5, np.float32)
    text = program(lines(f"{body}; dx = grad(sum(y * y), wrt=x)"), {"x": x}, {"dx": x}, graphs)
    return len(re.findall(rf"\b{op}\(", printed(text, "simplify")))


def test_only_what_the_gradient_needs_is_computed_again():
    assert count("exp", "y = sin(exp(x))") == 1
    assert count("exp", "recompute { y = sin(exp(x)) }") == 2
    assert count("sin", "recompute { y = sin(exp(x)) }") == 1
    assert count("exp", "recompute { y = sin(recomputation_checkpoint(exp(x))) }") == 1


def test_the_parts_of_a_composite_are_computed_again_once():
    assert count("erf", "y = gelu(x, approximate=false)") == 1
    assert count("erf", "recompute { y = sin(gelu(x, approximate=false)) }") == 2


def test_checks_are_not_made_again():
    body = "recompute { y = sin(exp(x)[cast(x, i32)]) }"
    assert (count("exp", body), count("check", body)) == (2, 1)


@pytest.mark.parametrize(
    "name",
    [
        "nested graphs",
        "several results",
        "var overwritten in a callee",
        "overwrites",
        "carried index",
        "calls in a loop",
        "branch in a loop",
        "while around a loop",
        "grad in a subgraph",
        "grad in a loop, of values before it",
    ],
)
def test_against_finite_differences(name):
    assert check_derivatives(lines(f"i: i32[] = 1; recompute {{ {BODIES[name]} }}"), GRAPHS).any()


@pytest.mark.parametrize("way", WAYS)
def test_effects_happen_once(way):
    text = """
        h2d_stream x: f32[]
        d2h_stream seen: f32[]
        d2h_stream slope: f32[]
        var calls: f32[] = 0
        graph step(h) {
          calls <- calls + 1
          host_store(seen, h)
          return square(h * host_load(x) * calls)
        }
        graph main {
          first = host_load(x)
          recompute { y = step(step(first)) }
          host_store(slope, grad(y, wrt=first))
          host_store(seen, calls)
        }
    """
    found = run(text, {"x": np.array([2, 3, 5], np.float32)}, way)
    assert found["seen"].tolist() == [2, 36, 2]
    assert found["slope"].item() == 4 * 2**3 * 3**4 * 10**2


@pytest.mark.parametrize("way", WAYS)
def test_gradients_with_respect_to_values_of_the_block(way):
    body = """
        recompute { h = x * 2; same = itself(x); y = h * h * h + same * x }
        bend = grad(grad(y, wrt=h), wrt=h)
        own = grad(y, wrt=same)
    """
    x, graph = np.array(3, np.float32), "graph itself(a) { return a }"
    found = run(program(lines(body), {"x": x}, {"bend": x, "own": x}, graph), {"x": x}, way)
    assert (found["bend"].item(), found["own"].item()) == (36, 3)
