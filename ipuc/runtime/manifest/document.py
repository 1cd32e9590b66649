"""What one document of a manifest says. Each part keeps its place, for errors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from ipuc.dtypes import Array
from ipuc.errors import Span
from ipuc.files import real_path
from ipuc.runtime.feeding.cutting import Remainder
from ipuc.runtime.feeding.sinks import Keep


class File(NamedTuple):
    path: Path
    span: Span | None = None
    key: str | None = None
    columns: tuple[str, ...] | None = None
    header: bool | None = None

    @property
    def old_path(self) -> Path:
        """Where a finished checkpoint goes, at a new start."""
        real = real_path(self.path)
        return real.with_name(f"{real.stem}.old{self.path.suffix}")


class Inline(NamedTuple):
    array: Array
    span: Span | None = None


class Noise(NamedTuple):
    kind: Literal["normal", "uniform", "seeds"]
    seed: int | None = None
    parameters: Mapping[str, float] = {}


class Input(NamedTuple):
    data: File | Inline | Noise
    span: Span | None = None
    cycle: bool = False
    shuffle: bool = True


class Expectation(NamedTuple):
    data: File | Inline
    rtol: float = 1e-5
    atol: float = 1e-6


class Output(NamedTuple):
    span: Span | None = None
    keep: Keep = "all"
    rows: bool = False
    files: tuple[File, ...] = ()
    expect: Expectation | None = None


class VariableFiles(NamedTuple):
    load: File | None = None
    save: File | None = None
    partial: bool = False


class Checkpointing(NamedTuple):
    file: File
    every: int | None = None


class Document(NamedTuple):
    spans: Mapping[str, Span] = {}
    """The place of each top-level key that is given."""
    entry: str = "main"
    inputs: Mapping[str, Input] = {}
    runs: int | None = None
    epochs: int = 1
    shuffle: int | None = None
    remainder: Remainder = None
    outputs: Mapping[str, Output] = {}
    variables: VariableFiles = VariableFiles()
    checkpoint: Checkpointing | None = None
