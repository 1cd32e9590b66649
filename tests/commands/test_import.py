"""`ipuc import`, and the other commands on ONNX files."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file, save_file

import ipuc as api
from ipuc.onnx.importer import import_file
from tests.commands.support import outputs, write
from tests.onnx.models import model_of, normal

WEIGHTS = {"onnx::MatMul_7": normal(4, 3), "gain": normal(3), "mu": normal(3), "v": normal(3) ** 2}
X = normal(2, 4)
HIDDEN = X @ WEIGHTS["onnx::MatMul_7"]
Y = (HIDDEN - WEIGHTS["mu"]) / np.sqrt(WEIGHTS["v"] + 1e-5) * WEIGHTS["gain"] + WEIGHTS["gain"]


@pytest.fixture(autouse=True)
def model():
    text = """(float[batch, 4] "in/put") => (float[batch, 3] y) {
        ["/net/dense/MatMul"] hidden = MatMul("in/put", "onnx::MatMul_7")
        y = BatchNormalization(hidden, gain, gain, mu, v) }"""
    onnx.save(found := model_of(text, **WEIGHTS), "m.onnx")
    np.save("x.npy", X)
    return found


@pytest.fixture
def run(ipurun):
    return lambda *given: outputs(ipurun(*given, "-i", "in/put=x.npy", "--json"))


def test_each_way_in(ipuc, run):
    shape = "--shape", "in/put=2x4"
    ipuc("import", "m.onnx", *shape)
    ipuc("compile", "m.onnx", *shape)
    for program in (["m.ipuir"], ["m.ipux"], ["m.onnx", *shape], ["m.onnx", *shape, "--reference"]):
        np.testing.assert_allclose(run(*program)["y"], Y, 1e-5)
    with api.Session(api.compile("m.onnx", shapes={"in/put": (1, 4)})) as session:
        np.testing.assert_allclose(session.run({"in/put": X})["y"][:, 0], Y, 1e-5)
    text = Path("m.ipuir").read_text()
    assert 'var net.dense.weight: f32[4, 3] = file("m.safetensors", "net.dense.weight")' in text
    assert "frozen var mu" in text and "\nvar gain" in text and "net.dense.matmul: " in text


def test_a_part_is_included_and_trained(ipuc, ipurun):
    ipuc("import", "m.onnx", "--shape", "in/put=2,4", "--output", "hidden", "--prefix", "base")
    program = """include "m.ipuir"
        d2h_stream loss: f32[]
        graph main {
          train(sgd(lr=0.1)) { host_store(loss, identity_loss(square(base.forward(1)))) }
        }"""
    losses = outputs(ipurun(write("t.ipuir", program), "--runs", 30, "--json"))["loss"]
    assert losses[-1] < losses[0] / 1000
    assert list(load_file("m.safetensors")) == ["base.net.dense.weight"]


def test_external_data_must_be_whole_and_in_the_models_folder(model, ipuc, run):
    Path("sub").mkdir()
    onnx.save(model, "sub/m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    shape = "--shape", "in/put=2x4"
    np.testing.assert_allclose(run("sub/m.onnx", *shape)["y"], Y, 1e-5)
    data = Path("sub/w.bin").read_bytes()
    Path("sub/w.bin").write_bytes(data[:20])
    assert "cannot read the values" in ipuc("check", "sub/m.onnx", *shape, status=1).stderr
    Path("w.bin").write_bytes(data)
    Path("sub/link.bin").symlink_to("../w.bin")
    for location in ("../w.bin", str(Path("w.bin").absolute()), "link.bin"):
        for tensor in model.graph.initializer:
            next(e for e in tensor.external_data if e.key == "location").value = location
        Path("sub/m.onnx").write_bytes(model.SerializeToString())
        assert "cannot read the values" in ipuc("check", "sub/m.onnx", *shape, status=1).stderr


def test_other_weights_are_not_overwritten(ipuc):
    call = "import", "m.onnx", "--shape", "in/put=2x4"
    ipuc(*call)
    ipuc(*call)
    save_file(tuned := {**load_file("m.safetensors"), "gain": normal(3) + 1}, "m.safetensors")
    assert "holds other weights, such as `gain`" in ipuc(*call, status=1).stderr
    assert (load_file("m.safetensors")["gain"] == tuned["gain"]).all()
    ipuc(*call, "-o", "m.onnx", status=1)


def test_one_message_lists_every_unsupported_node(ipuc):
    text = """(float[1, 1, 2, 2] x, int64[2] s) => (float[] y) {
        [first] a = NonZero(x)
        [second] b = vendor.Magic(a)
        [third] c = Resize<coordinate_transformation_mode="tf_crop_and_resize">(b, "", x)
        [fourth] d = Reshape(x, s)
        [fifth] e = SequenceConstruct(d)
        [sixth] f = Cast<to=8>(x)
        [seventh] g = Relu<alpha=2.0>(x)
        [unused] h = Unique(x)
        y = Sum(c, e, f, g) }"""
    onnx.save(model_of(text), "m.onnx")
    assert ipuc("import", "m.onnx", status=1).stderr.splitlines() == [
        "error: m.onnx: 7 nodes cannot be imported:",
        "  `first` (NonZero): the shape of its result depends on data",
        "  `second` (Magic): ops of `vendor` are not supported",
        "  `third` (Resize): the attribute coordinate_transformation_mode='tf_crop_and_resize' "
        "is not supported",
        "  `fourth` (Reshape): it needs `s` at compile time, and that depends on data",
        "  `fifth` (SequenceConstruct): sequences are not supported",
        "  `sixth` (Cast): tensors of type string are not supported",
        "  `seventh` (Relu): its opset has no attribute `alpha` of that type",
    ]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 1, "--shape in/put=<batch>x4"),
        (["--shape", "in/put=2x5"], 1, "is <batch>x4, so it cannot be 2x5"),
        (["--shape", "input=2x4"], 1, "did you mean `in/put`?"),
        (["--shape", "in/put=two"], 2, "such as 1x128"),
        (["--shape", "in/put=2x4", "--output", "hiden"], 1, "did you mean `hidden`?"),
    ],
)
def test_wrong_calls(ipuc, arguments, status, message):
    assert message in ipuc("import", "m.onnx", *arguments, status=status).stderr


def test_a_damaged_file_is_a_clean_error_or_another_model(ipuc):
    whole, random = Path("m.onnx").read_bytes(), np.random.default_rng(0)
    for trial in range(300):
        data = bytearray(whole[: random.integers(len(whole))] if trial % 10 == 0 else whole)
        for place in random.integers(len(data), size=2) if data else ():
            data[place] = random.integers(256)
        Path("m.onnx").write_bytes(data)
        try:
            import_file(Path("m.onnx"), {"in/put": (2, 4)})
        except api.Error as error:
            assert "m.onnx" in error.message
    Path("m.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in ipuc("import", "m.onnx", status=1).stderr
