"""Draws that are given no seed."""

import numpy as np
import pytest

from ipuc.errors import Error
from tests.backend.harness import scheduled
from tests.running import MACHINES, WAYS, printed, start

EVERYWHERE = """
d2h_stream y: f32[4]
graph draw() { host_store(y, random_uniform(f32[4])) }
graph twice() {
  draw()
  draw()
}
graph spin(n) {
  left = identity(n)
  while (left > 0) {
    twice()
    left <- left - 1
  }
}
graph main {
  twice()
  repeat(0) { draw() }
  repeat(3) as i {
    repeat(2) { twice() }
    if (i == 1) { twice() } else { draw() }
    spin(i)
  }
  draw()
}
entry graph other { draw() }
"""


def draws(text, way="native", runs=1):
    with start(text, way) as session:
        return session.run({}, runs=runs)["y"]


def test_every_execution_draws_anew_and_all_ways_agree():
    native, *others = (draws(EVERYWHERE, way, runs=3) for way in WAYS)
    assert native.shape == (3 * 25, 4) and len(np.unique(native)) == native.size
    for other in others:
        np.testing.assert_array_equal(other, native)


@pytest.mark.parametrize("way", MACHINES)
def test_the_variables_hold_all_the_state(way):
    with start(EVERYWHERE, way) as session:
        first = session.run({})["y"]
        saved = dict(session.variables)
        assert list(saved) == ["random.seed", "random.draws"]
        second, other = session.run({})["y"], session.run({}, entry="other")["y"]
        session.variables.update(saved)
        np.testing.assert_array_equal(session.run({})["y"], second)
        session.variables.update({"random.seed": [1, 0], "random.draws": 0})
        reseeded = session.run({})["y"]
    every = np.vstack([first, second, other, reseeded])
    assert len(np.unique(every)) == every.size
    declared = EVERYWHERE + "frozen var random.seed: u32[2] = [1, 0]"
    np.testing.assert_array_equal(draws(declared, way), reseeded)


def test_loops_calls_and_runs_change_no_draw():
    def text(body):
        draw = "graph draw() { host_store(y, random_uniform(f32[4])) }"
        return f"d2h_stream y: f32[4]\n{draw}\ngraph main {{ {body} }}"

    runs = draws(text("host_store(y, random_uniform(f32[4]))"), runs=6)
    np.testing.assert_array_equal(draws(text("repeat(2) { repeat(3) { draw() } }")), runs)


def test_a_given_seed_needs_no_state():
    text = """d2h_stream y: f32[4]
        graph main { host_store(y, dropout(random_normal(f32[4], seed=[1, 2]), training=false)) }"""
    with start(text, "native") as session:
        first, second = session.run({}, runs=2)["y"]
        assert not session.variables
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("way", MACHINES)
@pytest.mark.parametrize(
    "body",
    [
        "y <- dropout(y)",
        "y <- thin(thin(y))",
        "y <- shaped_dropout(y, [8, 1])",
        "recompute { y <- thin(y) }",
        "repeat(3) as i { if (i > 0) { y <- thin(y) } }",
        "n = identity(2)\nwhile (n > 0) { y, n <- thin(y), n - 1 }",
    ],
)
def test_a_gradient_has_the_masks_of_the_forward_pass(body, way):
    text = f"""d2h_stream y: f32[2, 8, 9]
        graph thin(x) {{ return dropout(x) }}
        graph main {{
          x = ones(f32[8, 9])
          y = identity(x)
          {body}
          host_store(y, stack([y, grad(sum(y), wrt=x)]))
        }}"""
    found = draws(text, way, runs=2)
    np.testing.assert_array_equal(found[:, 0], found[:, 1])
    assert (found[0] != found[1]).any()


TRAINING = """
var w: f32[64, 64] = 1
d2h_stream y: f32[64, 64]
graph main {
  train(sgd(lr=1), micro_batches=3, reduction="sum") {
    y = dropout(w)
    host_store(y, y)
    identity_loss(y * y / 2, reduction="sum")
  }
}
"""


@pytest.mark.parametrize("way", MACHINES)
def test_each_micro_batch_has_a_mask_of_its_own(way):
    with start(TRAINING, way) as session:
        masks = session.run({})["y"]
        np.testing.assert_array_equal(session.variables["w"], 1 - (masks * masks).sum(0))
    assert len(np.unique(masks, axis=0)) == 3


def test_no_mask_is_stored():
    text = """h2d_stream x: f32[64, 64]
        h2d_stream g: f32[64, 64]
        d2h_stream y: f32[64, 64]
        d2h_stream dx: f32[64, 64]
        graph main {
          x = host_load(x)
          y = dropout(x)
          host_store(y, y)
          host_store(dx, grad(y, wrt=x, seed=host_load(g)))
        }"""
    assert scheduled(text).arena_bytes < 64 * 64 // 8


def test_the_names_of_the_state_are_reserved():
    with pytest.raises(Error, match=r"need the name `random.seed` for a frozen var of type u32"):
        printed("var random.seed: f32[] = 0\n" + EVERYWHERE, "autodiff")
