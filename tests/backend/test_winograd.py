import numpy as np
import pytest

from ipuc.schedule.winograd.patches import Axis, Patches
from ipuc.schedule.winograd.transforms import winograd
from tests.backend.harness import assert_agrees, kernels_of, scheduled, with_lanes
from tests.running import run


def convolution(image, outputs, size, body="host_store(y, z)", options='padding="same"'):
    batch, channels, *space = image
    return f"""h2d_stream x: f32{list(image)}
        d2h_stream y: f32{[batch, outputs, *space]}
        var w: f32{[outputs, channels, *size]} = normal(std=0.05)
        var b: f32[{outputs}] = normal()
        graph main {{
          x = host_load(x)
          z = conv(x, w, bias=b, {options})
          {body}
        }}"""


def kernels_with_products(text, lanes=8):
    return [k for k in kernels_of(scheduled(text, with_lanes(lanes)).plans["main"]) if k.products]


def transforms(kernel):
    return sum(node.op is winograd for nest in kernel.nests for node in nest.nodes)


def paired_axes(text, lanes=8):
    """Of each product. A direct one has no axes for components."""
    products = (nest for each in kernels_with_products(text, lanes) for nest in each.products)
    return [max(len(nest.shape) - 4, 0) for nest in products]


@pytest.mark.parametrize("lanes", [4, 8])
@pytest.mark.parametrize(
    ("image", "outputs", "size", "dilation", "paired"),
    [
        ((1, 64, 7, 7), 80, (3, 3), 1, 2),
        ((3, 67, 12, 9), 64, (3, 3), 1, 2),
        ((1, 17, 32, 30), 45, (3, 3), 1, 2),
        ((2, 40, 17, 23), 48, (3, 3), [2, 3], 2),
        ((1, 64, 20, 20), 72, (5, 5), 1, 2),
        ((1, 24, 4, 9, 10), 32, (3, 3, 3), 1, 2),
        ((2, 64, 30, 5), 64, (3, 1), 1, 1),
        ((1, 64, 1009), 56, (3,), 5, 1),
        ((1, 96, 400), 96, (11,), 1, 1),
    ],
)
def test_it_gives_the_convolution(image, outputs, size, dilation, paired, lanes):
    options = f'padding="same", dilation={dilation}'
    text = convolution(image, outputs, size, "host_store(y, relu(z) + z)", options)
    assert paired_axes(text, lanes) == [paired]
    assert_agrees(text, with_lanes(lanes), tolerance=3e-6)


@pytest.mark.parametrize(
    ("image", "size"),
    [((2, 64, 24, 23), (3, 3)), ((8, 32, 14, 14), (3, 3)), ((3, 96, 701), (3,))],
)
def test_both_gradients_use_it(image, size):
    body = "host_store(y, grad(sum(z * z), x))\nw <- grad(mean(z * z), w)"
    text = convolution(image, image[1], size, body)
    assert set(paired_axes(text)) == {len(size)}
    assert_agrees(text, tolerance=1e-5)


@pytest.mark.parametrize("taps", [3, 4, 5, 6, 7])
def test_each_length_of_kernel_is_exact_on_small_integers(taps, monkeypatch):
    monkeypatch.setattr("ipuc.schedule.winograd._MOST_WORK", np.inf)
    text = f"""h2d_stream x: f32[2, 5, 11, 40]
        h2d_stream w: f32[9, 5, 2, {taps}]
        d2h_stream y: f32[2, 9, 5, {42 - 2 * taps}]
        d2h_stream by_w: f32[9, 5, 2, {taps}]
        graph main {{
          w = host_load(w)
          z = conv(host_load(x), w, stride=[2, 1], dilation=[1, 2])
          host_store(y, z)
          host_store(by_w, grad(sum(z * z), w))
        }}"""
    assert paired_axes(text) == [1, 1]
    assert_agrees(text)


@pytest.mark.parametrize(
    ("image", "outputs", "size", "dilation"),
    [((1, 3, 32, 32), 8, (3, 3), 1), ((1, 64, 9, 9), 64, (3, 3), 8), ((1, 64, 99), 64, (4,), 1)],
)
def test_it_is_not_used_where_it_is_more_work(image, outputs, size, dilation):
    options = f'padding="same", dilation={dilation}'
    assert paired_axes(convolution(image, outputs, size, options=options)) == [0]


def test_the_patches_stay_in_one_kernel_with_their_product():
    text = convolution((2, 64, 24, 24), 64, (3, 3), "host_store(y, z)\nw <- w * 0.5")
    (kernel,) = kernels_with_products(text)
    assert transforms(kernel) == 2


def test_they_do_so_where_the_layer_before_has_the_same_rows():
    body = "w <- w * 0.5\nhost_store(y, z)"
    text = convolution((29, 32, 14, 14), 32, (3, 3), body).replace(
        "x = host_load(x)", "x = max_pool(host_load(x), 3, 1, 1)"
    )
    assert [*map(transforms, kernels_with_products(text))] == [2]


def test_a_prime_length_still_goes_in_small_blocks():
    axis = Axis(2018, 2018, 3, 1, 1).paired()
    patches = Patches(1, 1, (axis,), 64, 64).in_blocks(24)
    assert 24 <= patches.block_steps <= 48
    assert patches.blocks * patches.block_steps == patches.total <= 1040


@pytest.mark.parametrize("place", [3, 4, 5, 6])
@pytest.mark.parametrize("size", [(3, 3), (5, 5), (1, 11)])
def test_a_nan_stays_within_its_windows(size, place):
    text, x = convolution((1, 96, 12, 24), 96, size), np.ones((1, 96, 12, 24), np.float32)
    x[0, 5, place, place + 5] = np.nan
    assert paired_axes(text) != [0]
    found, wanted = (np.isnan(run(text, {"x": x}, way)["y"]) for way in ("native", "reference"))
    assert (found == wanted).all() and found.sum() == np.prod(size) * 96


@pytest.mark.parametrize("groups", [2, 3])
def test_in_groups(groups):
    body = "host_store(y, grad(sum(z * z), x))\nw <- grad(mean(z * z), w)"
    channels = 32 * groups
    text = convolution((3, channels, 18, 21), channels, (3, 3), body, f"padding=1, groups={groups}")
    text = text.replace(f"w: f32[{channels}, {channels},", f"w: f32[{channels}, 32,")
    assert set(paired_axes(text)) == {2}
    assert_agrees(text, tolerance=1e-5)


@pytest.mark.parametrize(
    ("image", "size"), [((4, 64, 64, 64), (5, 5)), ((1, 256, 4000), (11,)), ((1, 64, 16000), (48,))]
)
def test_the_patches_of_a_long_kernel_do_not_fill_memory(image, size):
    text = convolution(image, image[1], size)
    assert paired_axes(text) != [0]
    assert scheduled(text, with_lanes(8)).arena_bytes < 7 * 4 * np.prod(image)


def test_a_nan_spreads_by_at_most_two_taps_of_a_gradient():
    text = """h2d_stream x: f32[1, 256, 2000]
        d2h_stream y: f32[256, 256, 11]
        var w: f32[256, 256, 11] = 1
        graph main {
          z = conv(host_load(x), w)
          host_store(y, grad(z, wrt=w, seed=ones(type(z))))
        }"""
    x = np.ones((1, 256, 2000), np.float32)
    x[0, 0, 1] = np.nan
    assert paired_axes(text) == [1]
    (taps,) = np.isnan(run(text, {"x": x}, "native")["y"][0, 0]).nonzero()
    assert {0, 1} <= set(taps) <= {0, 1, 2, 3}
