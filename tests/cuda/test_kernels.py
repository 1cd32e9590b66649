"""Each kind of kernel, at sizes that take each way of sharing it among threads."""

import numpy as np
import pytest

from ipuc.codegen.targets import find_target
from ipuc.compiler.backend import build_bundle
from ipuc.ops import OPS
from ipuc.session import Session
from ipuc.text.loader import parse
from tests.backend.harness import assert_agrees
from tests.backend.test_targets import EVERY_KIND_OF_KERNEL
from tests.cuda.test_compiling import PRODUCT
from tests.ops.cases import Batch, case_of
from tests.ops.oracles import APART

pytestmark = pytest.mark.usefixtures("gpu")


def agrees(inputs, *results, tolerance=0):
    """Each input is `name: type`, and each result `type = expression`."""
    names = [each.split(":")[0] for each in inputs]
    types, expressions = zip(*(each.split(" = ") for each in results), strict=True)
    lines = [f"h2d_stream {each}" for each in inputs]
    lines += [f"d2h_stream y{n}: {type}" for n, type in enumerate(types)]
    lines += ["graph main {", *(f"{name} = host_load({name})" for name in names)]
    lines += [f"host_store(y{n}, {each})" for n, each in enumerate(expressions)]
    assert_agrees("\n".join([*lines, "}"]), tolerance=tolerance, runs=1)


def test_every_example_of_every_op():
    examples = [each for op in OPS.values() if op.name not in APART for each in op.examples]
    Batch(map(case_of, examples)).check(["native"])


def test_a_training_step(either_way):
    assert_agrees(EVERY_KIND_OF_KERNEL, tolerance=1e-5)


def products(dtype, m, n, k):
    result = f"{dtype}[{m}, {n}]"
    agrees(
        [f"{x}: {dtype}[{size}]" for x, size in [("a", m * k), ("b", k * n)]],
        f"{result} = reshape(a, [{m}, {k}]) @ reshape(b, [{k}, {n}]) + 1",
        f"{result} = reshape(a, [{m}, {k}]) @ transpose(reshape(b, [{n}, {k}]))",
        f"{result} = transpose(reshape(a, [{k}, {m}])) @ reshape(flip(b), [{k}, {n}])",
        f"{result} = transpose(reshape(a, [{k}, {m}])) @ transpose(reshape(b, [{n}, {k}]))",
    )


SIZES = [(1, 300, 1000), (3, 2, 5001), (67, 131, 37), (132, 200, 260), (260, 516, 8), (509, 10, 6)]


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_products_of_any_shape_and_layout(sizes):
    products("f32", *sizes)


@pytest.mark.parametrize("dtype", ["f64", "f16", "bf16", "i8", "i64"])
def test_products_of_any_type(dtype):
    products(dtype, 68, 132, 36)


@pytest.mark.parametrize("dtype", ["f32", "f64", "f16", "bf16"])
def test_cublas_reads_each_layout(through_cublas, dtype):
    products(dtype, 67, 131, 37)


def test_cublas_takes_batches_slices_and_convolutions(through_cublas):
    agrees(
        ["a: f32[2, 3, 20, 40]", "b: f32[2, 3, 17, 19]", "k: f32[18, 3, 3, 3]"],
        "f32[2, 3, 20, 19] = a[:, :, :, 5:22] @ b",
        "f32[2, 3, 20, 19] = a[:, :, :, 0:34:2] @ b[0, 1]",
        "f32[2, 3, 20, 19] = a[:, :, :, :17] @ b[0]",
        "f32[2, 18, 18, 38] = conv(a, k)",
    )


@pytest.mark.needs_gpu
@pytest.mark.parametrize(
    ("target", "least", "most"), [("cuda", 0, 2e-6), ("cuda+tf32", 2e-5, 1e-3)]
)
def test_f32_is_full_unless_tf32_is_asked_for(target, least, most):
    a, w = np.random.default_rng(0).standard_normal((2, 1024, 1024), np.float32)
    with Session(build_bundle(parse(PRODUCT.format("f32", 1024)), find_target(target))) as session:
        session.variables["w"] = w
        found, exact = session.run({"a": a})["y"], np.maximum(a.astype(float) @ w.T, 0)
    assert least < np.linalg.norm(found - exact) / np.linalg.norm(exact) < most


@pytest.mark.parametrize("dtype", ["f32", "f64", "i8", "i64"])
@pytest.mark.parametrize("shape", [(3, 9001), (700, 33), (37, 260), (20_000, 3)], ids=str)
def test_reductions_along_and_across(dtype, shape):
    rows, columns = shape
    agrees(
        [f"x: {dtype}[{rows}, {columns}]"],
        f"{dtype}[{rows}] = sum(x, 1)",
        f"{dtype}[{columns}] = max(x - 5, 0)",
        f"{dtype}[] = sum(x * x)",
        f"i32[{rows}] = argmax(x, 1)",
    )


def test_rows_that_are_too_long_for_shared_memory():
    agrees(["x: f32[130, 8000]"], "f32[130, 8000] = softmax(x)", tolerance=1e-6)


def test_colliding_updates_go_in_order():
    agrees(
        ["i: i32[3001]", "u: f32[3001, 5]", "t: f32[9, 5]"],
        "f32[9, 5] = put(t, i + 4, u)",
        "f32[9, 5] = put(t, i + 4, u, add=true)",
    )


def test_each_thread_sorts_in_memory_of_its_own():
    agrees(["x: f32[300, 70]"], "i32[300, 70] = argsort(x)", "f32[300, 70] = cumsum(x, 0)")


@pytest.mark.parametrize("width", [16, 50, 256])
def test_weights_that_stay_in_registers_are_those_of_their_own_loop(either_way, width):
    text = f"""h2d_stream x: i32[4, {width}]
        h2d_stream w: i32[{width}, {width}]
        d2h_stream y: i32[4, {width}]
        graph main {{
          x = host_load(x)
          w = host_load(w)
          repeat(2) {{
            repeat(4) {{ x <- x @ w + 1 }}
            w <- w + 1
            repeat(5) as i {{ x <- (x @ transpose(w) + x @ (w + i)) @ w }}
          }}
          host_store(y, x)
        }}"""
    assert_agrees(text)
