"""Behaviours of PopXL and PopTorch that `docs/porting.md` says hold here."""

import re
from pathlib import Path

import numpy as np
import pytest

from ipuc.errors import Error
from ipuc.ops import OPS
from tests.running import MACHINES, printed, program, run, start


@pytest.fixture(params=MACHINES)
def way(request):
    return request.param


GRAPHS = """
    var one: i32[] = 1
    var small: i8[] = 3
    const step: i8[] = 1
    graph bump(x) { x <- x + 1 }
    graph affine(x, w, b) { return x @ w + b }
    graph counted(n) {
      x = 0
      repeat(n) { x <- x + 1 }
      return x
    }
"""
TABLE = "reshape(arange(1, 9), [4, 2])"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("bump(one); a = one; bump(ref one); y = stack([a, one])", [1, 2]),
        ("y = stack([counted(0), counted(1), counted(4), counted(10)])", [0, 1, 4, 10]),
        ("y = [[1, 2]]; repeat(2) { y <- affine(y, [[0, 1], [2, 0]], [1, 0]) }", [[3, 5]]),
        ("y = cast(small + step, i32)", 4),
        ("one <- one * 3; a = one + 5; one <- one - 7; y = stack([a, one])", [8, -4]),
        (f"y = gather({TABLE}, [-2147483647, -1, 4, 1], zero_OOR=true)[:, 0]", [0, 0, 0, 3]),
        (f"y = where([[true], [true], [false], [true]], {TABLE}, 0)[:, 1]", [2, 4, 0, 8]),
        (
            "y = concat([arange(4)[-2::-1], arange(10)[9:4:-2], slice(arange(1))])",
            [2, 1, 0, 9, 7, 5, 0],
        ),
        ("y = increment_mod([5, -5, 10, 1, 2], 3, 4)", [0, -2, 1, 0, 1]),
        ("y = dynamic_slice(arange(10), one + 1, size=5, step=2)", [2, 4, 6]),
        ("y = 0; if (one > 0) { if (one > 1) { y <- 1 } else { y <- 2 } }", 2),
    ],
)
def test_results(body, expected, way):
    text = program(body.replace("; ", "\n"), {}, {"y": np.int32(expected)}, GRAPHS)
    assert run(text, {}, way)["y"].tolist() == expected


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("repeat(-1) { }", "needs a count from 0"),
        (f"y = {TABLE}[[true, true, false, true]]", "where"),
        ("y = one + 0.5", "does not fit i32"),
        ("y = dynamic_slice(arange(4), one + 2, size=2)", "from index 3 do not fit"),
    ],
)
def test_refusals(body, message, way):
    with pytest.raises(Error, match=message):
        run(program(body, {}, {}, GRAPHS), {}, way)


def test_streams_are_used_unevenly(way):
    text = """
        h2d_stream d: i32[]
        h2d_stream e: i32[]
        d2h_stream y: i32[]
        graph main { repeat(10) { host_store(y, host_load(d) + host_load(e) + host_load(e)) } }
    """
    d, e = np.arange(10) * 100, np.arange(20)
    np.testing.assert_array_equal(run(text, {"d": d, "e": e}, way)["y"], d + e[::2] + e[1::2])


def test_host_numbers_are_narrowed(way):
    types = {"a": np.int32(0), "b": np.float32(0), "c": np.False_, "d": np.float32([0])}
    text = program("A, B, C, D = a, b, c, d", types, {n.upper(): x for n, x in types.items()})
    found = run(text, {"a": 0, "b": 0.0, "c": True, "d": np.ones(1)}, way)
    assert [each.dtype for each in found.values()] == [each.dtype for each in types.values()]
    assert [each.item() for each in found.values()] == [0, 0, True, 1]


def test_the_host_never_has_stale_weights(way):
    with start("var w: f32[] = 2\ngraph main { w <- w + 1 }", way) as session:
        session.run()
        assert session.variables["w"] == 3
    assert session.variables["w"] == 3


def test_gradients_come_in_the_order_asked_and_go_through_overwrites(way):
    graph = "graph scale(x, w, b) {\n x <- x * w\n return x + b }"
    body = "db, dw = grad(scale(x, w, b), wrt=[b, w], seed=ones(type(x)))"
    inputs = {"x": np.arange(4.0).reshape(2, 2), "w": np.ones((2, 2)), "b": np.zeros(2)}
    text = program(body, inputs, {"db": inputs["b"], "dw": inputs["w"]}, graph)
    found = run(text, inputs, way)
    assert (found["db"].tolist(), found["dw"].tolist()) == ([2, 2], [[0, 1], [2, 3]])
    assert re.search(r"graph scale\.backward", printed(text, "autodiff"))


def test_seeds_come_from_a_stream(way):
    body = "y = dropout(dropout(ones(f32[4000]), 0.1, seed + 1), 0.7, seed + 2)"
    seeds = np.uint32([[1, 2], [1, 2], [3, 4]])
    text = program(body, {"seed": seeds[0]}, {"y": np.zeros(4000, np.float32)})
    first, same, other = run(text, {"seed": seeds}, way)["y"]
    assert (first == same).all() and (first != other).any()
    assert np.mean(first > 0) == pytest.approx(0.27, abs=0.03)


def test_in_sequence_keeps_a_repeated_op_and_nop_is_never_removed(way):
    x = np.float32([1, 2])
    text = program("a = exp(x)\n in_sequence { b = exp(x) }\n y = nop(a) - b", {"x": x}, {"y": x})
    assert re.findall(r"exp|nop", printed(text, "simplify")) == ["exp", "exp", "nop"]
    assert not run(text, {"x": x}, way)["y"].any()


def test_the_page_names_only_ops_that_exist():
    page = (Path(__file__).parents[1] / "docs/porting.md").read_text(encoding="utf-8")
    (same,) = re.findall(
        r"^These ops keep their names.*?\n\n(.*?)\n\n", page, re.DOTALL | re.MULTILINE
    )
    assert set(re.findall(r"`(\w+)`", same)) <= set(OPS)
