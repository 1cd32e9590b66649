"""What the node tests leave out: idioms, control flow, functions, recurrent options."""

import numpy as np
import pytest

from ipuc.errors import Error
from ipuc.onnx import backend
from ipuc.onnx.importer import import_model
from tests.onnx.models import assert_agrees, model_of, normal

X = normal(2, 3, 4)


def unary(body, opset=13, **weights):
    numbers = {"half": 0.5, "one": 1, "two": 2, "three": 3, "root": 2**0.5, "eps": 1e-5}
    numbers |= {"c": 0.044715, "s": (2 / np.pi) ** 0.5, "low": np.finfo(np.float32).min}
    weights |= {name: np.float32(number) for name, number in numbers.items()}
    return model_of(f"(float[2, 3, 4] x) => (float[] y) {{ {body} }}", opset, **weights)


ERF = "a = Div(x, root) b = Erf(a) d = Add(b, one)"
TANH = "a = Pow(x, three) b = Mul(a, c) d = Add(x, b) e = Mul(d, s) f = Tanh(e) g = Add(f, one)"
ROOT = "p = Mul(d, d) v = ReduceMean<axes=[-1]>(p) e = Add(v, eps) r = Sqrt(e)"
CENTRED = "m = ReduceMean<axes=[{}]>(x) d = Sub(x, m)"
SCORES = "k = Transpose<perm=[0, 2, 1]>(x) a = MatMul(x, k) b = Div(a, two)"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"{ERF} e = Mul(x, d) y = Mul(e, half)", "gelu"),
        (f"{ERF} e = Mul(d, half) y = Mul(x, e)", "gelu"),
        (f"{TANH} h = Mul(half, x) y = Mul(h, g)", "gelu"),
        (f"{CENTRED.format(2)} {ROOT} n = Div(d, r) o = Mul(n, w) y = Add(w, o)", "layer_norm"),
        (f"d = Identity(x) {ROOT} i = Reciprocal(r) n = Mul(x, i) y = Mul(w, n)", "rms_norm"),
        (f"{SCORES} d = Add(b, mask) p = Softmax(d) y = MatMul(p, x)", "attention"),
        (f"{SCORES} d = Where(seen, b, low) p = Softmax(d) y = MatMul(p, x)", "attention"),
        # These only look like those.
        (f"{ERF} y = Mul(x, d)", "div erf add mul"),
        (f"{CENTRED.format(1)} {ROOT} y = Div(d, r)", "mean sub rms_norm"),
        (f"{CENTRED.format(2)} {ROOT} n = Div(d, r) o = Add(n, w) y = Mul(o, w)", "layer_norm mul"),
        (
            f"{SCORES} p = Softmax<axis=1>(b) y = MatMul(p, x)",
            "transpose matmul div softmax matmul",
        ),
    ],
)
def test_idioms(body, expected):
    seen = np.array([[1, 0, 1], [0, 0, 0], [1, 1, 0]], bool)
    model = unary(body, w=normal(4), mask=normal(3, 3), seen=seen)
    assert assert_agrees(model, x=X) == expected.split()


def test_shape_arithmetic_leaves_nothing():
    body = """
        size = Shape(x) first = Constant<value_ints=[0]>() rest = Constant<value_ints=[-1]>()
        batch = Gather(size, first) shape = Concat<axis=0>(batch, rest) y = Reshape(x, shape)
    """
    assert assert_agrees(unary(body), x=X) == ["reshape"]


@pytest.mark.parametrize("flag", [True, False])
def test_a_branch_is_decided_on_the_device(flag):
    model = model_of("""(float[2, 3, 4] x, bool flag) => (float[] y) {
        y = If(flag) <then_branch = a() => (float[] z) { z = Exp(x) },
                      else_branch = b() => (float[] z) { z = Neg(x) }> }""")
    assert assert_agrees(model, x=X, flag=np.array(flag)) == ["if", "exp", "negate"]


LOOP = """(float x, int64 most) => (float y {stack}) {{
    yes = Constant<value = bool {{1}}>() five = Constant<value_int=5>()
    y {more} = Loop({count}, yes, x) <body = b(int64 i, bool on, float a)
                                       => (bool go, float c {row}) {{
        c = Add(a, a) limit = Constant<value_float=40.0>() go = {condition} d = Neg(c) }}> }}"""


@pytest.mark.parametrize(
    ("count", "condition", "stacks", "block"),
    [
        ("five", "Identity(on)", True, "repeat"),
        ("most", "Identity(on)", False, "while"),
        ("most", "Less(c, limit)", False, "while"),
    ],
)
@pytest.mark.parametrize("most", [0, 3, 99])
def test_loops(count, condition, stacks, block, most):
    parts = {"stack": ", float[] z", "more": ", z", "row": ", float d"}
    parts = {name: text * stacks for name, text in parts.items()}
    model = model_of(LOOP.format(count=count, condition=condition, **parts))
    inputs = {"x": np.array(1.5, np.float32), "most": np.array(most)}
    if stacks:  # The evaluator joins scalars along a second axis.
        assert backend.run_model(model, inputs)[1].tolist() == [-3, -6, -12, -24, -48]
    else:
        assert block in assert_agrees(model, **inputs)


def test_a_local_function_with_an_attribute():
    model = model_of("""(float[2, 3, 4] x) => (float[] y) {
        a = local.leak<slope=0.25>(x) y = local.leak(a) }
        <domain: "local", opset_import: ["": 21]>
        leak<slope: float = 0.5>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }""")
    np.testing.assert_array_equal(backend.run_model(model, [X])[0], np.where(X < 0, X / 8, X))


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_padded_sequences_give_what_each_gives_alone(op, gates):
    weights = {
        "w": normal(2, 5 * gates, 4),
        "r": normal(2, 5 * gates, 5),
        "b": normal(2, 10 * gates),
    }
    node = f'{op}<hidden_size=5, direction="bidirectional", clip=2.0>(x, w, r, b, n)'
    model = model_of(
        f"(float[T, B, 4] x, int32[B] n) => (float[] y, float[] h) {{ y, h = {node} }}", **weights
    )
    x, lengths = normal(6, 3, 4), np.int32([6, 2, 4])
    y, h = backend.run_model(model, [x, lengths])
    for item, length in enumerate(lengths):
        own_y, own_h = backend.run_model(model, [x[:length, item : item + 1], np.int32([length])])
        np.testing.assert_allclose(y[:length, :, item], own_y[:, :, 0], atol=1e-5)
        np.testing.assert_allclose(h[:, item], own_h[:, 0], atol=1e-5)
        assert not y[length:, :, item].any()


def test_the_backend_compiles_again_for_another_shape_input():
    prepared = backend.prepare(
        model_of("(float[2, 3, 4] x, int64[2] s) => (float[] y) { y = Reshape(x, s) }")
    )
    for shape in ([6, 4], [2, 12], [6, 4]):
        assert prepared.run([X, np.array(shape)]).y.shape == tuple(shape)
    with pytest.raises(Error, match="takes 2 inputs, not 1"):
        prepared.run([X])


def test_a_row_under_two_masks_keeps_its_meaning():
    masks = {"causal": np.tri(3, dtype=bool), "pad": np.float32([np.finfo("f").min, 0, 0])}
    masked = "p = Add(b, pad) m = Where(causal, p, low) w = Softmax(m) y = MatMul(w, x)"
    assert "attention" in assert_agrees(unary(f"{SCORES} {masked}", **masks), x=X)


def test_equal_vectors_that_an_exporter_stored_once_come_apart():
    body = "b = Identity(m) y = BatchNormalization(x, g, b, m, g)"
    model = unary(body, 15, g=np.ones(3, "f"), m=normal(3))
    kinds = [each.kind for each in import_model(model, {}).variables]
    assert kinds == ["var", "var", "frozen var", "frozen var"]


def test_an_input_that_nothing_uses_can_still_be_fed():
    model = model_of("(float[2] x, int64[2] mask, float[n] open) => (float[2] y) { y = Neg(x) }")
    assert [each.name for each in import_model(model, {}).streams] == ["x", "mask", "y"]


def test_integer_division_rounds_towards_zero():
    model = model_of("(int32[2] a, int32[2] b) => (int32[2] y) { y = Div(a, b) }")
    (found,) = backend.run_model(model, {"a": np.int32([-7, 7]), "b": np.int32([2, 2])})
    assert found.tolist() == [-3, 3]


@pytest.mark.parametrize(
    ("groups", "scale", "expected"),
    [
        (3, 1, "group_norm"),
        (1, 1, "group_norm"),
        (3, 2, "reshape instance_norm reshape"),
        (4, 1, "reshape instance_norm reshape"),  # These groups cut across channels.
    ],
)
def test_a_group_norm_that_is_spelled_as_an_instance_norm(groups, scale, expected):
    body = f"""
        apart = Constant<value_ints=[0, {groups}, -1]>() whole = Shape(x)
        w = Constant<value_floats={[float(scale)] * groups}>()
        b = Constant<value_floats={[0.0] * groups}>()
        g = Reshape(x, apart) n = InstanceNormalization(g, w, b) y = Reshape(n, whole)
    """
    model = model_of(f"(float[2, 6, 4] x) => (float[] y) {{ {body} }}")
    assert assert_agrees(model, x=normal(2, 6, 4)) == expected.split()


def test_padding_stays_one_op():
    """Its expansion depends on how the image will lie in memory."""
    body = "widths = Constant<value_ints=[0, 0, 1, 0, 2, 3]>() y = Pad(x, widths, half)"
    assert assert_agrees(unary(body), x=X) == ["pad"]


def test_padding_a_scalar():
    model = model_of("(float x) => (float y) { y = Pad(x, widths) }", widths=np.int64([]))
    assert backend.run_model(model, {"x": np.array(2, np.float32)})[0] == 2
