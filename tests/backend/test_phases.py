"""The convolutions of a `multi_conv` run with no barrier between them."""

import pytest

from ipuc.errors import Error
from ipuc.schedule.steps import Barrier, Kernel
from tests.backend.harness import assert_agrees, scheduled
from tests.running import printed


def text_of(heading):
    return f"""
        h2d_stream x: f32[2, 16, 20, 20]
        h2d_stream w: f32[3, 16, 16, 3, 3]
        d2h_stream y: f32[2, 16, 20, 20]
        graph main {{
          x, w = host_load(x), host_load(w)
          {heading} {{
            a = relu(conv(x, w[0], padding=1))
            b = conv(x + 1, w[1], padding=1, bias=w[0, 0, :, 0, 0])
            c = conv(-x, w[2], padding=2, dilation=2)
          }}
          host_store(y, a + b + c)
        }}
    """


def phases_with_products(heading):
    phases = [0]
    for step in scheduled(text_of(heading)).plans["main"].steps:
        if isinstance(step, Barrier):
            phases.append(0)
        elif isinstance(step, Kernel):
            phases[-1] += len(step.products)
    return [count for count in phases if count]


def test_the_plan_decides_the_phases():
    assert phases_with_products("multi_conv") == [3]
    assert phases_with_products('multi_conv("serial")') == [1, 1, 1]
    assert_agrees(text_of("multi_conv"))


def test_options_for_silicon_are_checked_and_kept():
    assert "cycle_back_off=0.25" in printed(text_of("multi_conv(cycle_back_off=0.25)"), "simplify")
    with pytest.raises(Error, match="from 0 to 1, not 2"):
        printed(text_of("multi_conv(available_memory_proportions=[0.5, 2])"))
