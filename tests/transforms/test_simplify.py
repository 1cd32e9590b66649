"""What `simplify` removes, and what it must keep."""

import numpy as np
import pytest

from ipuc.compiler.frontend import run_passes
from ipuc.compiler.work import flops_of
from ipuc.errors import Error
from ipuc.text.loader import parse
from tests.running import MACHINES, WAYS, printed, program, run

X = np.array([1, 2, 3], np.float32)


def simplified(body):
    """The ops that are left, as the right sides of their lines."""
    text = printed(program(body.replace(";", "\n"), {"x": X}, {"y": X}), "simplify")
    return [line.split(" = ")[-1].strip() for line in text.split("graph main {\n")[1].splitlines()][
        1:-2
    ]


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("y = identity(reshape(x * 1, [3]) / 1)", []),
        ("unused = exp(x); y = x", []),
        ("y = concat([x[0:3]])", []),
        ("y = x[::-1]", ["slice(x, step=-1)"]),
        ("y = x / 4", ["x * 0.25"]),
        ("y = x / 3", ["x / 3.0"]),
        ("y = x * 0", ["x * 0.0"]),
        ("y = x ** 2", ["x * x"]),
        ("a = exp(x); y = a + exp(x)", ["exp(x)", "a + a"]),
        ("y = x + sum(ones(f32[4]) * 2)", ["x + 8.0"]),
        ("y = x; repeat(0) { y <- exp(y) }", []),
        ("y = x; repeat(1) { y <- exp(y) }", ["exp(x)"]),
        ("y = x; z = x; repeat(5) { y, z <- y, exp(z) }", []),
        ("y = x; if (sum(ones(f32[2])) > 1) { y <- exp(y) } else { y <- -y }", ["exp(x)"]),
    ],
)
def test_what_is_left(body, left):
    assert simplified(body) == left


@pytest.mark.parametrize("way", MACHINES)
@pytest.mark.parametrize("exponent", [0.5, -0.5])
def test_a_half_power_is_a_root_with_the_special_cases_of_pow(exponent, way):
    assert "sqrt(x)" in simplified(f"y = x ** {exponent}")
    x = np.float32([-np.inf, -4, -0.0, 0, 0.25, 4, np.inf, np.nan])
    wanted = np.float32([np.inf, np.nan, 0, 0, 0.5, 2, np.inf, np.nan])
    with np.errstate(divide="ignore"):
        wanted = wanted if exponent > 0 else 1 / wanted
    found = run(program(f"y = x ** {exponent}", {"x": x}, {"y": x}), {"x": x}, way)["y"]
    np.testing.assert_array_equal(found, wanted)
    assert not np.signbit(found[2])


def test_checks_go_only_where_every_trip_passes():
    loop = "y = x; repeat({}) as i {{ y[i] <- 0 }}"
    assert not any("check" in line for line in simplified(loop.format(3)))
    assert any("check" in line for line in simplified(loop.format(4)))


@pytest.mark.parametrize("way", MACHINES)
def test_a_fault_stays_even_if_its_value_is_unused(way):
    with pytest.raises(Error, match="index 3 is out of range"):
        run(program("repeat(4) as i { unused = x[i] }", {"x": X}, {}), {"x": X}, way)


@pytest.mark.parametrize("way", WAYS)
def test_a_branch_in_a_loop_that_never_reads_what_it_overwrites(way):
    body = """
        y, z = x, x
        repeat(2) as i {
          if (x[i] > 1) { z <- x * 2 } else { z <- x * 3 }
          y <- y + z
        }
    """
    assert run(program(body, {"x": X}, {"y": X}), {"x": X}, way)["y"].tolist() == [6, 12, 18]


@pytest.mark.parametrize("way", WAYS)
def test_a_branch_that_passes_values_along(way):
    body = """
        a, b, c, d = x, x * 2, x * 3, x * 4
        if (x[0] > 0) { a, b, c, d <- b, c, d, a }
    """
    found = run(program(body, {"x": X}, {"a": X}), {"x": X}, way)
    assert found["a"].tolist() == [2, 4, 6]


@pytest.mark.parametrize(
    ("a", "b", "axes", "is_product"),
    [
        ((9, 10, 1), (10, 11), [1], True),
        ((2, 9, 1, 3, 8), (2, 1, 8, 3, 8), [4], True),
        ((4, 3, 8, 1), (4, 3, 1, 9), [0, 1], True),
        ((4, 3, 8, 1, 2), (4, 3, 1, 9, 1), [0, 1, 4], False),
        ((8, 1, 9, 16), (8, 9, 16), [2], False),
        ((9, 10), (10,), [1], False),
        ((9, 1, 3), (9, 3), [2], False),
    ],
)
def test_a_sum_of_broadcast_products_is_a_matrix_product(a, b, axes, is_product):
    random = np.random.default_rng(0)
    inputs = {
        "a": np.float32(random.integers(9, size=a)),
        "b": np.float32(random.integers(9, size=b)),
    }
    wanted = np.sum(inputs["a"] * inputs["b"], tuple(axes))
    text = program(f"y = sum(a * b, {axes})", inputs, {"y": wanted})
    assert ("batch_matmul" in printed(text, "simplify")) == is_product
    np.testing.assert_array_equal(run(text, inputs, "native")["y"], wanted)


def test_terms_that_neither_factor_tells_apart_still_count():
    a = np.ones((8, 8, 1, 1), np.float32)
    body = "y = sum(broadcast_to(a, [8, 8, 8, 3]) * reshape(a, [8, 8, 1]), [1, 3])"
    found = run(program(body, {"a": a}, {"y": a[..., 0, 0]}), {"a": a}, "native")["y"]
    np.testing.assert_array_equal(found, np.full((8, 8), 24))


def test_einsum_makes_no_large_result_on_the_way():
    inputs = {"a": np.ones((100, 3), np.float32)}
    text = program('y = einsum("nd,md,me->ne", a, a, a)', inputs, {"y": inputs["a"]})
    assert flops_of(run_passes(parse(text), ["simplify"]).entries[0].body) == 2 * 2 * 100 * 3 * 3
    np.testing.assert_array_equal(run(text, inputs, "native")["y"], inputs["a"] * 300)
