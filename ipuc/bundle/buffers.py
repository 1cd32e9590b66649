"""The memory of remote buffers: this process's own, or a `.npy` file that is mapped."""

import contextlib
import fcntl
import mmap
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ipuc.arrays import position
from ipuc.bundle.signature import Remote, Signature
from ipuc.dtypes import Array, TensorType
from ipuc.errors import Error, nearest
from ipuc.files import replacing
from ipuc.resources import require_memory

_IN_A_FILE = "keep it in a file, with `--buffer-file` or `Session(..., buffer_files={...})`"


class Buffers(Mapping[str, Array]):
    """Each buffer's live entries. It gets memory at its first use, unless it has a file by then."""

    def __init__(self, signature: Signature, initial: Mapping[str, Array]) -> None:
        """An initial value has all the entries, or is a 0-d array that fills them."""
        self._share, self._initial = signature.share, initial
        self._declared = {name: self._held(each) for name, each in signature.buffers.items()}
        self._ranks = {name: each.type.rank for name, each in signature.buffers.items()}
        self._arrays: dict[str, Array] = {}
        self.files: dict[str, Path] = {}
        self._open = contextlib.ExitStack()

    def _held(self, remote: Remote) -> Remote:
        """Replicas share a buffer that nothing changes. Any other has an axis for them."""
        dtype, shape = remote.type
        axis = self._share.axis if remote.is_written or remote.residents else ()
        return remote._replace(type=TensorType(dtype, (*axis, *shape)))

    def per_replica(self, name: str) -> list[Array]:
        held = self[name]
        return list(held) if held.ndim > self._ranks[name] else [held] * len(self._share.own)

    def __getitem__(self, name: str) -> Array:
        if name not in self._arrays:
            type, *_, span = remote = self._declared[name]
            require_memory(type.nbytes, [(f"`{name}`: {type}", type.nbytes, span)], _IN_A_FILE)
            self._arrays[name] = self._filled(name, _allocate(name, remote))
        return self._arrays[name]

    def __contains__(self, name: object) -> bool:
        return name in self._declared

    def __iter__(self) -> Iterator[str]:
        return iter(self._declared)

    def __len__(self) -> int:
        return len(self._declared)

    def residents(self) -> dict[str, list[Array]]:
        """The entries of each variable that lives in a buffer."""
        return {
            variable: [each[offset, ...] for each in self.per_replica(name)]
            for name, remote in self._declared.items()
            for variable, offset in remote.residents.items()
        }

    def attach(self, name: str, path: Path) -> None:
        """Keep a buffer in a file: one of its type that is there, or else a new one."""
        if name not in self._declared:
            hint = nearest(name, self._declared)
            raise Error(f"the program has no remote buffer `{name}`", hint=hint)
        remote = self._declared[name]
        if resident := next(iter(remote.residents), None):
            message = f"`{name}` cannot be kept in a file: the variable `{resident}` lives in it"
            raise Error(message, remote.span, hint="variables are saved with `variables: {save:}`")
        if remote.is_written and len(self._share.own) < self._share.replicas:
            message = f"`{name}` is stored to, so several ranks cannot keep it in one file"
            raise Error(message, remote.span)
        if name in self._arrays:
            raise Error(f"`{name}` is in use already, so it cannot be given a file", remote.span)
        if path.suffix.lower() != ".npy":
            raise Error(f"a remote buffer is kept in a .npy file, and {path} is not one")
        try:
            if not path.exists():
                self._create(name, path)
            self._arrays[name], self.files[name] = self._mapped(name, path), path
        except OSError as error:
            message = f"cannot keep `{name}` in {path}: {error.strerror or error}"
            raise Error(message, remote.span) from None

    def close(self) -> None:
        """Write the files out, and let others have them."""
        self._open.close()

    def _filled(self, name: str, zeros: Array) -> Array:
        initial = self._initial[name]
        if initial.ndim or any(initial.tobytes()):  # Pages that nothing touches cost nothing.
            zeros[...] = initial
        return zeros

    def _create(self, name: str, path: Path) -> None:
        type = self._declared[name].type
        header = {"descr": _stored(type).str, "fortran_order": False, "shape": type.shape}
        with replacing(path) as file:
            np.lib.format.write_array_header_1_0(file, header)
            file.flush()
            start = file.tell()
            # A store to a page that the disk has no room for would kill the process.
            os.posix_fallocate(file.fileno(), 0, start + type.nbytes)
            if type.size:
                entries = np.memmap(file.name, type.dtype.numpy, "r+", start, type.shape)
                self._filled(name, entries)
                entries.flush()

    def _mapped(self, name: str, path: Path) -> Array:
        type, is_written, _, span = self._declared[name]
        if not path.is_file():
            raise Error(f"cannot keep `{name}` in {path}: it is not a file", span)
        with contextlib.ExitStack() as opened:
            file = opened.enter_context(path.open("r+b" if is_written else "rb"))
            _lock(file, path, is_written)
            start = _entries_at(path, name, self._declared[name])
            access = mmap.ACCESS_WRITE if is_written else mmap.ACCESS_READ
            pages = mmap.mmap(file.fileno(), 0, access=access)
            pages.madvise(mmap.MADV_RANDOM)  # Reading ahead of each entry would flood the memory.
            opened.callback(_unlock, file, os.getpid())  # The mapping would hold the lock.
            opened.callback(pages.flush)
            self._open.push(opened.pop_all())
        return np.frombuffer(pages, type.dtype.numpy, type.size, start).reshape(type.shape)


def _allocate(name: str, remote: Remote) -> Array:
    """In pages of its own, which a GPU can be given."""
    try:
        pages = np.zeros(remote.type.nbytes + 2 * mmap.PAGESIZE, np.uint8)
        entries = pages[-pages.ctypes.data % mmap.PAGESIZE :][: remote.type.nbytes]
        return entries.view(remote.type.dtype.numpy).reshape(remote.type.shape)
    except MemoryError, ValueError:
        message = f"there is not enough memory for `{name}`: {remote.type.nbytes:,} bytes"
        raise Error(message, remote.span, hint=_IN_A_FILE) from None


def _stored(type: TensorType) -> np.dtype[Any]:
    """The format has no name for bf16 and its like, so a file holds their bits."""
    is_named = type.dtype.numpy.isbuiltin == 1
    return (type.dtype if is_named else type.dtype.unsigned).numpy


def _lock(file: BinaryIO, path: Path, is_written: bool) -> None:
    try:
        fcntl.flock(file, (fcntl.LOCK_EX if is_written else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        hint = "only buffers that nothing stores to can share a file"
        raise Error(f"{path} is in use by another remote buffer", hint=hint) from None


def _unlock(file: BinaryIO, owner: int) -> None:
    if os.getpid() == owner:  # A fork shares its parent's lock.
        fcntl.flock(file, fcntl.LOCK_UN)


def _entries_at(path: Path, name: str, remote: Remote) -> int:
    """The length of a file's header, if just the buffer's entries follow it."""
    try:
        found = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise Error(f"{path} is damaged, or is not a .npy file: {error}") from None
    wanted = _stored(remote.type)
    if (found.dtype, found.shape) != (wanted, remote.type.shape) or not found.flags.c_contiguous:
        order = "" if found.flags.c_contiguous else " in Fortran order"
        raise Error(
            f"`{name}` needs a file of {wanted}{position(remote.type.shape)}, "
            f"but {path} holds {found.dtype}{position(found.shape)}{order}",
            remote.span,
        )
    return int(found.offset)
