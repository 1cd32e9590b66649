"""Timing an entry."""

import itertools
import statistics
import time
from typing import NamedTuple

import numpy as np

from ipuc.bundle.signature import Entry, Machine
from ipuc.dtypes import Array, TensorType
from ipuc.errors import Error
from ipuc.runtime.feeding.sinks import KeepFinal
from ipuc.runtime.feeding.streams import listing, missing_inputs
from ipuc.runtime.manifest.document import Document, Inline, Input, Noise
from ipuc.runtime.manifest.jobs import Job
from ipuc.runtime.manifest.loading import Loader

SAMPLE_SECONDS = 0.03
"""A sample has enough runs to take this long, which hides the cost of starting them."""

TOTAL_SECONDS = 1.0
_FEWEST_SAMPLES = 5
_MOST_SAMPLES = 1000
_MOST_RUNS = 1 << 40


class Timing(NamedTuple):
    """Seconds for one run."""

    median: float
    min: float
    max: float
    samples: int
    runs_per_sample: int


def benchmark(
    machine: Machine, document: Document, runs: int | None
) -> tuple[str, Timing, dict[str, Array]]:
    """Time a document's entry on its inputs and variables; gives the last outputs too."""
    entry = machine.signature.entries[document.entry]
    inputs = {name: given._replace(cycle=True) for name, given in document.inputs.items()}
    made_up = missing_inputs(entry, inputs, runs)
    inputs |= {name: _make_up(entry.inputs[name].type) for name in made_up}
    endless = Document(document.spans, entry.name, inputs, remainder="drop")
    job = Job(machine, endless._replace(variables=document.variables), Loader())
    job.load_variables()
    # One window of each input is fed again and again, so that making the data is not timed.
    windows = {name: next(source, None) for name, source in job.feed.sources.items()}
    try:
        return entry.name, *_measure(machine, entry, windows, runs)
    except Error as error:
        if made_up and error.hint is None:
            error.hint = f"--bench made up {listing(made_up)}; `-i STREAM=FILE` gives real data"
        raise


def _make_up(transfer: TensorType) -> Input:
    """Positive floats suit logarithms and roots, and 1 is both an index and a divisor."""
    if transfer.dtype.is_integer:
        return Input(Inline(np.ones(transfer.shape, transfer.dtype.numpy)), cycle=True)
    return Input(Noise("uniform", parameters={"low": 0.01} if transfer.dtype.is_float else {}))


def _measure(
    machine: Machine, entry: Entry, windows: dict[str, Array | None], runs: int | None
) -> tuple[Timing, dict[str, Array]]:
    sources = {
        name: iter(()) if window is None else itertools.repeat(window)
        for name, window in windows.items()
    }
    sinks = {name: KeepFinal(port.together) for name, port in entry.outputs.items()}

    def sample(count: int) -> float:
        start = time.perf_counter()
        machine.execute(entry, count, sources, sinks)
        return max(machine.ranks.everyones(time.perf_counter() - start))

    count = runs or 1
    sample(count)  # The first call alone pays for touching memory and starting threads.
    while runs is None and count < _MOST_RUNS and sample(count) < SAMPLE_SECONDS:
        count *= 2
    seconds = [sample(count) for _ in range(_FEWEST_SAMPLES)]
    while sum(seconds) < TOTAL_SECONDS and len(seconds) < _MOST_SAMPLES:
        seconds.append(sample(count))
    each = [total / count for total in seconds]
    timing = Timing(statistics.median(each), min(each), max(each), len(each), count)
    return timing, {name: sink.result(bare=False) for name, sink in sinks.items()}
