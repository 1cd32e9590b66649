"""What needs no GPU, real or simulated."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ipuc
from ipuc.bundle.archive import read_bundle
from ipuc.bundle.commands import If, Launch, Multiply, While
from ipuc.codegen.targets import find_target
from ipuc.compiler.backend import build_bundle
from ipuc.compiler.listings import listing
from ipuc.text.loader import parse

WORKLOADS = Path(__file__).parents[2] / "benchmarks/programs"
PRODUCT = """h2d_stream a: {0}[{1}, {1}]
d2h_stream y: {0}[{1}, {1}]
var w: {0}[{1}, {1}] = 1
graph main {{ host_store(y, relu(host_load(a) @ transpose(w))) }}"""


@pytest.mark.parametrize("name", ["recurrence", "mlp", "lstm", "gpt", "mlp_deep", "cnn"])
def test_a_workload_compiles_to_ptx_that_stands_alone_and_needs_no_python(name, tmp_path):
    bundle = ipuc.compile(WORKLOADS / f"{name}.ipuir", target="cuda")
    bundle.save(tmp_path / "x.ipux")
    code = read_bundle(tmp_path / "x.ipux").code
    assert code.scripts == bundle.code.scripts
    ptx = code.objects[0].decode()
    assert ".target sm_75" in ptx and ".extern .func" not in ptx and ".approx" not in ptx
    assert all(f".entry {launch.function}(" in ptx for launch in bundle.code.commands(Launch))
    assert not bundle.code.commands(If | While)
    assert code.scripts[0].makes_runs or name not in ("recurrence", "mlp")


@pytest.mark.parametrize(
    ("target", "dtype", "size", "wanted"),
    [
        ("cuda", "f32", 1024, [False]),
        ("cuda", "f32", 256, []),
        ("cuda", "i32", 1024, []),
        ("cuda", "bf16", 256, [False]),
        ("cuda+tf32", "f32", 256, [True]),
    ],
)
def test_cublas_takes_large_products_in_place_and_tf32_only_on_request(target, dtype, size, wanted):
    bundle = build_bundle(parse(PRODUCT.format(dtype, size)), find_target(target))
    products = bundle.code.commands(Multiply)
    assert [each.allows_tf32 for each in products] == wanted
    assert all(each.right.by_columns and each.right.place.kind == "tensor" for each in products)


@pytest.mark.parametrize("op", ["left_shift", "right_shift"])
@pytest.mark.parametrize("use", ["{}(5, n)", "cast(where(n < 32, {}(5, cast(n, u32)), 0), u64)"])
def test_a_shift_tests_all_64_bits_of_its_count(op, use):
    text = f"""h2d_stream n: u64[64]
    d2h_stream y: u64[64]
    graph main {{
      n = host_load(n)
      host_store(y, {use.format(op)})
    }}"""
    ptx = listing(parse(text), "asm", find_target("cuda"))
    assert re.search(r"setp\.lt\.u64\s+%p\d+, %rd\d+, (32|64);", ptx)


def test_a_bundle_that_is_compiled_again_stays_on_the_gpu_unless_told(tmp_path):
    ipuc.compile(WORKLOADS / "add_mul.ipuir", target="cuda+tf32").save(old := tmp_path / "x.ipux")
    assert ipuc.compile(old).code.cpu == "cuda+tf32"
    assert not ipuc.compile(old, target="native").code.is_for_gpu


def test_the_schedule_shows_launches_and_cublas():
    text = listing(parse(PRODUCT.format("f32", 1024)), "schedule", find_target("cuda"))
    assert "cuBLAS:\n    [1024, 1024] transpose batch_matmul" in text and "launch_0, " in text


@pytest.mark.parametrize("options", [[], ["--bench"], ["--profile"], ["--trap-nan"], ["--check"]])
@pytest.mark.parametrize("is_bundle", [False, True])
def test_without_a_gpu_nothing_falls_back_to_the_cpu(tmp_path, options, is_bundle):
    program = [WORKLOADS / "add_mul.ipuir", "--target", "cuda"]
    if is_bundle:
        ipuc.compile(program[0], target="cuda").save(tmp_path / "x.ipux")
        program = [tmp_path / "x.ipux"]
    ended = subprocess.run(
        [sys.executable, "-c", "from ipuc.cli.ipurun import main; main()", *program, *options],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    wanted = "`cuda` has no `--check`" if "--check" in options else "is compiled for a GPU, and"
    assert (ended.returncode, ended.stdout) == (1, "") and wanted in ended.stderr
