"""Matrix products of small integers, which are exact however they are blocked."""

import re

import pytest

from ipuc.codegen.targets import find_target
from ipuc.compiler.listings import listing
from ipuc.dtypes import DType
from ipuc.schedule.shares import Shares
from ipuc.schedule.tiling import Problem, choose_tiling, cut_depth
from ipuc.text.loader import parse
from tests.backend.harness import HOST, assert_agrees, kernels_of, scheduled, with_lanes

SMALL_CACHE = HOST._replace(cache_bytes=4096)
"""With it, small matrices are cut into blocks and packed as large ones are."""

# The shape that is stored, from the one that is wanted; and the view from one to the other.
LAYOUTS = {
    "plain": (lambda rows, columns: [rows, columns], "{}"),
    "transposed": (lambda rows, columns: [columns, rows], "swapaxes({}, -1, -2)"),
    "strided": (lambda rows, columns: [rows + 1, 2 * columns], "{}[..., 1:, ::2]"),
    "reversed": (lambda rows, columns: [rows, columns], "flip({})"),
    "broadcast": (lambda rows, columns: [rows, 1], "broadcast_to({0}, [{1}, {2}])"),
}


def product(sizes, dtype="f32", left="plain", right="plain", batch=(), epilogue="{}"):
    rows, columns, depth = sizes
    (a_shape, a), (b_shape, b) = LAYOUTS[left], LAYOUTS[right]
    a, b = a.format("host_load(a)", rows, depth), b.format("host_load(b)", depth, columns)
    return f"""
        h2d_stream a: {dtype}{[*batch, *a_shape(rows, depth)]}
        h2d_stream b: {dtype}{[*batch, *b_shape(depth, columns)]}
        d2h_stream c: {dtype}{[*batch, rows, columns]}
        graph main {{ host_store(c, {epilogue.format(f"({a} @ {b})")}) }}
    """


@pytest.mark.parametrize("target", [HOST, SMALL_CACHE], ids=["cache", "small_cache"])
@pytest.mark.parametrize(
    "sizes",
    [(1, 2, 1), (1, 131, 67), (7, 19, 5), (67, 3, 33), (13, 97, 1031), (131, 67, 515), (4, 4, 0)],
    ids=str,
)
def test_odd_sizes(sizes, target):
    assert_agrees(product(sizes), target, runs=1)


@pytest.mark.parametrize("target", [HOST, SMALL_CACHE], ids=["cache", "small_cache"])
@pytest.mark.parametrize(
    ("left", "right"),
    [*((each, each) for each in LAYOUTS), ("plain", "transposed"), ("transposed", "plain")],
)
def test_views_as_operands(left, right, target):
    assert_agrees(product((29, 75, 533), left=left, right=right), target, runs=1)


@pytest.mark.parametrize("layout", ["plain", "transposed"])
@pytest.mark.parametrize("dtype", ["f16", "bf16", "f64", "i8", "i32", "u64"])
def test_element_types(dtype, layout):
    assert_agrees(product((19, 43, 521), dtype, layout, layout), SMALL_CACHE, runs=1)


@pytest.mark.parametrize("right", ["plain", "transposed"])
@pytest.mark.parametrize("lanes", [4, 16])
def test_batches_with_an_epilogue(lanes, right):
    text = product((11, 83, 517), right=right, batch=(2, 3), epilogue="relu({} - 3) * 2")
    assert_agrees(text, with_lanes(lanes)._replace(cache_bytes=4096), runs=1)


def test_an_operand_is_read_whole_before_the_epilogue_overwrites_it():
    assert_agrees("""
        h2d_stream x: i32[96, 96]
        var w: i32[96, 96] = 1
        graph main {
          w <- w + host_load(x)
          repeat(2) { w <- w - w @ transpose(w) }
        }
    """)


@pytest.mark.parametrize("target", [HOST, SMALL_CACHE], ids=["cache", "small_cache"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("sizes", [(29, 75, 1102), (3, 5, 6)], ids=str)
def test_bf16_of_even_depth_which_some_cpus_take_in_pairs(sizes, layout, target):
    assert_agrees(product(sizes, "bf16", layout, layout), target, runs=1)


def test_pairs_are_taken_only_where_the_cpu_has_the_instruction():
    module = parse(product((8, 32, 64), "bf16"))
    for cpu, has_it in (("znver4", True), ("x86-64-v4", False)):
        assert ("vdpbf16ps" in listing(module, "asm", find_target(cpu))) == has_it


def with_weights(rows, columns, depth):
    return f"""
        h2d_stream x: f32[{rows}, {depth}]
        d2h_stream y: f32[{rows}, {columns}]
        var w: f32[{depth}, {columns}] = uniform(-4, 4)
        graph main {{ host_store(y, host_load(x) @ round(w) + 1) }}
    """


@pytest.mark.parametrize("target", [HOST, SMALL_CACHE], ids=["cache", "small_cache"])
@pytest.mark.parametrize("sizes", [(96, 200, 300), (131, 97, 1100), (1201, 113, 400)], ids=str)
def test_tall_products_in_groups_of_rows(sizes, target):
    assert_agrees(with_weights(*sizes), target, runs=1)


@pytest.mark.parametrize("columns", [97, 128, 200])
def test_equal_runs_of_tasks_are_equal_work(columns):
    problem = Problem(
        DType.f32, 1200, columns, 640, True, False, True, False, [], frozenset(), 1, False, 48
    )
    tiling = choose_tiling(with_lanes(16)._replace(cache_bytes=1 << 19), problem, in_blocks=False)
    shares = Shares.of(problem, tiling)
    assert columns % tiling.block_width
    whole = tiling.tiles * columns / tiling.block_width
    assert whole <= shares.tasks < whole + 1


def test_a_long_epilogue_leaves_the_tile_in_registers():
    module = parse("""
        h2d_stream x: f32[1, 801, 512]
        d2h_stream y: f32[1, 400, 512]
        var w: f32[512, 512, 3] = 1
        graph main {
          z = conv(transpose(host_load(x), [0, 2, 1]), w, stride=2)
          host_store(y, transpose(gelu(z), [0, 2, 1]))
        }
    """)
    blocks = re.split(r"\n\.LBB|\tj", listing(module, "asm", find_target("znver5")))
    tiles = [each for each in blocks if each.count("vfmadd231ps") >= 20 and "vmulps" not in each]
    assert tiles and not any(re.search(r"zmm.*rsp|rsp.*zmm", each) for each in tiles)


@pytest.mark.parametrize("right", ["b", "transpose(reshape(b, [3, 600, 130]), [0, 2, 1])"])
def test_a_worker_keeps_a_packed_operand_only_while_its_rows_are_of_one_matrix(right):
    text = f"""
        h2d_stream a: f32[3, 203, 130]
        h2d_stream b: f32[3, 130, 600]
        h2d_stream c: f32[3, 600, 70]
        d2h_stream y: f32[3, 203, 70]
        graph main {{
          b = host_load(b)
          c = host_load(c)
          host_store(y, (host_load(a) @ {right}) @ c)
        }}
    """
    plan = scheduled(text).plans["main"]
    (kernel,) = kernels_of(plan)
    assert plan.routines[kernel].tasks > 6
    assert_agrees(text)


@pytest.mark.parametrize("target", [*map(with_lanes, (4, 8, 16))], ids=["4", "8", "16"])
@pytest.mark.parametrize(("channels", "taps"), [(40, 1), (40, 3), (72, 3), (44, 2)])
def test_bands_of_a_left_operand_whose_rows_jump(channels, taps, target):
    text = f"""
        h2d_stream x: f32[2, 300, {channels}]
        h2d_stream g: f32[2, 150, {302 - 2 * taps}]
        h2d_stream w: f32[150, {channels}, {taps}]
        d2h_stream y: type(w)
        graph main {{
          w = host_load(w)
          found = conv(transpose(host_load(x), [0, 2, 1]), w, dilation=2)
          host_store(y, grad(found, wrt=w, seed=host_load(g)))
        }}
    """
    assert_agrees(text, target)


@pytest.mark.parametrize(("rows", "depth", "blocks"), [(707, 101, 1), (101, 120, 2)])
def test_workers_split_a_tall_result_of_odd_width_by_rows(rows, depth, blocks):
    problem = Problem(
        DType.f32, rows, 451, depth, True, False, True, False, [], frozenset(), 1, False, None
    )
    tiling = choose_tiling(
        find_target("x86-64-v3")._replace(cache_bytes=1 << 19), problem, in_blocks=False
    )
    assert -(-451 // tiling.block_width) == blocks


@pytest.mark.parametrize("dtype", ["i8", "i32", "bf16", "f64"])
def test_one_row_by_a_transposed_matrix(dtype):
    assert_agrees(f"""
        h2d_stream a: {dtype}[1, 41]
        h2d_stream b: {dtype}[7, 41]
        d2h_stream y: {dtype}[1, 7]
        graph main {{ host_store(y, host_load(a) @ transpose(host_load(b))) }}
    """)


@pytest.mark.parametrize("rows", [1, 24])
def test_reserving_a_store_does_not_need_an_index_that_the_product_is_yet_to_make(rows):
    text = f"""
        h2d_stream a: f32[{rows}, 40]
        h2d_stream b: f32[40, 1]
        var table: f32[{rows}, 600] = 0
        graph main {{
          y = host_load(a) @ host_load(b)
          table <- scatter_add(table, cast(minimum(abs(y), 599), i32), y, axis=1)
        }}
    """
    assert_agrees(text, SMALL_CACHE)


def test_a_weight_stored_by_outputs_is_updated_in_its_gradients_kernel():
    text = """
        h2d_stream x: f32[9, 40]
        var w: f32[33, 40] = 1
        graph main {
          train(sgd(lr=1)) { identity_loss(abs(host_load(x) @ transpose(w)), reduction="sum") }
        }
    """
    (nest,) = kernels_of(scheduled(text).plans["main"])[-1].nests
    assert [str(node.op) for node in nest.nodes] == ["batch_matmul", "sub"]
    assert_agrees(text)


def test_a_shorter_last_block_of_windows_is_read_without_dividing():
    text = """h2d_stream x: f32[1, 4011, 256]
        d2h_stream y: f32[1, 256, 2001]
        var w: f32[256, 256, 11] = 1
        graph main { host_store(y, conv(transpose(host_load(x), [0, 2, 1]), w, stride=2)) }"""
    blocks = re.split(r"\n\.LBB|\tj", listing(parse(text), "asm", find_target("znver3")))
    tiles = [each for each in blocks if each.count("vfmadd231ps") >= 8]
    assert tiles and not any("imul" in each for each in tiles)


@pytest.mark.parametrize(("depth", "block"), [(800, 521), (9 * 521, 521)])
def test_a_prime_period_does_not_make_blocks_one_deep(depth, block):
    assert cut_depth(depth, [521], 512) == (block, ())


def unrollings(sizes):
    loops = listing(parse(product(sizes)), "loops", find_target("x86-64-v3"))
    return [int(trips) for trips in re.findall(r"unrolled \w+ in range\(0, (\d+)", loops)]


@pytest.mark.parametrize(
    ("sizes", "steps"),
    [((48, 32, 16), []), ((48, 32, 128), [4]), ((48, 32, 175), [5]), ((48, 32, 131), [4, 3])],
    ids=["shallow", "deep", "by a factor", "with a rest"],
)
def test_a_deep_tile_takes_several_steps_a_trip(sizes, steps):
    assert unrollings(sizes) == steps
    assert_agrees(product(sizes), runs=1)


@pytest.mark.parametrize(("columns", "is_prefetched"), [(32, False), (1000, True)])
def test_a_large_right_operand_is_prefetched_as_it_is_turned_over(columns, is_prefetched):
    text = product((24, columns, 100), right="transposed")
    assert ("prefetcht0" in listing(parse(text), "asm", find_target("znver3"))) == is_prefetched
    assert_agrees(text, runs=1)


def test_rare_tiles_at_the_edges_are_not_unrolled():
    assert unrollings((599, 131, 128)) == [4]


@pytest.mark.parametrize("columns", [72, 200])
def test_workers_get_equal_columns_of_trained_weights(columns):
    target, ways = find_target("x86-64-v3"), (True, False, True, False)
    problem = Problem(DType.f32, 96, columns, 1024, *ways, [], frozenset(), 1, False, None)
    problem = problem._replace(right_blocks=choose_tiling(target, problem, in_blocks=True).width)
    tiling = choose_tiling(target, problem, in_blocks=True)
    first_half = Shares.of(problem, tiling).tasks // 2 / tiling.tiles * tiling.block_width
    assert not tiling.packs_right
    assert first_half == pytest.approx(columns / 2, rel=0.05)
