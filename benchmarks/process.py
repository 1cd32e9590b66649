"""A contender in a process of its own, so that none shares threads or a heap with another."""

import contextlib
import importlib
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np

from benchmarks.contenders import Array, Call, Case, OpCase

# glibc otherwise returns large arrays to the kernel, and each call pays to fault them in again.
_MALLOC = {"MALLOC_TRIM_THRESHOLD_": str(2**32), "MALLOC_MMAP_THRESHOLD_": str(2**30)}
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}


class Unable(Exception):
    """A contender lacks an op, as PyTorch does for some types."""


class Contender:
    def __init__(self, name: str, one_core: bool = False) -> None:
        """With `one_core` it has one thread, and its clock is CPU time."""
        self.name = name
        settings = _MALLOC | {"PYTHONPATH": str(Path(__file__).parent.parent)}
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, name, *["one-core"] * one_core],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **settings, **(ONE_THREAD if one_core else {})},
        )

    def start(self, case: Case | OpCase) -> list[Array]:
        """Prepare a case in the place of the last, and return the outputs of its first call."""
        if isinstance(answer := self._ask(case), str):
            raise Unable(answer)
        return list(answer)

    def time(self, seconds: float) -> float:
        """Call for about that long, and return the seconds that one call took."""
        return float(self._ask(seconds))

    def _ask(self, request: object) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except BrokenPipeError, EOFError:
            raise SystemExit(f"the contender `{self.name}` failed") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()


def _time(call: Call, seconds: float, clock: Callable[[], float]) -> float:
    call()  # Wakes the threads and fills the caches, after the others' turns.
    calls, start = 0, clock()
    while (elapsed := clock() - start) < seconds or not calls:
        batch = calls // 8 + 1  # Reading the clock stays out of the shortest calls' figures.
        for _ in range(batch):
            call()
        calls += batch
    return elapsed / calls


def _as_array(output: Any) -> Array:
    return np.asarray(
        output.float() if str(getattr(output, "dtype", "")) == "torch.bfloat16" else output
    )


def _serve(name: str, one_core: bool) -> None:
    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a contender prints stays out of the answers.
    if one_core:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    clock = time.process_time if one_core else time.perf_counter
    prepare = importlib.import_module(f"benchmarks.contenders.{name}").prepare
    with contextlib.suppress(EOFError):
        while True:
            request = pickle.load(requests)
            if isinstance(request, Case | OpCase):
                try:
                    call = prepare(request)
                    pickle.dump([*map(_as_array, call())], answers)
                except RuntimeError as error:
                    pickle.dump(f"{name} cannot run it: {error}", answers)
            else:
                pickle.dump(_time(call, request, clock), answers)
            answers.flush()


if __name__ == "__main__":
    _serve(sys.argv[1], "one-core" in sys.argv[2:])
