"""What a module declares beside its graphs: streams, variables and their initial values."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from ipuc.arrays import convert, read_array
from ipuc.dtypes import Array, TensorType
from ipuc.errors import Error, Span


@dataclass(frozen=True, eq=False)
class Stream:
    name: str
    type: TensorType
    kind: Literal["h2d_stream", "d2h_stream"]
    span: Span | None = None
    overlap: bool = False
    """Whether the host may make its transfers while the program computes."""


@dataclass(frozen=True, eq=False)
class Given:
    """Values that are spelled out: all of them, or a 0-d array that fills the tensor."""

    values: Array


@dataclass(frozen=True)
class Drawn:
    """Random values: `normal` with (mean, std), or `uniform` with (low, high)."""

    distribution: Literal["normal", "uniform"]
    parameters: tuple[float, float]
    seed: int | None = None


@dataclass(frozen=True)
class Stored:
    """Values in a file."""

    path: Path
    key: str | None = None


Initial = Given | Drawn | Stored


@dataclass(frozen=True, eq=False)
class Variable:
    """A named tensor that lasts between runs. A `const` is one that nothing may write."""

    name: str
    type: TensorType
    kind: Literal["var", "frozen var", "const"]
    initial: Initial
    span: Span | None = None

    def initial_value(self) -> Array:
        """The values before the first run, in an array that must not be written."""
        try:
            values = convert(self._raw_values(), self.type.dtype, f"`{self.name}`")
        except Error as error:
            raise error.at(self.span) from None
        if isinstance(self.initial, Given) and values.ndim == 0:
            return np.broadcast_to(values, self.type.shape)
        if values.shape != self.type.shape:
            found = TensorType.of(values)
            raise Error(
                f"`{self.name}` is {self.type}, but its initial value is {found}", self.span
            )
        return values

    def _raw_values(self) -> Array:
        match self.initial:
            case Given(values):
                return values
            case Stored(path, key):
                return read_array(path, key)
            case Drawn(distribution, parameters, seed):
                entropy = zlib.crc32(self.name.encode()) if seed is None else seed
                # RandomState is the one generator whose draws NumPy promises never to change.
                generator = np.random.RandomState(np.random.PCG64(entropy))
                return np.asarray(getattr(generator, distribution)(*parameters, self.type.shape))
