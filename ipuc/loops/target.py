"""What the back end knows of a CPU. No pass tests its name."""

from typing import NamedTuple

from ipuc.dtypes import DType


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

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.wide.itemsize


ANY_TARGET = Target("", "", (), vector_bytes=16, registers=16, converts_half=False)
"""For code that is built only to see what it reads."""
