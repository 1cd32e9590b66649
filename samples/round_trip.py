"""Times add_mul through the stream callbacks, from the first input to the last output."""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np

import ipuc

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=1000, help="the elements of each vector")
parser.add_argument("--trips", type=int, default=10_000)
size, trips = vars(parser.parse_args()).values()

a, b = np.random.default_rng(0).random((2, size), np.float32)
arrays = {"a": a, "b": b, "total": np.empty_like(a), "product": np.empty_like(a)}
asked, answered = [], []


def on_input(stream, is_prefetch):
    if is_prefetch:
        return None  # Data that was given early would have waited for the trip before it.
    if stream == "a":
        asked.append(time.perf_counter())
    return arrays[stream]


def on_output_complete(stream):
    if stream == "product":
        answered.append(time.perf_counter())


bundle = ipuc.compile(Path(__file__).with_name("add_mul.ipuir"), params={"n": size})
with ipuc.Session(bundle) as session:
    session.run(ipuc.Callbacks(on_input, None, arrays.get, on_output_complete), runs=trips)

np.testing.assert_array_equal(arrays["total"], a + b)
np.testing.assert_array_equal(arrays["product"], a * b)
times = [1e6 * (end - start) for start, end in zip(asked, answered, strict=True)]
median = statistics.median(times)
print(f"round trip of f32[{size}]: median {median:.1f} µs, least {min(times):.1f} µs")
