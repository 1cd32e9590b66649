"""Resizing, boxes, point clouds and decoding, beyond their examples."""

import itertools
import re
from collections import defaultdict

import numpy as np
import pytest

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error
from tests.backend.harness import scheduled
from tests.ops.cases import Batch, Case, case_of, drawn
from tests.ops.oracles.spatial import greedy
from tests.ops.test_gradients import derivatives, differentiable
from tests.running import MACHINES, program, run

COORDINATES = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
FILTERS = [
    *(f'nearest_mode="{each}"' for each in ROUNDINGS),
    *(f'mode="{mode}", antialias={on}' for mode in ("linear", "cubic") for on in ("false", "true")),
    'mode="cubic", cubic_coeff_a=-0.5, exclude_outside=true',
]


def test_each_way_to_resize():
    Batch(
        case_of(
            f'interpolate(f32[2, 8, 4], size={size}, {how}, coordinate_transformation_mode="{c}")'
        )
        for size, how, c in itertools.product(([2, 16], [1, 8]), FILTERS, COORDINATES)
    ).check()


def test_the_gradient_of_shrinking_and_growing():
    calls = ["interpolate(f32[9, 2], size=[2, 11])", 'interpolate(f32[1, 1, 9], 0.3, mode="cubic")']
    derivatives(differentiable(calls)).check(["native"], lambda a, b: np.isclose(a, b, atol=1e-5))


def test_an_infinity_spoils_only_its_neighbours():
    x, expected = np.float32([[[1, np.inf, 3]]]), np.float32([[[1, np.inf, np.inf, np.inf, 3]]])
    batch, how = Batch(), 'mode="linear", coordinate_transformation_mode="align_corners"'
    batch.add(f"interpolate({batch.feed(x)}, size=5, {how})", [expected], "interpolate")
    batch.check()


@pytest.mark.parametrize("options", ["", ", aligned=true", ", sampling_ratio=3"])
def test_boxes_that_are_outside_empty_or_inside_out(options):
    x = drawn(TensorType(DType.f32, (2, 19, 7, 9)))
    rois = np.float32(
        [[-4, -3, 2.3, 20], [2, 2, 2, 2], [6, 5, 1, 1], [30, 30, 41, 33], [0, 0, 8, 6]]
    )
    call = f"roi_align({{0}}, {{1}}, [0, 1, 1, 0, -1], [3, 2]{options})"
    Batch(
        [Case(call, [x, rois]), Case("roi_align({0}, {1}, {2}, 2)", [x, rois[:0], np.int32([])])]
    ).check()


def test_points_in_segments_of_many_sizes_and_with_ties():
    grid = np.float32(np.random.default_rng(0).integers(0, 4, (400, 2)))
    wide = drawn(TensorType(DType.f32, (150, 11)))
    batches = np.int32(np.sort(np.arange(400) % 7))
    Batch(
        [
            Case("fps({0}, [3, 4, 6, 70, 70, 170, 235, 400], ratio=1)", [grid]),
            Case("fps({0}, ratio=0.2)", [wide]),
            Case("fps({0}, ratio=0.3)", [wide[:50]]),  # 16 picks: f32 rounds 15 up.
            Case("nearest({0}, {1}, {2}, {3})", [grid[::-1], grid, batches[::-1], batches]),
            Case("nearest({0}, {1})", [wide[:9], wide[9:]]),
        ]
    ).check()


@pytest.mark.parametrize("way", MACHINES)
def test_a_random_start_is_new_each_time_and_in_its_segment(way):
    src = drawn(TensorType(DType.f32, (30, 3)))
    text = program("y = fps(x, [0, 10, 30], 0.2, true)", {"x": src}, {"y": np.zeros(6, np.int32)})
    picks = run(text, {"x": np.stack([src] * 200)}, way)["y"]
    assert set(picks[:, 0]) == set(range(10))
    for row in picks:
        np.testing.assert_array_equal(row[2:], 10 + greedy(src[10:], row[2] - 10, 4))


@pytest.mark.parametrize("call", ["fps(x)", "nearest(x, x)"])
def test_memory_is_linear_in_the_points(call):
    def planned(count):
        inputs = {"x": np.zeros((count, 3), np.float32)}
        found = scheduled(program(f"y = sum({call})", inputs, {"y": np.int32(0)}))
        return found.arena_bytes + found.scratch_bytes

    assert planned(50_000) < 11 * planned(5_000)


def pruned_search(probs, width):
    """Prefix beam search as it is usually told, with a dictionary."""
    beams = {(): (1.0, 0.0)}
    for step in np.exp(probs.astype(np.float64)):
        grown = defaultdict(lambda: np.zeros(2))
        for prefix, (blank, label) in beams.items():
            grown[prefix] += (blank + label) * step[0], label * step[prefix[-1]] if prefix else 0
            for new in range(1, len(step)):
                grown[(*prefix, new)][1] += (blank + label * (prefix[-1:] != (new,))) * step[new]
        beams = dict(sorted(grown.items(), key=lambda each: -sum(each[1]))[:width])
    return beams


@pytest.mark.parametrize("way", MACHINES)
def test_a_narrow_beam_loses_and_finds_prefixes(way):
    probs, lengths = drawn(TensorType(DType.f32, (30, 6, 3))), [30, 29, 17, 30, 1, 0]
    sizes = np.zeros((6, 5), np.int32)
    outputs = {
        "scores": np.float32(sizes),
        "sizes": sizes,
        "labels": np.zeros((6, 5, 30), np.int32),
    }
    body = f"scores, sizes, labels = ctc_beam_search_decoder(x, {lengths}, 0, 5, 5)"
    found = run(program(body, {"x": probs}, outputs), {"x": probs}, way)
    for item, length in enumerate(lengths):
        for rank, (prefix, parts) in enumerate(pruned_search(probs[:length, item], 5).items()):
            assert tuple(found["labels"][item, rank, : found["sizes"][item, rank]]) == prefix
            assert found["scores"][item, rank] == pytest.approx(np.log(sum(parts)), 1e-5, 1e-5)


@pytest.mark.parametrize("way", MACHINES)
@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("interpolate(image)", "needs a `scale_factor` or a `size`"),
        ("interpolate(image, -1)", "above 0, not -1"),
        ("interpolate(points, 2)", "cannot use the `scale_factor` 2 for f32[4, 2]"),
        ("roi_align(image, [[0, 0, 1, 1]], [1], 2)", "index 1 is out of range"),
        ("roi_align(image, [[0, 0, nan, 1]], [0], 2)", "a box has the coordinate nan"),
        ("roi_align(image, [[0, 0, 1e6, 1]], [0], 2)", "a bin spans 500000.0 pixels"),
        ("fps(points, [0, 5])", "rising bounds within f32[4, 2]"),
        ("fps(points, ratio=0)", "a `ratio` above 0"),
        ("nearest(points, points, [0, 0, 1, 3], [0, 1, 1, 2])", "batch 3 has points in `x`, but"),
        ("nearest(points, points, [0, 0, 0, 0], [0, 2, 1, 2])", "not sorted: 1 comes too late"),
        ("ctc_beam_search_decoder(image[0], [1, 2, 1])[0]", "the length 2 is not from 0 to 1"),
        ("ctc_beam_search_decoder(image[0], [1, 1, 1], blank=3)[0]", "has no class 3"),
    ],
)
def test_errors(call, message, way):
    inputs = {"image": np.ones((1, 1, 3, 3), np.float32), "points": np.ones((4, 2), np.float32)}
    with pytest.raises(Error, match=re.escape(message)) as caught:
        run(program(f"y = {call}", inputs, {}), inputs, way)
    assert caught.value.span
