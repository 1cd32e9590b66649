"""Faulty programs: each is refused with a place, and a message or a hint that names the cause."""

import random
from pathlib import Path

import pytest

from ipuc.errors import Error
from ipuc.text import callees, limits
from ipuc.text.loader import parse
from ipuc.text.printer import print_module

PRELUDE = """
h2d_stream s: f32[2, 3]
d2h_stream o: f32[]
const k: f32[] = 1
param p = 3
graph two(a, b) { a <- b }
graph main {
  x = host_load(s)
"""


def refusal(text):
    with pytest.raises(Error) as caught:
        parse(text)
    assert caught.value.span is not None
    return caught.value


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("y =", "expected a value, but found the end of the line"),
        ("y = 0 < x < 2", "cannot be chained"),
        ("y = x > 0 and x < 1", "`&`"),
        ("y = not x", "`~`"),
        ("x += 1", "x <- x + 1"),
        ("y = x <- 1", "a < -1"),
        ("x[0] = 1", "use `<-`"),
        ("if (k = 1) { }", "`==`"),
        ("for i in x { }", "repeat(n) as i"),
        ('y = "abc', "not closed"),
        ("y = x.T", "transpose(x)"),
        ("y = sofmax(x)", "`softmax`"),
        ("y = silu(x)", "`swish(x)`"),
        ("y = max(x, 0.0)", "`maximum`"),
        ("y = min(x, x)", "`minimum`"),
        ("y = arange(3) + x", "cast(x, f32)"),
        ("y = cast(x, u8) + cast(x, i8)", "cast(x, i16)"),
        ("y = cast(x, f16) + cast(x, bf16)", "cast(x, f32)"),
        ("y = arange(3) << 2", "left_shift"),
        ("y = 0.5 ** arange(3)", "cast(x, f32)"),
        ("while (true) { break }", "by its condition"),
        ('y = einsum("ij,jk", x, x)', "both 3 and 2 as the size of `j`"),
        ('y = einsum("i", x)', "a letter for each axis of f32[2, 3]"),
        ('y = einsum("ij->k", x)', 'cannot give the axes "k"'),
        ('y = einsum("ij,jk", x)', "equation of 1 operand"),
        ("y = roll(x, [1, 2], 0)", "needs 1 number for `shift`, not [1, 2]"),
        ("y = f16(x)", "cast(x, f16)"),
        ("y = sum(axis=0, x)", "cannot follow a named one"),
        ("y = x + s", "host_load(s)"),
        ("y: f32[3] = x", "`y` is f32[3], but it was given f32[2, 3]"),
        ("y: i32[] = 0.5", "does not fit i32"),
        ("y: f32 = 1", "f32[]"),
        ("a, b = split(x, 3, axis=1)", "2 names, but the right is 3 values"),
        ("y = two(x, x)", "gives no result"),
        ("k <- 2", "the const `k` cannot be overwritten"),
        ("two(ref p, 1)", "`p` cannot be overwritten"),
        ("two(ref x, ref x)", "twice"),
        ("two(x)", "needs the argument `b`"),
        ("y = sum(ref x)", "only a graph"),
        ("host_store(oo, 1)", "unknown stream `oo`"),
        ("y = x[k:]", "dynamic_slice"),
        ("y = [1, 2][2]", "out of range"),
        ("y = dim(x, 2)", "no axis 2"),
        ("if (x > 0) { }", "`any` or `all`"),
        ("if (k > 0) { return }", "cannot leave a block"),
        ("repeat(k) { }", "compile-time integer"),
        ("rpeat(2) { }", "`repeat`"),
        ('pipeline(2, schedule="fast") { }', '"grouped"'),
        ("return x", "cannot return a value"),
        ("y = 1 / 0", "divided by zero"),
        ("y = 10 ** 10 ** 10", "too large"),
        ("y = tile([0], 10 ** 12)", "too long"),
        ("y = [1, 2] + [3, 4, 5]", "concat([a, b])"),
        ("y = [x] + [x]", "concat([a, b])"),
        ("y = [[1], [2, 3]] * 2", "ragged"),
        ("y = constant([1, 2], i32) / 2", "use `//`"),
        ("y = layer_norm([1, 2], [1, 2, 3])", "f32[3]"),
        ("y = grad(k * p, wrt=[p])", "3 is a literal"),
        ("y = grad(k * k, k)", "cannot take the const `k`"),
        ("y = all_reduce(x, group_size=2)", "1 replica cannot form groups of 2"),
        ("y = ipu_copy(x, -1)", "needs an IPU from 0"),
        ("y = zeros(f32[-1])", "cannot be negative"),
        ("y = zeros(f32[10 ** 9, 10 ** 9])", "too large"),
        ("y = broadcast_to(k, [10 ** 9, 10 ** 9])", "too large"),
    ],
)
def test_statement(statement, cause):
    error = refusal(f"{PRELUDE}{statement}\n}}")
    assert error.span.line == PRELUDE.count("\n") + 1
    assert cause in f"{error.message} {error.hint}"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x = 1", "inside a graph"),
        ("grahp main { }", "`graph`"),
        ("graph main {", "never closed"),
        ("graph main(x) { }", "cannot have parameters"),
        ("graph f(a, a) { }", "two parameters"),
        ("graph gelu(x) { return gelu(x) }", "hides the op"),
        ("graph f(x: f32[2]) { return x @ ones(f32[3]) }", "f32[2] by f32[3]"),
        ("graph f -> f32[2] { return ones(f32[3]) }", "f32[2], but it was given f32[3]"),
        ("param a = 1\nvar a: f32[] = 0", "declared twice"),
        ("param a = b\nparam b = a", "a -> b -> a"),
        ("param a = ones(f32[])", "known at compile time"),
        ("var w: f32[2] = [1, 2, 3]", "f32[2], but its initial value is f32[3]"),
        ("var w: i8[] = 300", "does not fit i8"),
        ("var w: i32[2] = normal()", "draws floats"),
        ("var w: f32[2] = normal(std=-1)", "cannot be negative"),
        ("var w: f32[2] = uniform(0, inf)", "finite"),
        ("var w: f32[2] = norml()", "`normal`"),
        ("replicas 0", "at least 1"),
        ("replicas replica_count()", "in terms of itself"),
    ],
)
def test_declaration(text, cause):
    error = refusal(text)
    assert cause in f"{error.message} {error.hint}"


def nested_blocks(depth):
    return "graph main {\nx = 0\n" + "repeat(1) { " * depth + "x <- x + 1" + " }" * (depth + 1)


def nested_calls(depth):
    chain = "".join(f"graph g{n}(x) {{ return g{n + 1}(x) }}\n" for n in range(1, depth))
    return f"{chain}graph g{depth}(x) {{ return x }}\ngraph main {{ g1(ones(f32[])) }}"


def nested_brackets(depth):
    return "param a = " + "abs((" * depth + "1" + "))" * depth


@pytest.mark.parametrize("nested", [nested_blocks, nested_calls, nested_brackets])
def test_nesting_works_up_to_its_limit(nested):
    text = print_module(parse(nested(limits.NESTING)))
    assert print_module(parse(text)) == text
    assert "nested more than" in refusal(nested(limits.NESTING + 1)).message


def test_a_chain_of_signs_is_refused_but_a_long_sum_is_not():
    assert "too deeply" in refusal(f"param a = {'-' * 10_000}1").message
    module = parse(f"var w: f32[{'+'.join('1' * 10_000)}] = 0")
    assert module.variables[0].type.shape == (10_000,)


def test_specialisation_has_a_limit(monkeypatch):
    monkeypatch.setattr(limits, "SPECIALISATIONS", 100)
    forks = [f"graph g{n}(k) {{ y = g{n + 1}(2 * k), g{n + 1}(2 * k + 1) }}" for n in range(50)]
    text = "\n".join([*forks, "graph g50(k) { }", "graph main { g0(1) }"])
    assert "specialised more than" in refusal(text).message


def test_damaged_programs_raise_only_errors_with_a_place():
    generator = random.Random(0)
    texts = [path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*/*.ipuir"))]
    for _ in range(300):
        text, donor = generator.choice(texts), generator.choice(texts)
        cut, start = generator.randrange(len(text)), generator.randrange(len(donor))
        inserted = donor[start : start + generator.randrange(6)]
        try:
            parse(text[:cut] + inserted + text[cut + generator.randrange(6) :])
        except Error as error:
            assert error.span is not None


@pytest.mark.parametrize("name", callees._FROM_ELSEWHERE)
def test_what_is_offered_for_another_librarys_op_compiles(name):
    offered = refusal(f"{PRELUDE}y = {name}(x)\n}}").hint.split("`")[1]
    module = parse(f"""d2h_stream y: f32[]
        graph main {{
          x = ones(f32[2, 2])
          a, b, table, updates, ids, mask = x, x, x, x, arange(2), x > 0
          n, axis, axes, low, high, value = 2, 0, [1, 0], 0, 1, 0
          host_store(y, sum({offered}))
        }}""")
    assert module.entries
