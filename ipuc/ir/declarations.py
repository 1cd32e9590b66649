"""What a module declares beside its graphs: streams, variables, buffers and host functions."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from ipuc.arrays import convert, read_array
from ipuc.dtypes import Array, Shape, TensorType
from ipuc.errors import Error, Span
from ipuc.groups import Grouping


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
    kind: Literal["var", "frozen var", "const", "remote_buffer"]
    initial: Initial
    span: Span | None = None
    home: tuple[RemoteBuffer, int] | None = None
    """The remote buffer that it lives in, and its offset there."""
    grouping: Grouping | None = None
    """Which replicas train one value together, if not all do."""
    groups: int = 1

    def initial_value(self) -> Array:
        """The values before the first run, in an array that must not be written.

        It has a leading axis if each group of replicas has its own.
        """
        try:
            values = convert(self._raw_values(), self.type.dtype, f"`{self.name}`")
        except Error as error:
            raise error.at(self.span) from None
        if isinstance(self.initial, Given) and values.ndim == 0:
            return np.broadcast_to(values, self.type.shape)
        if values.shape not in (self.type.shape, self._whole_shape):
            each = f" in each of {self.groups} groups" * (self.groups > 1)
            found = TensorType.of(values)
            raise Error(
                f"`{self.name}` is {self.type}{each}, but its initial value is {found}", self.span
            )
        return values

    @property
    def _whole_shape(self) -> Shape:
        return (self.groups, *self.type.shape) if self.grouping else self.type.shape

    @property
    def is_filled(self) -> bool:
        return isinstance(self.initial, Given) and not self.initial.values.ndim

    def compact_value(self) -> Array:
        """The initial value, or a 0-d array if one number fills it."""
        values = self.initial_value()
        return values[(0,) * values.ndim + (...,)] if self.is_filled and values.size else values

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
                return np.asarray(getattr(generator, distribution)(*parameters, self._whole_shape))


@dataclass(frozen=True, eq=False)
class RemoteBuffer(Variable):
    """A table whose first axis counts its entries. It is never read or written whole."""

    noun: ClassVar[str] = "a remote buffer"

    @property
    def entries(self) -> int:
        return self.type.shape[0]

    @property
    def entry(self) -> TensorType:
        return TensorType(self.type.dtype, self.type.shape[1:])


@dataclass(frozen=True, eq=False)
class HostFunction:
    """Python code that the program calls, and that whoever runs it supplies."""

    name: str
    parameters: Mapping[str, TensorType]
    results: tuple[TensorType, ...]
    span: Span | None = None
