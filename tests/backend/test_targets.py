"""One generator serves every lane width and every CPU."""

import pytest

from ipuc.codegen.objects import assembly
from ipuc.codegen.targets import find_target
from ipuc.compiler.backend import build_bundle
from ipuc.text.loader import parse
from tests.backend.harness import HOST, assert_agrees, scheduled, with_lanes

EVERY_KIND_OF_KERNEL = """
h2d_stream ids: i32[37]
h2d_stream halves: f16[37, 67]
d2h_stream loss: f32[]
d2h_stream counts: f16[9]
d2h_stream best: i32[37]
var table: f32[9, 67] = normal(std=0.3)
var w: f32[67, 131] = normal(std=0.1)
var gain: f32[131] = 1

graph main {
  ids = host_load(ids)
  host_store(counts, scatter_add(zeros(f16[9]), ids, ones(f16[37])))
  h = host_load(halves)
  host_store(best, argmax(h * h, axis=1))
  train(sgd(lr=0.1, momentum=0.9)) {
    y = layer_norm(gelu((table[ids] + cast(h, f32)) @ w), gain, zeros(f32[131]))
    loss = cross_entropy(y, abs(ids))
    identity_loss(loss)
    host_store(loss, loss)
  }
}
"""


@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_each_lane_width_gives_the_right_numbers(lanes):
    assert_agrees(EVERY_KIND_OF_KERNEL, with_lanes(lanes), tolerance=1e-5)


@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_each_length_of_tail_stays_inside_its_window(lanes):
    lengths = [*range(1, 10), 15, 17, 31, 33, 63, 65, 67]
    streams = [
        f"h2d_stream x{n}: i8[{n}]\nd2h_stream y{n}: i8[{n}]\nd2h_stream z{n}: i8[]"
        for n in lengths
    ]
    # Every element is negative, so that a spare lane of zeros would win the maximum.
    body = [
        f"x{n} = host_load(x{n}) - 5\nhost_store(y{n}, flip(x{n}))\nhost_store(z{n}, max(x{n}))"
        for n in lengths
    ]
    assert_agrees("\n".join([*streams, "graph main {", *body, "}"]), with_lanes(lanes))


@pytest.mark.skipif(not HOST.triple.startswith("x86_64"), reason="this CPU cannot run x86-64 code")
def test_the_least_x86_64_gives_the_right_numbers_without_avx():
    target = find_target("x86-64")
    assert_agrees(EVERY_KIND_OF_KERNEL, target, tolerance=1e-5)
    text = assembly(scheduled(EVERY_KIND_OF_KERNEL, target).functions, target)
    assert "%xmm" in text and "%ymm" not in text and "vfmadd" not in text


@pytest.mark.parametrize(("cpu", "wanted"), [("x86-64-v4", "%zmm"), ("aarch64", "fmla\tv")])
def test_other_cpus_get_their_own_vectors(cpu, wanted):
    target = find_target(cpu)
    assert wanted in assembly(scheduled(EVERY_KIND_OF_KERNEL, target).functions, target)


@pytest.mark.parametrize("cpu", ["haswell", "neoverse-n1"])
def test_functions_start_on_a_cache_line(cpu):
    target = find_target(cpu)
    assert ".p2align\t6" in assembly(scheduled(EVERY_KIND_OF_KERNEL, target).functions, target)


@pytest.mark.skipif("linux" not in HOST.triple, reason="objects are ELF only on Linux")
@pytest.mark.parametrize(("cpu", "elf_machine"), [("x86-64-v4", 62), ("aarch64", 183)])
def test_objects_build_for_other_cpus(cpu, elf_machine):
    objects = build_bundle(parse(EVERY_KIND_OF_KERNEL), find_target(cpu)).code.objects
    assert {(code[:4], code[18]) for code in objects} == {(b"\x7fELF", elf_machine)}


@pytest.mark.parametrize(("cpu", "has_it"), [("znver3", True), ("haswell", False)])
def test_large_outputs_are_prefetched_for_writing_where_the_cpu_can(cpu, has_it):
    target = find_target(cpu)._replace(cache_bytes=4096)
    text = assembly(scheduled(EVERY_KIND_OF_KERNEL, target).functions, target)
    assert ("prefetchw" in text) == has_it
