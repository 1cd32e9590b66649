"""What programs compute, by the NumPy evaluator."""

import math

import pytest

from ipuc.dtypes import DType, TensorType
from ipuc.text.loader import param_value, parse


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("64", 64),
        ("1e-3", 0.001),
        ("1_000 + 0x10", 1016),
        ("7 / 2", 3.5),
        ("-7 // 2 + -7 % 3", -2),
        ("-2 ** 2", -4),
        ("2 ** -1", 0.5),
        ("2 ** 3 ** 2", 512),
        ("1.0 / 0", math.inf),
        ("log(0)", -math.inf),
        ("(-8.0) ** 0.5", math.nan),
        ("1<-1", False),
        ("(1 < 2) & ~(f16 == f32)", True),
        ("5 & 3 | 8 ^ 1", 9),
        ("sqrt(16)", 4.0),
        ("floor(2.5) + ceil(2.5)", 5),
        ("max(1, 2, 3) + min([4, 5]) + minimum(0, abs(-1))", 7),
        ("maximum(1, nan)", math.nan),
        ("prod(shape(f32[2, 3]))", 6),
        ("concat([[1, 2], tile([3], 2)])[1:]", [2, 3, 3]),
        ("[1.0, 2.0] * 2", [2.0, 4.0]),
        ("[1, 2] + [3, 4]", [4, 6]),
        ("-[[1], [2]] * [1, 2 ** 70]", [[-1, -(2**70)], [-2, -(2**71)]]),
        ("[1, 2] / 2", [0.5, 1.0]),
        ("[1, 2] == [1, 3]", [True, False]),
        ("all(shape(f32[2, 3]) == [2, 3]) & ~any([1, 2] > 2)", True),
        ("[f32, 'a'] == [f32, 'a']", True),
        ("(1, 2,)[-1] + len([[], []])", 4),
        ("f16", DType.f16),
        ("dtype(i8[1])[8 / 2, [5, 6]]", TensorType(DType.i8, (4, 5, 6))),
        ("dim(f32[2, 3], -1) * rank(f32[2, 3])", 6),
        ("none", None),
        ("'a' + \"\\n\"", "a\n"),
        ("model-v2", "model-v2"),
        ("two words", "two words"),
    ],
)
def test_compile_time_value(text, value):
    assert repr(param_value(text)) == repr(value)


DECLARATIONS = """
d2h_stream out: i32[]
var v: i32[] = 5
const c: i32[3] = [10, 20, 30]

graph show(x) { host_store(out, x) }
graph bump(t, by=1) { t <- t + by }
graph swap(a, b) { a, b <- b, a }
graph divide(a, b) { return a // b, a % b }
graph set_v(value) { v <- value }
graph rows(x) { return dim(x, 0) }
graph first(parts) { return parts[0] }
graph send(stream, x) { host_store(stream, x) }
graph relu(v) { return v - 100 }
graph padded(x, fill: dtype(x)[dim(x, 0)]) { return concat([x, fill]) }
graph pick(x, negate) {
  if (negate) { return -x }
  return x
}
"""


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        ("a, b = 1, 2; repeat(3) { a, b <- b, a }; show(a); show(b)", [2, 1]),
        ("old = v; v <- v + 1; show(old); show(v)", [5, 6]),
        ("old = v; set_v(7); show(old); show(v)", [5, 7]),
        ("old = v; repeat(2) { show(old); v <- 0 }", [5, 5]),
        ("a = v; b = a; a <- 0; show(b)", [5]),
        ("bump(v); show(v); bump(ref v, by=2); show(v)", [5, 7]),
        ("x = 1; repeat(4) { bump(t=ref x) }; show(x)", [5]),
        ("x = 1; swap(ref x, ref v); show(x); show(v)", [5, 1]),
        ("q, r = divide(v, b=3); show(q); show(r)", [1, 2]),
        ("x = 0; repeat(0) { x <- 9 }; show(x)", [0]),
        ("x = 0; repeat(2) as i { repeat(3) as j { x <- x + i * j } }; show(x)", [3]),
        ("repeat(2) as i { i <- i + 7; show(i) }", [7, 8]),
        ("repeat(1) { y = 1 }; y = 2; show(y)", [2]),
        ("while (v > 2) { v <- v - 2 }; show(v)", [1]),
        ("go = true; n = 0; while (go) { n <- n + 1; go <- n < 3 }; show(n)", [3]),
        ("go = v < 0; repeat(2) { while (go) { show(0) } }; show(1)", [1]),
        ("x = 0; if (v < 0) { x <- 1 }; else if (v < 9) { x <- 2 }; else { x <- 3 }; show(x)", [2]),
        ("if (rank(c) == 2) { show(c[0, 0]) } else { show(c[0]) }", [10]),
        ("show(pick(v, true)); show(pick(v, false))", [-5, 5]),
        ("x = c; x[0], x[-1] <- x[-1], x[0]; show(x[0] - x[2])", [20]),
        ("x = zeros(i32[2, 3]); x[1][v - 3] <- 4; x[0, :2] <- 1; show(sum(x))", [6]),
        ("x: i32[2, 2] = 3; x <- x * 2; show(sum(x[..., none])); x <- 1; show(sum(x))", [24, 4]),
        ("show([7, 8, 9][v - 4])", [8]),
        ("show(sum(ones(i32[rows(c) * 2])))", [6]),
        ("parts = split(c, 1); show(sum(first(parts)))", [60]),
        ("show(sum(padded(c, 2)))", [66]),
        ("show(cast(gelu(12) + mean([1, 2]) * 2, i32))", [15]),
        ("show(cast(layer_norm([40000, 40001, 40002, 40003])[3] * 100, i32))", [134]),
        ("send(out, 3)", [3]),
        ("out = 4; sum = sum(c); host_store(out, out + sum)", [64]),
        ("show(relu(v + 1))", [-94]),
        ('in_sequence { name_scope("s") { x = v } }; show(x)', [5]),
        ("entry, param, ref, train, var = 1, 2, 3, 4, 5; show(entry + ref * var)", [16]),
        ("repeat = 2; entries = 0; repeat(repeat) { entries <- entries + 1 }; show(entries)", [2]),
        ("`a b` = v; layer.0.x = `a b`; nan = layer.0.x; show(nan)", [5]),
    ],
)
def test_statements(body, shown, outputs_of):
    lines = body.replace("; ", "\n")
    assert outputs_of(parse(f"graph main {{\n{lines}\n}}\n{DECLARATIONS}")) == {"out": shown}


def test_a_graph_is_specialised_once_for_each_kind_of_call():
    module = parse("""
        graph f(x, k) { x <- x * k }
        graph main {
          a, b = ones(f32[2]), ones(f32[3])
          f(a, 1)
          f(a + 1, k=1)
          f(b, 1)
          f(a, 0.0)
          f(a, -0.0)
          f(ref a, 1)
        }
    """)
    assert len(module.subgraphs) == 5


def test_asking_for_the_type_of_a_variable_does_not_read_it():
    module = parse("var w: f32[3] = 0\nvar u: type(w) = 1\ngraph main { n = dim(w, 0) }")
    assert module.variables[1].type == module.variables[0].type
    assert module.entries[0].body.nodes == ()
