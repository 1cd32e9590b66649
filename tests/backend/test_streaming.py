"""Weights in panels: how wide those are, and when they are fetched ahead of their use."""

import pytest

from ipuc.schedule.panels import panel_width
from tests.backend.harness import assert_agrees, kernels_of, scheduled, with_lanes


def looping(layers, rows, width=200, after=""):
    weights = "\n".join(
        f"var w{n}: f32[{width}, {width}] = normal(std=0.05)" for n in range(layers)
    )
    steps = "\n".join(f"h <- tanh(h @ w{n})" for n in range(layers))
    return f"""
        h2d_stream x: f32[{rows}, {width}]
        d2h_stream y: f32[{rows}, {width}]
        {weights}
        graph main {{
          h = host_load(x)
          repeat(5) {{
            {steps}
          }}
          {after}
          host_store(y, h)
        }}"""


def products(text):
    plan = scheduled(text, with_lanes(8)).plans["main"]
    return plan, [(kernel, nest) for kernel in kernels_of(plan) for nest in kernel.products]


@pytest.mark.parametrize(("layers", "streams"), [(1, False), (3, False), (4, True)])
def test_a_loop_fetches_weights_ahead_only_if_they_overflow_the_cache(layers, streams):
    plan, found = products(looping(layers, rows=10))
    assert [bool(plan.routines[kernel].streamed) for kernel, _ in found] == [streams] * layers


def test_equal_products_in_two_loops_each_get_their_own_answer():
    plan, found = products(looping(4, rows=10, after="repeat(5) { h <- tanh(h @ w0) }"))
    assert [bool(plan.routines[kernel].streamed) for kernel, _ in found] == [*[True] * 4, False]


def test_an_inner_loop_may_push_weights_out():
    nested = "repeat(5) {\n h <- tanh(h @ w0)\n repeat(5) { h <- tanh(h @ w1) }\n }"
    plan, (*_, (outer, _), (inner, _)) = products(looping(2, rows=10, after=nested))
    assert plan.routines[outer].streamed and not plan.routines[inner].streamed


@pytest.mark.parametrize(("rows", "wanted"), [(16, 24), (20, 16), (24, 16), (64, 24)])
def test_a_loop_has_panels_that_suit_the_rows_of_one_task(rows, wanted):
    plan, ((_, nest),) = products(looping(1, rows, width=240))
    assert panel_width(plan.inlined, nest.nodes[0].inputs[1]) == wanted


@pytest.mark.parametrize("lanes", [4, 8, 16])
@pytest.mark.parametrize(("layers", "rows"), [(1, 16), (1, 31), (4, 16)])
def test_the_results_are_right_either_way(layers, rows, lanes):
    assert_agrees(looping(layers, rows), with_lanes(lanes), tolerance=1e-5)
