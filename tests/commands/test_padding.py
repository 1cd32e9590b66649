"""`remainder: pad` is allowed just where the padded rows reach nothing but their own results."""

import numpy as np
import pytest

from tests.commands.support import outputs, write

PROGRAM = """
param batch = 4
h2d_stream x: f32[batch, 4]
d2h_stream y: f32[{shape}]
var w: f32[4, 4] = normal()

graph main {{
  x = host_load(x)
  {body}
  host_store(y, result)
}}
"""


@pytest.fixture
def run(ipurun):
    np.save("x.npy", np.random.default_rng(0).normal(size=(6, 4)))
    manifest = write("m.yaml", "inputs: {x: x.npy}\nremainder: pad\noutputs: {y: {rows: true}}")

    def run(body, shape, *options, status=0):
        program = write("p.ipuir", PROGRAM.format(body=body, shape=shape))
        return ipurun(program, manifest, "--json", *options, status=status)

    return run


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("result = softmax(gelu(x @ w), axis=1)", "batch, 4"),
        ("result = layer_norm(x, w[0], w[1])", "batch, 4"),
        ("result = mean(x, axis=1) + sum(w)", "batch"),
        ("result = sum(transpose(x, [1, 0]), axis=0)", "batch"),
        ("result = transpose(w @ transpose(x, [1, 0]), [1, 0])", "batch, 4"),
        ("result = sum(reshape(x, [batch, 2, 2]), axis=1)", "batch, 2"),
        ("result = w[argmax(x, axis=1)]", "batch, 4"),
        ("result = concat([x[:, 2:], x], axis=1) @ ones(f32[6, 1])", "batch, 1"),
        ("result = x\n repeat(3) { result <- tanh(result @ w) }", "batch, 4"),
        ("result = grad(sum(tanh(x @ w)), wrt=x)", "batch, 4"),
        ("result = reshape(reshape(x, [batch * 2, 2]) @ w[:2, :2], [batch, 4])", "batch, 4"),
        ("result = reshape(x, [batch * 2, 2])", "batch * 2, 2"),
        ("t = reshape(x, [batch, 2, 2])\n result = t @ swapaxes(t, 1, 2)", "batch, 2, 2"),
        ("result = x\n if (w[0, 0] > 0) { result <- -x }", "batch, 4"),
    ],
)
def test_rows_that_stay_apart_may_be_padded(run, body, shape):
    padded, whole = run(body, shape), run(body, shape, "-D", "batch=6", "--reference")
    np.testing.assert_allclose(outputs(padded)["y"], outputs(whole)["y"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("body", "spoiled"),
    [
        ("result = x - mean(x, axis=0)", "a sum or mean over the rows, at p.ipuir:9:"),
        ("result = x / sum(x)", "a sum or mean"),
        ("result = softmax(x, axis=0)", "a sum or mean"),
        ("result = w @ x", "a sum or mean"),
        ("result = x + sum(reshape(x, [2, 8]), axis=1)[0]", "a sum or mean"),
        ("result = x\n repeat(2) { result <- transpose(result, [1, 0]) @ w }", "a sum or mean"),
        ("result = x\n if (sum(x) > 0) { result <- -x }", "a sum or mean"),
        ("result = w\n while (sum(result) < sum(x)) { result <- result + 1 }", "a sum or mean"),
        ("result = w[cast(sum(x) > 0, i32)] + x", "a sum or mean"),
        (
            "result = transpose(x)",
            "the output `y`, whose first axis is not the rows, at p.ipuir:10",
        ),
        ("result = x + x[3]", "a result that mixes or picks rows, at p.ipuir:9:"),
        ("result = flip(x, axis=0)", "a result that mixes or picks rows"),
        ("result = x + transpose(x)", "a result that mixes or picks rows"),
        ("result = x @ transpose(x)", "a result that mixes or picks rows"),
        ("result = x\n w <- x", "the variable `w`"),
        ("result = x\n if (sum(x) > 0) { w <- w + 1 }", "the variable `w`"),
        ("result = x\n train(sgd(lr=0.1)) { identity_loss(mean(x @ w)) }", "the variable `w`"),
    ],
)
def test_padding_that_would_spoil_a_result_is_refused(run, body, spoiled):
    message = run(body, "batch, 4", status=1).stderr
    assert f"padding the input `x` (6 rows) would spoil {spoiled}" in message


def pad_five(ipurun, type, body, status):
    """Five transfers of `x`, for a program that takes two in a run."""
    streams = f"h2d_stream x: {type}\nd2h_stream y: {type}\nvar w: f32[] = 0\n"
    program = write("p.ipuir", f"{streams}graph main {{\n{body}\n}}")
    values = [1, 2, 3, 4, 100] if type == "f32[]" else [[n, n] for n in range(5)]
    text = f"inputs: {{x: {values}}}\nremainder: pad\noutputs: {{y: {{rows: true}}}}"
    return ipurun(program, write("m.yaml", text), "--json", status=status)


@pytest.mark.parametrize("type", ["f32[]", "f32[2]"])
@pytest.mark.parametrize(
    ("body", "spoiled"),
    [
        (
            "train(sgd(lr=1), micro_batches=2) { identity_loss(w * host_load(x)) }\n"
            "host_store(y, zeros(TYPE))",
            "variable `w`",
        ),
        ("s = zeros(TYPE)\n repeat(2) { s <- s + host_load(x) }\n host_store(y, s)", "combines"),
        ("host_store(y, host_load(x) + host_load(x))", "combines transfers, at p.ipuir:5"),
        ("a = host_load(x)\n host_store(y, host_load(x))\n host_store(y, a)", "combines"),
    ],
)
def test_padded_transfers_must_stay_apart(ipurun, type, body, spoiled):
    assert spoiled in pad_five(ipurun, type, body.replace("TYPE", type), status=1).stderr


def test_a_whole_padded_transfer_may_mix_its_own_rows(ipurun):
    body = "repeat(2) {\n v = host_load(x)\n host_store(y, v + sum(v))\n }"
    assert outputs(pad_five(ipurun, "f32[2]", body, 0))["y"] == [0, 0, 3, 3, 6, 6, 9, 9, 12, 12]


def test_padding_is_not_cut_from_an_output_that_repeats_transfers(run):
    assert "cannot be taken out" in run("result = x\n host_store(y, x)", "4, 4", status=1).stderr


def test_padding_that_goes_to_a_file_is_pointed_out(ipurun):
    np.save("x.npy", np.ones((6, 4)))
    program = write("p.ipuir", PROGRAM.format(body="result = x", shape="batch, 4"))
    manifest = write("m.yaml", "inputs: {x: x.npy}\nremainder: pad\noutputs: {y: y.npy}")
    assert "the padding is kept in `y`" in ipurun(program, manifest).stderr
