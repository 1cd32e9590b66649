"""A contender in a process of its own, so that none shares threads or a heap with another."""

import contextlib
import importlib
import os
import pickle
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Self

from benchmarks.contenders import Array, Call, Case

# glibc otherwise returns large arrays to the kernel, and each call pays to fault them in again.
_MALLOC = {"MALLOC_TRIM_THRESHOLD_": str(2**32), "MALLOC_MMAP_THRESHOLD_": str(2**30)}


class Contender:
    def __init__(self, name: str, python: str) -> None:
        self.name = name
        self._process = subprocess.Popen(
            [python, "-m", __name__, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _MALLOC | {"PYTHONPATH": str(Path(__file__).parent.parent)},
        )

    def start(self, case: Case) -> Array:
        """Prepare the case, and return the output of the first call."""
        output: Array = self._ask(case)
        return output

    def time(self, seconds: float) -> float:
        """Call for about that long, and return the seconds that one call took."""
        return float(self._ask(seconds))

    def _ask(self, request: object) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (BrokenPipeError, EOFError):
            raise SystemExit(f"the contender `{self.name}` failed") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()


def _time(call: Call, seconds: float) -> float:
    call()  # Wakes the threads and fills the caches, after the others' turns.
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds or not calls:
        batch = calls // 8 + 1  # Reading the clock stays out of the shortest calls' figures.
        for _ in range(batch):
            call()
        calls += batch
    return elapsed / calls


def _serve(name: str) -> None:
    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a contender prints stays out of the answers.

    def answer(value: object) -> None:
        pickle.dump(value, answers)
        answers.flush()

    call = importlib.import_module(f"benchmarks.contenders.{name}").prepare(pickle.load(requests))
    answer(call())
    with contextlib.suppress(EOFError):
        while True:
            answer(_time(call, pickle.load(requests)))


if __name__ == "__main__":
    _serve(sys.argv[1])
