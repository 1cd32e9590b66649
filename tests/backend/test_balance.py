"""Workers of unequal speeds take unequal shares, and no result depends on that."""

from contextlib import closing

import numpy as np
import pytest

from ipuc.bundle import abi
from ipuc.compiler.backend import build_bundle
from ipuc.session import open_machine
from ipuc.text.loader import parse
from tests.backend.harness import HOST, execute

PROGRAM = """
    h2d_stream ids: i32[512]
    d2h_stream y: f32[512]
    var table: f32[9, 256] = normal(std=0.5)
    var w: f32[256, 256] = normal(std=0.05)
    graph main {
      train(adam(lr=1e-2)) {
        h = table[host_load(ids) + 4]
        repeat(2) { h <- softmax(tanh(h @ w) @ w, axis=1) * 9 + h }
        identity_loss(h * h)
        host_store(y, sum(h, axis=1))
      }
    }
"""
AGES = 1 << 50
"""A history so long that the times of a few runs do not count."""


@pytest.fixture(scope="module")
def bundle():
    return build_bundle(parse(PROGRAM), HOST)


def run_with(bundle, speeds):
    """The outcome, and how far each worker's start and stop have moved."""
    with closing(open_machine(bundle, threads=len(speeds))) as machine:
        words = machine._team.scratch.view(np.int64)[:, abi.BALANCE : abi.BALANCE + 4]
        words[:, 0], words[:, 1] = AGES, np.multiply(speeds, AGES)
        return execute(machine, runs=3).arrays, words[:, 2:].copy()


@pytest.mark.parametrize(
    ("speeds", "moves"),
    [
        ((1, 1), [0]),
        ((1.02, 1), [0]),
        ((1.25, 0.75), [64]),
        ((0, 9), [-96]),
        ((1.25, 0.75, 1), [64, 0]),
        ((0.75, 0.75, 1.25, 1.25), [-64, -128, -64]),
    ],
)
def test_shares_follow_speeds_and_leave_the_bits_alone(bundle, speeds, moves):
    (expected, _), (found, moved) = run_with(bundle, [1]), run_with(bundle, speeds)
    assert moved.tolist() == [[*pair] for pair in zip([0, *moves], [*moves, 0], strict=True)]
    assert {k: v.tobytes() for k, v in found.items()} == {
        k: v.tobytes() for k, v in expected.items()
    }


def test_each_worker_notes_its_time_and_its_work(bundle):
    with closing(open_machine(bundle, threads=2)) as machine:
        execute(machine, runs=1)
        assert machine._team.scratch.view(np.int64)[:, abi.BALANCE : abi.BALANCE + 2].all()
