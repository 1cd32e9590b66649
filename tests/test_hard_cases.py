"""Kinds of fault that tensor compilers have shipped, on constants and on streams."""

import re

import numpy as np
import pytest

from ipuc.dtypes import TensorType
from ipuc.errors import Error
from tests.running import MACHINES, program, run, start

NAN, INF = np.nan, np.inf
LOWEST, HIGHEST = -(2**31), 2**31 - 1


def f32(values):
    return np.array(values, np.float32)


def i32(values):
    return np.array(values, np.int32)


# Each is statements that give `y`, its operands `a` and `b`, and the right value.
VALUES = [
    ("y = relu(a)", [f32(NAN)], f32(NAN)),
    ("y = maximum(a, b)", [f32([NAN, 1]), f32([1, NAN])], f32([NAN, NAN])),
    ("y = maximum(a, nan) + minimum(nan, a)", [f32(1)], f32(NAN)),
    (
        "y = cast(a, f16)",
        [np.array([1 + 2**-11 + 2**-40, 1e300, NAN])],
        np.float16([1 + 2**-10, INF, NAN]),
    ),
    ("y = grad(grad(a ** b, wrt=a), wrt=b)", [f32(2), f32(0)], f32(0.5)),
    ("y = attention(a, a, a, mask=b > 0)", [f32([[1, 2]]), i32([0])], f32([[0, 0]])),
    (
        "y = grad(sum(attention(a, a, a, mask=b)), wrt=a)",
        [f32([[1, 2]]), f32([-INF])],
        f32([[0, 0]]),
    ),
    ("y = max(a)", [f32([2, NAN])], f32(NAN)),
    ("y = softmax(a * 3.3)", [f32([1.2345e10, 0])], f32([1, 0])),
    ("y = softmax(a)", [f32([-INF, -INF])], f32([NAN, NAN])),
    ("y = max(a)", [-np.arange(1, 19, dtype=np.int8)], np.array(-1, np.int8)),
    ("y = a % b", [np.arange(6), np.full(6, 16)], np.arange(6)),
    ("y = mean(a)", [np.full(2, 60000, np.float16)], np.array(60000, np.float16)),
    (
        "y = round(layer_norm(a) * 1e4)",
        [f32([40000, 40001, 40002, 40003])],
        f32([-13416, -4472, 4472, 13416]),
    ),
    ("y = stack([a // b, a % b])", [i32(LOWEST), i32(-1)], i32([LOWEST, 0])),
    ("y = stack([a // 2, a % b, fmod(a, b)])", [i32(-7), i32(3)], i32([-4, 2, -1])),
    ("y = cast(a, i32)", [f32([NAN, INF, -3e9])], i32([0, HIGHEST, LOWEST])),
    ("y = a[b]", [i32([1, 2, 3, 4, 5]), i32([-1, -3, 0])], i32([5, 3, 1])),
    ("y = a; y <- y + flip(y)", [f32([1, 2, 3])], f32([4, 4, 4])),
    ("repeat(3) { a, b <- b, a }; y = stack([a, b])", [i32(1), i32(2)], i32([2, 1])),
    ("y = a @ b", [f32(np.ones((4, 0))), f32(np.ones((0, 4)))], f32(np.zeros((4, 4)))),
    ("y = gelu(a)", [f32([12, -13.24])], f32([12, -0.0])),
    ("y = tanh(a)", [f32([INF, -INF])], f32([1, -1])),
    ("y = sigmoid(a)", [f32(-200)], f32(0)),
    ("y = round(grad(sum(a ** b), wrt=b) * 1e3)", [f32([0, 2]), f32([1, 1])], f32([0, 1386])),
    ("y = grad(a ** 0, wrt=a)", [f32(0)], f32(0)),
    ("y = grad(prod(a), wrt=a)[:2]", [f32([1e30, 1e30, 0, 0])], f32([0, 0])),
]

FIVE = f32([1, 2, 3, 4, 5])
FAULTS = [
    ("a // b", [i32(1), i32(0)], "integer division of 1 by zero"),
    ("a % b", [i32(1), i32(0)], "integer division of 1 by zero"),
    ("a ** b", [i32(2), i32(-3)], "negative power -3"),
    ("a[b]", [FIVE, i32([0, 5])], "index 5 is out of range for an axis of length 5"),
    ("a[b]", [FIVE, i32(-6)], "index -6 is out of range"),
    ("scatter(a, b, 1)", [FIVE, i32([5])], "index 5 is out of range"),
    ("dynamic_slice(a, b)", [FIVE, i32(5)], "from index 5 do not fit"),
    ("dynamic_update(a, a[:2], b)", [FIVE, i32(4)], "from index 4 do not fit"),
    ("cross_entropy(a, b)", [FIVE, i32(5)], "label 5 is out of range for 5 classes"),
    ("cross_entropy(a, b)", [FIVE, i32(-1)], "label -1 is out of range for 5 classes"),
]


def with_operands(body, operands, outputs, source):
    """A program and its inputs. The operands are constants in the text, or come as streams."""
    if source == "streams":
        return program(body, operands, outputs), operands
    lines = [
        f"{name}: {TensorType.of(array)} = {array.tolist() if array.size else 0}"
        for name, array in operands.items()
    ]
    return program("\n".join([*lines, body]), {}, outputs), {}


def numbered(text, number):
    return re.sub(r"\b[aby]\b", rf"\g<0>{number}", text).replace(";", "\n")


@pytest.mark.parametrize("way", MACHINES)
@pytest.mark.parametrize("source", ["constants", "streams"])
def test_values(source, way):
    lines, operands, outputs = [], {}, {}
    for number, (text, arrays, expected) in enumerate(VALUES):
        lines.append(numbered(text, number))
        operands |= {f"{name}{number}": array for name, array in zip("ab", arrays, strict=False)}
        outputs[f"y{number}"] = expected
    found = run(*with_operands("\n".join(lines), operands, outputs, source), way)
    for line, (name, expected) in zip(lines, outputs.items(), strict=True):
        assert repr(found[name].tolist()) == repr(expected.tolist()), line  # NaN and -0 count.


@pytest.mark.parametrize("way", MACHINES)
@pytest.mark.parametrize("source", ["constants", "streams"])
def test_faults_name_the_line_and_the_value(source, way):
    for call, (a, b), message in FAULTS:
        with pytest.raises(Error, match=message) as caught:
            run(*with_operands(f"y = {call}", {"a": a, "b": b}, {}, source), way)
        assert caught.value.span.text == f"y = {call}"


def test_spare_lanes_at_every_length():
    """Zeros in the lanes past the end would win `max`, and be divisors."""
    inputs = {"x": -np.arange(1, 68, dtype=np.int8), "y": f32([*range(66), NAN])}
    lengths = range(1, 68)
    parts = {
        "peaks": ("max(x[:{0}])", np.full(67, -1, np.int8)),
        "nans": ("max(y[-{0}:])", np.full(67, NAN, np.float32)),
    }
    lines = [
        f"{name} = stack([{', '.join(form.format(n) for n in lengths)}])"
        for name, (form, _) in parts.items()
    ]
    lines += [f"rest{n} = -x[:{n}] % 100" for n in (1, 6, 33)]
    expected = {name: values for name, (_, values) in parts.items()}
    expected |= {f"rest{n}": -inputs["x"][:n] for n in (1, 6, 33)}
    found = run(program("\n".join(lines), inputs, expected), inputs, "native")
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize(
    ("way", "threads"), [("reference", 1), *(("native", n) for n in (1, 2, 3))]
)
def test_a_scatter_does_not_race(way, threads):
    inputs = {"places": np.zeros(100_000, np.int32), "ones": np.ones(100_000, np.float32)}
    body = """
        streamed = scatter_add(zeros(f32[2]), places, ones)
        folded = scatter_add(zeros(f32[2]), zeros(i32[100000]), 1)
    """
    expected = dict.fromkeys(["streamed", "folded"], f32([100_000, 0]))
    np.testing.assert_equal(run(program(body, inputs, expected), inputs, way, threads), expected)


@pytest.mark.parametrize("way", MACHINES)
def test_accumulated_gradients_are_scaled_once(way):
    text = """
        var w: f32[] = 5
        graph main { train(sgd(lr=1), micro_batches=2) { identity_loss(w) } }
    """
    with start(text, way) as session:
        session.run(runs=2)
    assert session.variables["w"] == 3
