"""Resizing, boxes, point clouds and decoding, an element at a time."""

import itertools
import math
from collections import defaultdict

import numpy as np


def keys_cubic(t, a):
    t = abs(t)
    if t <= 1:
        return (a + 2) * t**3 - (a + 3) * t**2 + 1
    return a * t**3 - 5 * a * t**2 + 8 * a * t - 4 * a if t < 2 else 0


def interpolate(
    x,
    scale_factor=None,
    size=None,
    mode="nearest",
    nearest_mode="round_prefer_floor",
    coordinate_transformation_mode="half_pixel",
    cubic_coeff_a=-0.75,
    exclude_outside=False,
    antialias=False,
):
    given = size if scale_factor is None else scale_factor
    given = given if isinstance(given, list) else [given] * (x.ndim - 2)
    for axis, number in enumerate(given, x.ndim - len(given)):
        old = x.shape[axis]
        scale, new = (number / old, number) if size else (number, int(old * number))
        rows = []
        for i in range(new):
            centre = {
                "half_pixel": (i + 0.5) / scale - 0.5,
                "pytorch_half_pixel": (i + 0.5) / scale - 0.5 if new > 1 else 0,
                "asymmetric": i / scale,
                "align_corners": i * (old - 1) / max(new - 1, 1),
            }[coordinate_transformation_mode]
            if mode == "nearest":
                below, above = math.floor(centre), math.ceil(centre)
                up = {
                    "floor": False,
                    "ceil": True,
                    "round_prefer_floor": centre - below > 0.5,
                    "round_prefer_ceil": centre - below >= 0.5,
                }[nearest_mode]
                rows.append(np.take(x, above if up else max(below, 0), axis, mode="clip"))
                continue
            total, weights = 0, 0
            for j in range(old) if exclude_outside else range(-3 * old, 4 * old):
                t = (j - centre) * (min(scale, 1) if antialias else 1)
                weight = max(1 - abs(t), 0) if mode == "linear" else keys_cubic(t, cubic_coeff_a)
                total, weights = total + weight * np.take(x, j, axis, mode="clip"), weights + weight
            rows.append(total / weights)
        x = np.stack(rows, axis)
    return x


def bilinear(image, y, x):
    height, width = image.shape[1:]
    if not (-1 <= y <= height and -1 <= x <= width):
        return 0
    y, x = np.clip(y, 0, height - 1), np.clip(x, 0, width - 1)
    by_row, by_column = (
        np.maximum(1 - abs(np.arange(n) - at), 0) for n, at in ((height, y), (width, x))
    )
    return by_row @ image @ by_column


def roi_align(x, rois, batch_index, output_size, spatial_scale=1, sampling_ratio=0, aligned=False):
    rows, columns = np.broadcast_to(output_size, 2)
    found = np.zeros((len(rois), x.shape[1], rows, columns))
    for box, image, bins in zip(np.array(rois), x[batch_index], found, strict=True):
        left, top, right, bottom = box * spatial_scale - (0.5 if aligned else 0)
        least = -np.inf if aligned else 1
        tall, wide = max(bottom - top, least) / rows, max(right - left, least) / columns
        down, across = (sampling_ratio or math.ceil(each) for each in (tall, wide))
        for i, j, a, b in itertools.product(*map(range, (rows, columns, down, across))):
            place = top + tall * (i + (a + 0.5) / down), left + wide * (j + (b + 0.5) / across)
            bins[:, i, j] += bilinear(image, *place) / (down * across)
    return found


def greedy(points, first, count):
    picks = [first]
    while len(picks) < count:
        distances = np.linalg.norm(points[:, None] - points[picks], axis=-1)
        picks.append(distances.min(1).argmax())
    return np.array(picks[:count], np.int32)


def fps(src, ptr=None, ratio=0.5):
    return np.concatenate(
        [
            a + greedy(src[a:b], 0, math.ceil(np.float32(b - a) * np.float32(ratio)))
            for a, b in itertools.pairwise(ptr or [0, len(src)])
        ]
    )


def nearest(x, y, batch_x=0, batch_y=0):
    x, y = (each if each.ndim == 2 else each[:, None] for each in (x, y))
    distances = np.linalg.norm(x[:, None] - y, axis=-1)
    together = np.reshape(batch_x, (-1, 1)) == batch_y
    return np.where(together, distances, np.inf).argmin(1).astype(np.int32)


def nearest_between(x, columns, first, last):
    each = zip(x, first, last, strict=True)
    return np.int32([a + nearest(point[None], columns.T[a : b + 1])[0] for point, a, b in each])


def ctc_beam_search_decoder(probs, lengths, blank=0, beam_width=100, top_paths=1):
    """Goes through all alignments, so the beam must hold every prefix."""
    time, batch, classes = probs.shape
    scores = np.full((batch, top_paths), -np.inf)
    sizes, labels = np.zeros(scores.shape, np.int32), np.zeros((*scores.shape, time), np.int32)
    for item, length in enumerate(lengths):
        totals = defaultdict(float)
        for path in itertools.product(range(classes), repeat=length):
            collapsed = tuple(label for label, _ in itertools.groupby(path) if label != blank)
            totals[collapsed] += math.exp(sum(probs[t, item, c] for t, c in enumerate(path)))
        for rank, path in enumerate(sorted(totals, key=totals.get, reverse=True)[:top_paths]):
            scores[item, rank], sizes[item, rank] = math.log(totals[path]), len(path)
            labels[item, rank, : len(path)] = path
    return [scores, sizes, labels]


ORACLES = {
    "interpolate": interpolate,
    "roi_align": roi_align,
    "farthest_points": lambda columns, first, picks: np.stack(
        [greedy(cloud.T, start, picks) for cloud, start in zip(columns, first, strict=True)]
    ),
    "fps": fps,
    "nearest_between": nearest_between,
    "nearest": nearest,
    "ctc_beam_search_decoder": ctc_beam_search_decoder,
}
TYPED = [
    ("all", "interpolate(f32[1, 2, 3, 5], 2)"),
    ("floats", 'interpolate(f32[1, 2, 3, 5], 2, mode="linear")'),
    ("floats", "roi_align(f32[2, 3, 5, 6], [[0, 0, 4, 3], [1, 2, 9, 4.5]], [1, 0], 2)"),
    ("floats", "farthest_points(f32[2, 3, 21], [0, 5], 7)"),
    ("floats", "fps(f32[12, 2])"),
    ("floats", "nearest_between(f32[2, 3], f32[3, 21], [0, 5], [20, 9])"),
    ("floats", "nearest(f32[9, 3], f32[70, 3])"),
    ("floats", "ctc_beam_search_decoder(f32[2, 1, 3], [2], beam_width=7)"),
]
NO_DERIVATIVE = ["ctc_beam_search_decoder"]
