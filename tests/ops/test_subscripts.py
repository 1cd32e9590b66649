"""`x[...]` and `x[...] <- value`, against NumPy's own subscripts."""

import numpy as np
import pytest

from ipuc.schedule.steps import Kernel, Nested, walk
from tests.backend.harness import scheduled
from tests.ops.cases import Batch

X = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
INDICES = {
    "i": np.array(2, np.int32),
    "j": np.array(-1, np.int8),
    "ids": np.array([3, 0, -2], np.int64),
    "column": np.array([[1], [2]], np.uint8),
}
KEYS = """
    1; -1, 2; 1, 2, 3; :; ...; 1:3; ::-1; :, 3:0:-2; ..., 1::2; -9:9, :, 5:2; 1, ..., -1; none
    :, none, 2; ..., none; none, 1, none, ::2; i; i, j; :, i; i, :, j; i, 1; 1:, j, none
    ids; :, ids; ..., column; [1, 1, 3]; [[0, 1], [3, 2]], 1:3; []; ids, ids; column, ids
    :, column, ids; ids, :, ids; ids, none, ids; 1, :, ids; ids, 2; i, ids; ids, ::2, j
    :, ids, ..., ids; :, 1, ..., ids; column, ids, [5, 0, 1]; none, ids, ::-1, column
"""


def keys():
    for key in (key.strip() for line in KEYS.strip().splitlines() for key in line.split(";")):
        yield key, eval(f"np.s_[{key}]", {"np": np, "none": None, **INDICES})


@pytest.fixture
def batch():
    batch = Batch()
    batch.inputs.update(x=X, **INDICES)
    return batch


@pytest.fixture(params=[-np.inf, np.inf], ids=["scattered", "copied"])
def either_way(request, monkeypatch):
    monkeypatch.setattr("ipuc.ops.subscripts._SCATTERING", request.param)


def test_reading(batch):
    for text, key in keys():
        batch.add(f"x[{text}]", [np.asarray(X[key])], text)
    batch.check(["native", "reference", "simplify"])


def test_overwriting(batch, either_way):
    for number, (text, key) in enumerate(keys()):
        expected, shape = X.copy(), X[key].shape
        value = -np.arange(1, 1 + X[key].size, dtype=np.float32).reshape(shape)
        expected[key] = value
        batch.lines += [f"z{number} = x", f"z{number}[{text}] <- {batch.feed(value)}"]
        batch.add(f"z{number}", [expected], text)
    batch.check(["native", "reference", "simplify"])


def test_overwriting_broadcasts_and_nests(batch, either_way):
    expected = X.copy()
    expected[1] = 7
    expected[:, ::2] = expected[0, 0]
    expected[2][1:][INDICES["ids"], 0] = [1, 2, 3]
    expected[1:] = expected[:-1].copy()
    batch.lines += ["x[1] <- 7", "x[:, ::2] <- x[0, 0]", "x[i][1:][ids, 0] <- [1, 2, 3]"]
    batch.lines += ["x[1:] <- x[:-1]"]
    batch.add("x", [expected], "x")
    batch.check()


def test_the_gradient_of_overwriting(batch, either_way):
    weights, value = X[::-1] + 1, np.ones((3, 5), np.float32)
    by_x = weights.copy()
    by_x[[1, 1, 3], :, [2, 2, 0]] = 0
    by_value = weights[[1, 1, 3], :, [2, 2, 0]] * np.float32([[0], [1], [1]])
    batch.lines += [f"v = {batch.feed(value)}", "z = x * 1", "z[[1, 1, 3], :, [2, 2, 0]] <- v"]
    batch.add(f"grad(sum(z * {batch.feed(weights)}), wrt=[x, v])", [by_x, by_value], "z")
    batch.check()


@pytest.mark.parametrize(
    "part", ["[0, i]", "[1][i]", "[i % 2, i, :9]", "[:, i, ::4]", "[arange(2), :3, arange(2) + i]"]
)
def test_a_loop_that_writes_a_small_part_copies_nothing_around_it(part):
    plan = scheduled(f"""
        var x: f32[2, 100, 128] = 0
        graph main {{ repeat(100) as i {{ x{part} <- cast(i, f32) }} }}
    """).plans["main"]
    loops = [step for step in plan.steps if isinstance(step, Nested)]
    nests = [nest for step in walk(loops) if isinstance(step, Kernel) for nest in step.nests]
    assert max(np.prod(nest.shape) for nest in nests) <= 2 * 128
