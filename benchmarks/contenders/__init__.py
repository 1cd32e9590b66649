"""One module for each contender. Its `prepare(case)` returns the `Call` that is timed.

Each runs in a process of its own, and no rival imports ipuc.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

HEADS = 4
"""Of attention in `gpt`, which its weights do not show."""

Call = Callable[[], Iterable[ArrayLike]]
"""Takes the inputs from host memory, does the work, and returns the outputs in host memory."""


@dataclass(frozen=True)
class Case:
    """What every contender of a workload starts from."""

    program: str
    """A name in `programs/`, or the path of an ONNX model."""
    params: dict[str, int]
    bundle: Path
    variables: dict[str, Array]
    inputs: dict[str, Array]


@dataclass(frozen=True)
class OpCase:
    """One call of an op. With `wrt`, the input `seed` is the gradient of its result."""

    bundle: Path
    torch: str
    """The call in Python, in terms of the inputs, `torch` and `F`."""
    inputs: dict[str, Array]
    wrt: list[str]
