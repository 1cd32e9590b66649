"""What a bundle holds."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ipuc.bundle import abi
from ipuc.bundle.calls import Call
from ipuc.bundle.commands import Launch, Script, unrolled
from ipuc.bundle.host import CUDA_TRIPLE, host_features, host_triple
from ipuc.bundle.ranks import Exchange
from ipuc.bundle.signature import Signature
from ipuc.bundle.usage import Usage
from ipuc.dtypes import Array, DType, TensorType
from ipuc.errors import Remark, Span


class StoredTensor(NamedTuple):
    name: str | None
    """None for a constant that the compiler made."""
    type: TensorType
    values: Array
    """All of them, or a 0-d array that fills the tensor, or those of each group of replicas."""


class Fault(NamedTuple):
    """A check that can fail at run time."""

    message: str
    dtype: DType
    span: Span | None


class Site(NamedTuple):
    """A kernel, or the barrier after one, whose time the code logs."""

    kernel: str
    work: str
    flops: int
    bytes: int
    span: Span | None
    is_barrier: bool = False


class Derivation(NamedTuple):
    """The code that computes, from variables, what an entry keeps from run to run."""

    number: int
    """Its position among the code's entries, where it comes after the program's own."""
    sources: Sequence[str]


class NativeCode(NamedTuple):
    abi: int
    triple: str
    cpu: str
    features: Sequence[str]
    objects: Sequence[bytes]
    arenas: Sequence[int]
    """The bytes of each IPU's, for one replica."""
    scratch_bytes: int
    tensors: Sequence[int]
    """The positions among the bundle's tensors of those in the code's table of addresses."""
    blocks: Mapping[str, Sequence[int]]
    """The variables that the code keeps in blocks of columns: rows, columns, width and pitch."""
    faults: Sequence[Fault]
    shared: Sequence[bool]
    """For each entry, whether it has work for more than one thread."""
    calls: Sequence[Call] = ()
    derivations: Mapping[str, Derivation] = {}
    writes: Mapping[str, Sequence[str]] = {}
    """The variables that each entry may change."""
    hidden: Sequence[str] = ()
    """The variables that only the code knows of."""
    exchanges: Sequence[Exchange] = ()
    sites: Sequence[Site] = ()
    """Only in code that was built to be profiled, which is never saved."""
    scripts: Sequence[Script] = ()
    """For a GPU, one for each entry. The object code is then PTX."""

    @property
    def is_for_gpu(self) -> bool:
        return self.triple == CUDA_TRIPLE

    @property
    def gpu_target(self) -> str | None:
        """What to compile it for again. None stands for whichever CPU is at hand."""
        return self.cpu if self.is_for_gpu else None

    def commands[Kind](self, kind: type[Kind]) -> list[Kind]:
        every = (command for each in self.scripts for command, _ in unrolled(each.commands))
        return [command for command in every if isinstance(command, kind)]

    @property
    def gpu_scratch_bytes(self) -> int:
        return max((each.blocks * each.scratch_bytes for each in self.commands(Launch)), default=0)

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.objects))

    @property
    def runs_here(self) -> bool:
        """Whether it needs no compiling again. A GPU's code never gives way to a CPU's."""
        if self.is_for_gpu:
            return self.abi == abi.VERSION
        same_kind = self.abi == abi.VERSION and self.triple == host_triple()
        return same_kind and host_features().issuperset(self.features)


class Bundle(NamedTuple):
    """A compiled program, with all that it needs to run, or to be compiled again."""

    signature: Signature
    program: str
    """Its IR, in which `file("tensors/N")` means the tensor at position N."""
    origins: Mapping[int, Span]
    """Where in the user's files each line of `program` came from."""
    tensors: Sequence[StoredTensor]
    code: NativeCode
    remarks: Sequence[Remark] = ()
    usage: Usage = Usage()
    files: Sequence[Path] = ()
    """What it was read or compiled from. They are not saved with it."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the bundle as an `.ipux` file, whole or not at all."""
        from ipuc.bundle.archive import write_bundle

        write_bundle(self, Path(path))

    def digest(self) -> str:
        """Equal for bundles that compute the same bits."""
        digest = hashlib.blake2b(
            b"".join([self.program.encode(), *self.code.objects]), digest_size=8
        )
        for tensor in self.tensors:
            digest.update(tensor.values.reshape(-1).view("u1").data)
        return digest.hexdigest()

    def __repr__(self) -> str:
        return f"<Bundle for {self.code.cpu}: {', '.join(self.signature.entries)}>"
