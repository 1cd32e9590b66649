import numpy as np
import pytest

from ipuc.schedule.printer import print_plan
from tests.backend.harness import assert_agrees, kernels_of, scheduled, with_lanes
from tests.running import run


def convolution(batch, height, width, channels, outputs, body="host_store(y, z)"):
    return f"""h2d_stream x: f32[{batch}, {channels}, {height}, {width}]
        d2h_stream y: f32[{batch}, {outputs}, {height}, {width}]
        var w: f32[{outputs}, {channels}, 3, 3] = normal(std=0.05)
        var b: f32[{outputs}] = normal()
        graph main {{
          x = host_load(x)
          z = conv(x, w, padding=1, bias=b)
          {body}
        }}"""


def is_used(text):
    return "of_patches" in print_plan("main", scheduled(text).plans["main"])


@pytest.mark.parametrize("lanes", [4, 8])
@pytest.mark.parametrize("sizes", [(1, 7, 7, 64, 80), (3, 12, 9, 67, 64), (1, 32, 30, 17, 45)])
def test_it_gives_the_convolution(sizes, lanes):
    text = convolution(*sizes, "host_store(y, relu(z) + z)")
    assert is_used(text)
    assert_agrees(text, with_lanes(lanes), tolerance=3e-6)


def test_in_training():
    body = "host_store(y, grad(sum(z * z), x))\nw <- w - 1e-6 * grad(sum(z * z), w)"
    text = convolution(2, 24, 23, 64, 64, body)
    assert is_used(text)
    assert_agrees(text, tolerance=1e-5)


def test_the_patches_stay_in_one_kernel_with_their_product():
    text = convolution(2, 24, 24, 64, 64, "host_store(y, z)\nw <- w * 0.5")
    (kernel,) = (each for each in kernels_of(scheduled(text).plans["main"]) if each.products)
    assert "of_patches" in [node.op.name for nest in kernel.nests for node in nest.nodes]


def test_a_nan_stays_within_its_windows():
    text, x = convolution(1, 8, 8, 64, 64), np.ones((1, 64, 8, 8), np.float32)
    x[0, 5, 3, 4] = np.nan
    found, wanted = (np.isnan(run(text, {"x": x}, way)["y"]) for way in ("native", "reference"))
    assert (found == wanted).all() and found.sum() == 9 * 64
