"""What a caller may choose about a compilation."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Expression(NamedTuple):
    """A param's value as `-D` gave it. It stays text until the compiler has to be imported."""

    text: str

    def __str__(self) -> str:
        return self.text


class Options(NamedTuple):
    """The compile cache is keyed on the `repr` of all of these, so a new one needs no more."""

    params: Mapping[str, object] | None = None
    replicas: int | None = None
    target: str | None = None
    shapes: Mapping[str, Sequence[int]] | None = None
    """Of an ONNX model's inputs."""
    ipus: int | None = None
