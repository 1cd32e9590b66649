"""One module for each contender. Its `prepare(case)` returns the `Call` that is timed.

A rival's module runs in the rivals' interpreter, which has no ipuc.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

Call = Callable[[], Array]
"""Takes the inputs from host memory, does the work, and returns the output in host memory."""


@dataclass(frozen=True)
class Case:
    """What every contender of a workload starts from."""

    program: str
    params: dict[str, int]
    bundle: Path
    variables: dict[str, Array]
    inputs: dict[str, Array]
    output: str
