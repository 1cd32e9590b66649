"""Gradients through calls, blocks and overwrites."""

import re

import numpy as np
import pytest

from ipuc.errors import Error
from tests.running import WAYS, printed, program, run, start
from tests.transforms.differences import check_derivatives

GRAPHS = """
graph layer(a, b) { return tanh(a * b) }
graph twice(a, b) { return layer(layer(a, b), a) }
graph several(a, b, n) { return a * b, sin(a), n + 1, a }
graph bump(a, b) { a <- a * b }
graph scaled(a) { return a * w }
graph decay(a) {
  w <- w * cos(a)
  other <- other + w
}
graph looped(a, b) {
  repeat(2) { a <- layer(a, b) }
  return a
}
graph slope_of(a) { return grad(sum(sin(a) * w), wrt=a) }
"""

BODIES = {
    "shared graph": "y = sum(layer(x, w) * layer(w, w) + layer(x, detach(x) * 0 + 2))",
    "nested graphs": "y = sum(twice(x, w) * twice(w, x))",
    "several results": "a, b, n, c = several(x, w, i); y = sum(a * c) * cast(n, f64)",
    "ref": "bump(ref x, w); bump(ref w, x); bump(x, x); y = sum(x * w)",
    "var read in a callee": "y = sum(scaled(scaled(x)))",
    "var overwritten in a callee": "decay(x); decay(w); y = sum(scaled(other))",
    "overwrites": "z = x; x <- x * w; x[1] <- z[0] * x[2]; w[:2] <- x[1:]; y = sum(x * w * z)",
    "repeat": "repeat(3) { x <- tanh(x * w) }; y = sum(x)",
    "no trips": "repeat(0) { x <- tanh(x * w) }; y = sum(x * x)",
    "one trip": "repeat(1) as n { x <- tanh(x * w[n]) }; y = sum(x)",
    "nested loops": "repeat(2) { repeat(3) { x <- sin(x + w) }; w <- w * x }; y = sum(w)",
    "rotation": "z = x * x; repeat(4) { x, w, z <- w, z, x }; y = sum(x * x * w)",
    "late influence": "a = x * 0; b = a; repeat(3) { a, b <- b * b, b + w }; y = sum(a)",
    "captured and carried": "z = x; repeat(3) { x <- sin(x) * z }; y = sum(x)",
    "captured as a result": "z = w * w; repeat(2) { x <- z }; y = sum(x * z)",
    "counter": "repeat(3) as n { x[n] <- x[2 - n] * w[n] + cast(n, f64) }; y = sum(x * x)",
    "carried index": "repeat(3) { x <- x * w[i]; i <- (i + 2) % 3 }; y = sum(x)",
    "invariants": "repeat(3) { x <- tanh(x * sin(w) + sum(w * w) * w[i]) }; y = sum(x * w)",
    "invariant as a result": "repeat(2) { x, other <- sin(w), x * exp(w) }; y = sum(x * other)",
    "invariant of an inner loop": """
        repeat(3) as n { repeat(2) { x <- tanh(x * cos(w[n]) + exp(w)) } }; y = sum(x)""",
    "calls in a loop": "repeat(2) { x <- looped(x, w); decay(x) }; y = sum(x * other)",
    "then": "if (x[0] > 0) { x <- sin(x * w) } else { w <- exp(x) }; y = sum(x * w)",
    "else": "if (x[0] < 0) { x <- sin(x * w) } else { w <- exp(x) }; y = sum(x * w)",
    "no else": "if (x[0] < 0) { x <- log(x) }; y = sum(x * w)",
    "rotation in a branch": "z = x * x; if (x[0] > 0) { x, w, z <- w, z, x }; y = sum(x * x)",
    "branch in a loop": """
        repeat(3) as n { if (x[n] > 0) { x <- layer(x, w) } else { repeat(2) { w <- w * x } } }
        y = sum(x * w)""",
    "while": "while (sum(x * x) < 9) { x <- x * (1.2 + w * w) }; y = sum(x)",
    "while with no trips": "while (x[0] > 5) { x <- x * w }; y = sum(x * x)",
    "while around a loop": "while (i < 4) { x <- looped(x, w); i <- i + 1 }; y = sum(x)",
    "an argument that a call hands back unused": """
        while (i < 2) { z, unused, n, same = several(x, w, i); other <- same; w <- x; i <- n }
        y = sum(other * other)""",
    "grad in a subgraph": "y = sum(slope_of(x) * slope_of(x * x))",
    "grad in a loop": "repeat(2) { x <- x - grad(sum(layer(x, w)), wrt=x) }; y = sum(x * x)",
    "grad in a branch": "z = twice(x, w); if (i > 0) { x <- grad(sum(z * x), wrt=x) }; y = sum(x)",
    "grad in a loop, of values before it": """
        z = looped(x, w)
        repeat(2) as n { other <- other * grad(z[n], wrt=x) + 1 }
        y = sum(other)""",
}


def lines(text):
    return text.replace(";", "\n")


@pytest.mark.parametrize("name", BODIES)
def test_against_finite_differences(name):
    slope = check_derivatives(lines(f"i: i32[] = 1; {BODIES[name]}"), GRAPHS)
    assert slope.any()


@pytest.mark.parametrize("way", WAYS)
def test_what_wrt_means(way):
    body = """
        doubled = x * 2
        total, through = grad(sum(doubled * x), wrt=[x, doubled])
        itself = grad(x, wrt=x, seed=[5, 7])
        once, again = grad(sum(x * x), wrt=[x, x])
        single = grad(x[:1] * 3, wrt=x)
        unused = grad(sum(x), wrt=doubled, allow_unused=true)
        local = slope_of(x, x * 3)
        each = x * 0
        repeat(2) as n { each <- each + grad(doubled[n] * x[n], wrt=x) }
        x <- x * x
        latest = grad(sum(x * x), wrt=x)
    """
    expected = {"total": [4, 8], "through": [1, 2], "itself": [5, 7], "once": [2, 4]}
    expected |= {"again": [2, 4], "single": [3, 0], "unused": [0, 0], "local": [3, 6]}
    expected |= {"each": [4, 8], "latest": [2, 8]}
    x = np.array([1, 2], np.float32)
    graph = "graph slope_of(a, b) { return grad(sum(a * b), wrt=a) }"
    found = run(program(body, {"x": x}, dict.fromkeys(expected, x), graph), {"x": x}, way)
    assert {name: values.tolist() for name, values in found.items()} == expected


@pytest.mark.parametrize("way", WAYS)
def test_transfers_happen_once(way):
    text = """
        h2d_stream x: f32[]
        d2h_stream seen: f32[]
        d2h_stream slope: f32[]
        graph step(h) {
          host_store(seen, h)
          return h * host_load(x)
        }
        graph main {
          first = host_load(x)
          h = first
          repeat(2) { h <- step(h) }
          host_store(slope, grad(h, wrt=first))
        }
    """
    found = run(text, {"x": np.array([2, 3, 5], np.float32)}, way)
    assert found["seen"].tolist() == [2, 6]
    assert found["slope"].item() == 15


def test_a_called_graph_is_split_once_into_forward_and_backward():
    text = """
        d2h_stream dx: f32[2]
        var x: f32[2] = 1
        graph layer(a) { return exp(sin(a)) * a }
        graph main { host_store(dx, grad(sum(layer(layer(x))), wrt=x)) }
    """
    after = printed(text, "autodiff")
    assert re.findall(r"graph ([\w.]+)", after) == ["layer.forward", "layer.backward", "main"]
    forward, backward, main = after.split("graph ")[1:]
    assert forward.split("return")[1].count(",") == 1  # It keeps `exp(sin(a))`.
    assert "exp(" not in backward
    assert main.count("layer.forward(") == main.count("layer.backward(") == 2
    assert "grad(" not in after


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("z = x * 2; grad(sum(x), wrt=z)", "no gradient reaches `z`"),
        ("y = sum(x); x <- x * 2; grad(y, wrt=x)", "no gradient reaches `x`"),
        ("grad(sum(detach(x)), wrt=x)", "no gradient reaches `x`"),
        ("grad(sum(cast(x > 0, f32)), wrt=x)", "no gradient reaches `x`"),
        ("z = x * 2; grad(sum(first(x, z)), wrt=z)", "no gradient reaches `z`"),
        (
            "h = x * 2; repeat(2) { h <- h * x; grad(sum(h), wrt=x) }",
            "this gradient would go back through `h` into earlier trips of a loop",
        ),
        (
            "h = x; while (h[0] < 9) { h <- h * host_load(x) }; grad(sum(h), wrt=x)",
            "a gradient through `while` runs its body again, which a transfer forbids",
        ),
    ],
)
def test_errors(body, message):
    graph = "graph first(a, b) { return a }"
    with pytest.raises(Error, match=re.escape(message)) as caught:
        printed(program(lines(body), {"x": np.ones(2, np.float32)}, {}, graph), "autodiff")
    assert "grad(" in caught.value.span.text or "host_load" in caught.value.span.text
    assert caught.value.hint


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", ["var {}: f32[] = 2", "{} = 2.0"])
@pytest.mark.parametrize(
    ("body", "slopes"),
    [
        ("z: f32[] = 1; w <- z; v <- z; a, b = grad(2 * w + 5 * v, wrt=[w, v])", [2, 5]),
        ("w <- 2; v <- w; a, b = grad(w * v, wrt=[w, v])", [4, 2]),
        ("w <- 2; u = w; a, b = grad(w * u, wrt=[w, u])", [4, 4]),
        (
            "w <- 2; v <- w; a, b = 0.0, 0.0"
            "; if (w > 0) { a, b <- grad(w * v, wrt=[w, v]); v <- w }",
            [4, 2],
        ),
    ],
)
def test_an_overwrite_gives_a_value_of_its_own(body, slopes, kind, way):
    names = "\n".join(map(kind.format, "wv"))
    before, declarations = ("", names) if "var" in kind else (names, "")
    outputs = dict.fromkeys("ab", np.zeros((), np.float32))
    text = program(lines(f"{before}; {body}"), {}, outputs, declarations)
    assert [each.item() for each in run(text, {}, way).values()] == slopes
    assert printed(printed(text)) == printed(text)
    assert "identity" not in printed(text, "autodiff")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("loop", ["repeat(300)", "while (s < 300)"])
def test_a_loop_adds_narrow_gradients_in_f32(loop, way):
    body = f"s = 0.0; {loop} {{ s <- s + cast(w, f32) }}; y = cast(grad(s, wrt=w), f32)"
    text = program(lines(body), {}, {"y": np.zeros((), np.float32)}, "var w: bf16[] = 1")
    assert run(text, {}, way)["y"].item() == 300  # In bf16, 256 + 1 is 256.


def test_the_named_value_of_a_const_has_a_gradient_when_printed_too():
    outputs = {"y": np.zeros((), np.float32)}
    text = program("x = c\ny = grad(x * x, wrt=x)", {}, outputs, "const c: f32[] = 3")
    assert run(printed(text), {}, "reference")["y"] == 6


@pytest.mark.parametrize("way", WAYS)
def test_an_empty_tensor_always_has_a_gradient(way):
    x = {"x": np.zeros((3, 0), np.float32)}
    text = program("y = grad(sum(sin(pad(x, [[0, 0], [1, 2]]))), wrt=x)", x, {"y": x["x"]})
    assert run(text, x, way)["y"].shape == (3, 0)


def test_a_loop_stashes_nothing_that_its_trips_leave_alone():
    text = """
        h2d_stream x: f32[3]
        d2h_stream slope: f32[3, 3]
        var w: f32[3, 3] = 1
        graph main {
          h = host_load(x)
          repeat(7) { h <- tanh(h @ exp(w)) + cast(cast(h, f16) @ cast(w, f16), f32) }
          host_store(slope, grad(sum(h), wrt=w))
        }
    """
    assert set(re.findall(r"\[7, .*?\]", printed(text, "autodiff"))) == {"[7, 3]"}


@pytest.mark.parametrize(
    ("uses", "stashed"),
    [
        ("turned(a) * turned(b)", {"[7, 6]"}),
        ("turned(a) * turned(a)", {"[7, 3]"}),
        ("sum(broadcast_to(a, [5, 3]) * broadcast_to(b, [5, 3]), axis=0)", {"[7, 6]"}),
    ],
)
def test_a_loop_stashes_a_tensor_in_the_place_of_views_that_cover_it(uses, stashed):
    text = f"""
        h2d_stream x: f32[3]
        d2h_stream slope: f32[3]
        graph turned(x) {{ return transpose(x[none]) }}
        graph step(h) {{
          a, b = split(concat([h + 1, h - 1]) / 2, 2)
          return flatten({uses}) / 5
        }}
        graph main {{
          x = host_load(x)
          h = x
          repeat(7) {{ h <- step(h) }}
          host_store(slope, grad(sum(h), wrt=x))
        }}
    """
    assert set(re.findall(r"\[7, .*?\]", printed(text, "autodiff"))) == stashed
    unrolled = text.replace("repeat(7) { h <- step(h) }", "h <- step(h)\n" * 7)
    x = {"x": np.float32([0.5, 2, 3])}
    expected = run(unrolled, x, "reference")["slope"]
    np.testing.assert_allclose(run(text, x, "native")["slope"], expected, 1e-5)


def test_a_view_that_a_named_gradient_ignores_is_no_reason_to_stash_more():
    text = """
        h2d_stream x: f32[3]
        d2h_stream slope: f32[3]
        graph rounded(x) gradient straight { return round(x) }
        graph straight(x, g) { return g }
        graph main {
          x = host_load(x)
          h = x
          repeat(7) {
            a, b = split(concat([h + 1, h - 1]) / 2, 2)
            h <- rounded(a) + sin(b)
          }
          host_store(slope, grad(sum(h), wrt=x))
        }
    """
    assert set(re.findall(r"\[7, .*?\]", printed(text, "autodiff"))) == {"[7, 3]"}


@pytest.mark.parametrize("room", [0, 100, 1 << 20])
def test_each_trip_of_a_while_is_reached_again(room, monkeypatch):
    monkeypatch.setattr("ipuc.transforms.autodiff.retracing._MOST_BYTES", room)
    body = "h = x; i = 0; while (i < n) { h, i <- h + sin(h) / 8, i + 1 }; y = grad(h * h, wrt=x)"
    inputs = {"x": np.float64(0.01), "n": np.int32(0)}
    with start(program(lines(body), inputs, {"y": inputs["x"]}), "native") as session:
        for n in (0, 1, 2, 3, 7, 8, 9, 100):
            h, slope = inputs["x"], 1
            for _ in range(n):
                h, slope = h + np.sin(h) / 8, slope * (1 + np.cos(h) / 8)
            found = session.run(inputs | {"n": np.int32(n)})["y"]
            np.testing.assert_allclose(found, 2 * h * slope, 1e-12)
