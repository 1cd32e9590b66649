"""A graph's `gradient` stands for its derivative, wherever the graph is called."""

import re

import numpy as np
import pytest

from ipuc.errors import Error
from tests.running import WAYS, printed, program, run

GRAPHS = """
    var w: f32[2] = 1
    graph rounded(x, n) gradient through { return round(x) * cast(n, f32), n }
    graph through(x, n, g) { return g * 10 }
    graph outer(x) { return rounded(x, cast(3, i32))[0] }
    graph cubed(x) gradient halved { return x * x * x }
    graph halved(x, g) { return grad(cubed(x), wrt=x, seed=g) / 2 }
    graph cut(x) gradient same { return detach(x) }
    graph same(x, g) { return g }
"""


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = grad(sum(outer(x) * x), wrt=x)", [3 + 12, 6 + 20]),
        ("z = x * 1\n repeat(2) { z <- outer(z) }\n y = grad(sum(z), wrt=x)", [100, 100]),
        ("recompute { z = exp(outer(x) * 0) + outer(x) }\n y = grad(sum(z), wrt=x)", [10, 10]),
        ("y = grad(sum(cubed(x)), wrt=x)", [2.16, 6]),
        ("y = grad(sum(grad(sum(cubed(x)), wrt=x)), wrt=x)", [3.6, 6]),
        ("y = grad(sum(cut(x)), wrt=x)", [1, 1]),
        ('train(sgd(lr=1)) { identity_loss(outer(w), "sum") }\n y = w', [-9, -9]),
    ],
)
def test_it_is_used(body, expected, way):
    x = np.float32([1.2, 2])
    found = run(program(body, {"x": x}, {"y": x}, GRAPHS), {"x": x}, way)["y"]
    np.testing.assert_allclose(found, expected, 1e-6)


@pytest.mark.parametrize(
    ("body", "gradient", "message"),
    [
        ("x", "(x) { return x }", "needs 2 parameters, but has 1"),
        ("x", "(x, g) { return sum(g) }", "must return (f32[2]), but returns (f32[])"),
        ("x * w", "(x, g) { return g }", "cannot use the variable `w`"),
        ("dropout(x)", "(x, g) { return g }", "neither can draw without a seed"),
        ("x", "(x, g) { return dropout(g) }", "neither can draw without a seed"),
        ("identity_loss(x, 'none')", "(x, g) { return g }", "cannot mark a loss"),
    ],
)
def test_refusals(body, gradient, message):
    text = f"""
        var w: f32[2] = 1
        graph f(x) gradient df {{ return {body} }}
        graph df{gradient}
        graph main {{ w <- grad(sum(f(w)), wrt=w) }}
    """
    with pytest.raises(Error, match=re.escape(message)):
        printed(text, "autodiff")
