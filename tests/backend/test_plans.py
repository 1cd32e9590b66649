"""What is fused, and how much memory is used and copied."""

import pytest

from ipuc.compiler.backend import build_bundle
from ipuc.ir.declarations import Variable
from ipuc.ops.lowering import Contraction
from ipuc.schedule.arena import lay_out
from ipuc.schedule.buffers import Buffer, Life, Time
from ipuc.schedule.steps import Barrier, Nested, walk
from ipuc.text.loader import parse
from tests.backend.harness import HOST, assert_agrees, kernels_of, scheduled

SQUARE_BYTES = 128 * 128 * 4


def program(body):
    return f"""
        h2d_stream x: f32[128, 128]
        h2d_stream i: i32[]
        d2h_stream y: f32[128, 128]
        var w: f32[128, 128] = normal(std=0.1)
        var b: f32[128] = normal()
        graph main {{
          x = host_load(x)
          {body}
        }}
    """


def plan_of(body):
    return scheduled(program(body)).plans["main"]


def variables_written(plan, kernel):
    homes = (plan.buffers[value].home for value in kernel.kept)
    return {home.name for home in homes if isinstance(home, Variable)}


def test_a_bias_and_an_activation_are_in_the_kernel_of_their_product():
    plan = plan_of("host_store(y, gelu(x @ w + b))")
    (kernel,) = kernels_of(plan)
    assert plan.routines[kernel].is_shared


def test_an_update_is_in_the_kernel_of_the_product_that_is_its_gradient():
    plan = plan_of("train(adam(), wrt=[w]) { identity_loss(sum(tanh(x @ w))) }")
    (kernel,) = (each for each in kernels_of(plan) if "w" in variables_written(plan, each))
    assert isinstance(kernel.nests[0].root, Contraction)
    assert variables_written(plan, kernel) >= {"w.adam.exp_avg", "w.adam.exp_avg_sq"}


@pytest.mark.parametrize("rows", ["softmax(x)", "log_softmax(x)", "layer_norm(x, b, b)"])
def test_work_on_rows_is_one_kernel_with_nothing_in_the_arena(rows):
    found = scheduled(program(f"host_store(y, {rows})"))
    assert len(kernels_of(found.plans["main"])) == 1
    assert found.arena_bytes == 0


def test_equal_kernels_are_built_once():
    short, long = (plan_of("x <- tanh(w @ x)\n" * n + "host_store(y, x)") for n in (4, 12))
    assert len(kernels_of(long)) == len(kernels_of(short)) + 8
    functions = [{each.function for each in plan.routines.values()} for plan in (short, long)]
    assert functions[0] == functions[1]


def test_a_small_program_has_no_barrier():
    text = "var v: f32[4] = 1\ngraph main { repeat(9) { v <- softmax(v) + flip(v) } }"
    plan = scheduled(text).plans["main"]
    assert not plan.is_shared
    assert not any(isinstance(step, Barrier) for step in walk(plan.steps))


def test_the_arena_does_not_grow_with_the_length_of_a_chain():
    short, long = (program("x <- tanh(x @ w)\n" * n + "host_store(y, x)") for n in (12, 48))
    assert scheduled(long).arena_bytes == scheduled(short).arena_bytes < 3 * SQUARE_BYTES


@pytest.mark.parametrize(
    "body",
    [
        "w[3] <- b",
        "w[host_load(i)] <- b",
        "w[5] <- w[7] + b",
        "repeat(4) as k { w[k] <- w[k + 1] * 2 }",
        "if (host_load(i) > 0) { w[0] <- b }",
        "old = w[3]\nw[3] <- b\nb <- old",
        "k = host_load(i)\nold = w[k]\nw[k] <- b\nb <- old * 2",
    ],
)
def test_updating_a_row_of_a_variable_copies_no_other(body):
    plan = plan_of(body)
    shapes = [nest.shape for kernel in kernels_of(plan) for nest in kernel.nests]
    assert shapes and (128, 128) not in shapes
    assert_agrees(program(body))


def test_an_elementwise_update_is_made_in_place():
    assert scheduled(program("repeat(3) { w <- w * 0.5 + x }")).arena_bytes == 0


def test_a_program_compiles_to_the_same_code_on_any_number_of_threads(monkeypatch):
    text = program("train(adam()) { identity_loss(mean(softmax(x @ w + b) * x)) }")
    monkeypatch.setattr("ipuc.codegen.objects._SMALLEST_PART", 100)
    builds = set()
    for threads in (1, 2, 5):
        monkeypatch.setattr("ipuc.codegen.helpers.default_threads", lambda n=threads: n)
        builds.add(tuple(build_bundle(parse(text), HOST).code.objects))
    (objects,) = builds
    assert len(objects) > 5


@pytest.mark.parametrize(
    ("parts", "nests"),
    [
        (["0, 20", "40, 60", "20, 40"], 1),
        (["0, 20", "40, 60", "10, 30"], 2),
        (["0, 20", "19, 39", "38, 58"], 3),
        (["0, 40, 2", "1, 41, 2", "41, 61"], 2),
    ],
)
@pytest.mark.parametrize("add", ["false", "true"])
def test_updates_share_their_loops_unless_they_may_overlap(parts, nests, add):
    updates = "\n".join(
        f"y <- update_slice(y, x * {n}, {part}, axis=1, add={add})" for n, part in enumerate(parts)
    )
    text = f"""
        h2d_stream x: f32[40, 20]
        var y: f32[40, 64] = 1
        graph main {{
          x = host_load(x)
          {updates}
        }}
    """
    found = [nest for kernel in kernels_of(scheduled(text).plans["main"]) for nest in kernel.nests]
    assert sum(bool(nest.scatters) for nest in found) == nests
    assert_agrees(text)


def test_workers_share_a_reduction_down_long_columns():
    text = """
        h2d_stream x: f32[1024, 768]
        d2h_stream y: type(x)
        graph main { host_store(y, log_softmax(host_load(x), axis=0)) }
    """
    routines = scheduled(text).plans["main"].routines
    assert all(each.tasks >= 8 for kernel, each in routines.items() if kernel.cycles > 20_000)


@pytest.mark.parametrize(
    ("images", "side", "slabs"), [(8, 24, 8), (5, 23, 5), (37, 24, 37), (1, 48, 4), (2, 9, 0)]
)
def test_a_kernels_gradient_is_cut_between_images_or_their_rows(images, side, slabs):
    text = f"""
        h2d_stream x: f32[{images}, 3, {side}, {side}]
        h2d_stream g: f32[{images}, 5, {side}, {side}]
        var k: f32[5, 3, 3, 3] = 1
        graph main {{ k <- grad(conv(host_load(x), k, padding=1), wrt=[k], seed=host_load(g)) }}
    """
    (product,) = (x for each in kernels_of(scheduled(text).plans["main"]) for x in each.products)
    assert product.shape[:-2] == (slabs,) * bool(slabs)
    assert_agrees(text)


def recurrence(n, step):
    return f"""
        h2d_stream x: f32[{n}, {n}]
        d2h_stream y: f32[{n}, {n}]
        var w: f32[{n}, {n}] = normal(std=0.05)
        graph main {{
          x = host_load(x)
          repeat(200) {{ x <- {step} }}
          host_store(y, x)
        }}
    """


@pytest.mark.parametrize("n", [16, 19, 64])
def test_workers_take_their_own_rows_through_a_recurrence_with_no_copy(n):
    text = recurrence(n, "tanh(x @ w + 1)")
    plan = scheduled(text).plans["main"]
    (loop,) = (step for step in plan.steps if isinstance(step, Nested))
    ((kernel,),) = loop.bodies
    assert plan.routines[kernel].is_shared
    assert_agrees(text, tolerance=1e-5)


@pytest.mark.parametrize("step", ["tanh(transpose(x, [1, 0]) @ w + 1)", "tanh(w @ x + 1)"])
def test_short_trips_that_mix_the_rows_are_not_shared(step):
    plan = scheduled(text := recurrence(16, step)).plans["main"]
    assert not any(plan.routines[kernel].is_shared for kernel in kernels_of(plan))
    assert_agrees(text, tolerance=1e-5)


@pytest.mark.parametrize(
    ("first", "index", "copies"), [(0, "3 - i", 0), (0, "i", 0), (1, "i", 1), (0, "i // 2", 1)]
)
def test_zeros_that_each_trip_adds_its_own_entry_to_are_never_made(first, index, copies):
    text = f"""
        h2d_stream x: f32[70, 90]
        d2h_stream y: f32[70, 90]
        graph main {{
          x = host_load(x)
          table = full(f32[4, 70, 90], {first})
          repeat(4) as i {{
            x <- x + 1
            table <- put(table, {index}, x, add=true)
          }}
          host_store(y, sum(table, axis=0))
        }}
    """
    kernels = kernels_of(scheduled(text).plans["main"])
    fills = [each for each in kernels if each.nests[0].shape == (4, 70, 90)]
    assert len(fills) == copies
    assert_agrees(text)


def test_a_long_window_does_not_pad_its_operand_again_at_each_tap():
    text = """
        h2d_stream x: f32[2, 16, 100]
        h2d_stream w: f32[16, 1, 15]
        d2h_stream y: f32[2, 16, 100]
        graph main { host_store(y, conv(host_load(x), host_load(w), padding=7, groups=16)) }
    """
    inlined = {node.op.name for node in scheduled(text).plans["main"].inlined.values()}
    assert "windows" in inlined
    assert "border" not in inlined
    assert_agrees(text)


def test_a_long_window_does_not_gather_the_channels_at_each_tap():
    text = """
        h2d_stream x: f32[4, 64, 32, 32]
        d2h_stream y: f32[4, 64, 28, 28]
        graph main { host_store(y, max_pool(host_load(x), [5, 5], stride=1)) }
    """
    first = kernels_of(scheduled(text).plans["main"])[0].nests[0]
    assert first.shape == (4, 32, 32, 64)


@pytest.mark.parametrize("zero", ["0.0", "-0.0"])
@pytest.mark.parametrize(
    "adding",
    [
        "repeat(2) as i { t <- put(t, i, -x[0], add=true) }",
        "t <- update_slice(t, -x, start=1, add=true)",
    ],
)
def test_a_sum_with_zeros_keeps_its_sign(adding, zero):
    text = f"""
        h2d_stream x: f32[1, 40]
        d2h_stream y: f32[2, 40]
        graph main {{
          x = host_load(x)
          t = full(f32[2, 40], {zero})
          {adding}
          host_store(y, 1 / t)
        }}
    """
    assert_agrees(text)


def test_equal_round_buffers_start_in_different_cache_sets():
    buffers = [Buffer(1 << 18, [], None, [Life(Time(0), Time(1))]) for _ in range(8)]
    lay_out([buffers])
    assert len({each.offset % 4096 for each in buffers}) == 8


def test_a_stencil_goes_over_its_grid_twice():
    text = """
        var u: f32[70, 90] = normal()
        graph main {
          u[1:-1, 1:-1] <- u[:-2, 1:-1] + u[2:, 1:-1] - u[1:-1, :-2] - u[1:-1, 2:]
        }
    """
    kernels = kernels_of(scheduled(text).plans["main"])
    assert [nest.shape for kernel in kernels for nest in kernel.nests] == [(68, 88)] * 2
    assert_agrees(text)


@pytest.mark.parametrize("add", ["true", "false"])
@pytest.mark.parametrize("row", ["37", "5, 8"])
def test_workers_share_updates_of_rows_by_where_they_go(row, add):
    text = f"""
        h2d_stream updates: f32[40, 30, {row}]
        var table: f32[101, {row}] = 1
        graph main {{
          rows = reshape(arange(1200) * 7 % 202 - 101, [40, 30])
          table <- put(table, rows, host_load(updates) / 3, add={add})
        }}
    """
    plan = scheduled(text).plans["main"]
    assert plan.routines[kernels_of(plan)[-1]].is_shared
    assert_agrees(text)


def test_an_activation_that_windows_read_is_computed_once_with_its_product():
    plan = plan_of("""
        z = conv(reshape(x, [1, 16, 32, 32]), reshape(w[:8], [64, 16, 1, 1]), bias=b[:64])
        host_store(y, reshape(max_pool(relu(z), 3, stride=2, padding=1), [128, 128]))
    """)
    (product,) = (nest for kernel in kernels_of(plan) for nest in kernel.products)
    assert product.nodes[-1].op.name == "maximum"


def test_each_variables_optimiser_runs_the_same_scalar_code():
    text = program("train(adam()) { identity_loss(tanh(x @ w + b)) }")
    plan = scheduled(text).plans["main"]
    powers = [
        k
        for k in kernels_of(plan)
        if any(n.op.name == "sqrt" for n in k.nests[0].nodes) and not k.nests[0].shape
    ]
    assert len(powers) == 2
    assert len({plan.routines[kernel].function for kernel in powers}) == 1


@pytest.mark.parametrize(("rows", "nests"), [(4, 1), (4096, 2)])
def test_a_mask_for_very_many_rows_is_computed_once(rows, nests):
    text = f"""
        h2d_stream x: f32[{rows}, 64]
        h2d_stream mask: i64[64]
        d2h_stream y: f32[{rows}, 64]
        graph main {{ host_store(y, host_load(x) + (1 - cast(host_load(mask), f32)) * -100) }}
    """
    assert sum(len(kernel.nests) for kernel in kernels_of(scheduled(text).plans["main"])) == nests
    assert_agrees(text)
