"""What the back end knows of a processor. No pass tests its name."""

from typing import NamedTuple

from ipuc.dtypes import DType

WARP = 32
"""The threads of a GPU that take each step together."""


class Gpu(NamedTuple):
    """A worker is a block of threads. Each runs the same function, on vectors of its own."""

    processors: int = 128
    """How many blocks the work is cut up for. The code is right on a GPU with any number."""
    threads: int = 256
    shared_bytes: int = 64 * 1024
    """The fast memory that a block's threads have in common."""
    allows_tf32: bool = False


class Target(NamedTuple):
    triple: str
    cpu: str
    features: tuple[str, ...]
    """LLVM's names for all that generated code may use."""
    vector_bytes: int
    registers: int
    """How many vector registers there are."""
    converts_half: bool
    """Whether one instruction converts between `f16` and `f32`."""
    cache_bytes: int = 512 * 1024
    """The size of a core's own second-level cache."""
    dots_pairs: bool = False
    """Whether one instruction multiplies and adds two `bf16`s in each lane."""
    gpu: Gpu | None = None

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.wide.itemsize


ANY_TARGET = Target("", "", (), vector_bytes=16, registers=16, converts_half=False)
"""For code that is built only to see what it reads."""
