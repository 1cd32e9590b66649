"""Reading .npy, .npz and .safetensors files. Nothing is ever unpickled."""

import contextlib
import functools
import mmap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ipuc.arrays.formats import stored_format
from ipuc.dtypes import Array, DType
from ipuc.errors import Error, nearest

_RESIDENT_BYTES = 128 << 20
"""A mapped file up to this size stays in the process's memory once it is read."""

_FLOAT8 = {"F8_E4M3FNUZ": DType.f8_143, "F8_E5M2FNUZ": DType.f8_152}

_Archive = tuple[list[str], Callable[[str], Array]]
"""The names in a file, and a function that reads the array of one."""


def read_array(path: Path, key: str | None = None, *, default_key: str | None = None) -> Array:
    """The array in a file. A .npy file is mapped, read-only.

    `key` chooses among several arrays; without it, `default_key` does if the file has that.
    """
    if stored_format(path) == ".npy":
        if key is not None:
            raise Error(f"{path} holds one array without a name, so it has no key `{key}`")
        return _map_npy(path)
    with open_archive(path) as (names, read):
        if key is None and default_key in names:
            key = default_key
        if key is None and len(names) == 1:
            return read(names[0])
        if key is None:
            raise Error(f"{path} holds {len(names)} arrays, so it needs a key", hint=_offer(names))
        if key not in names:
            raise Error(f"{path} has no array `{key}`", hint=nearest(key, names) or _offer(names))
        return read(key)


def read_arrays(path: Path, is_wanted: Callable[[str], bool] = lambda _: True) -> dict[str, Array]:
    """The arrays of a .npz or .safetensors file, by name."""
    if stored_format(path) == ".npy":
        raise Error(f"{path} holds one array without a name", hint="use .safetensors or .npz")
    with open_archive(path) as (names, read):
        return {name: read(name) for name in names if is_wanted(name)}


def release_pages(array: Array) -> None:
    """Let go of what was read of a large mapped file, so that a pass over it takes flat memory."""
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    # Any other kind of mapping may hold changes that the file does not.
    is_read_only_map = isinstance(owner, np.memmap) and owner.mode == "r"
    if is_read_only_map and isinstance(owner.base, mmap.mmap) and owner.nbytes > _RESIDENT_BYTES:
        owner.base.madvise(mmap.MADV_DONTNEED)


def _offer(names: list[str]) -> str | None:
    shown = ", ".join(f"`{name}`" for name in names[:8])
    return f"it holds {shown}{', ...' if len(names) > 8 else ''}" if names else None


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Whatever a format's library raises over a damaged file is the file's fault."""
    try:
        if path.stat().st_size == 0:
            raise Error(f"{path} is empty")
        yield
    except Error:
        raise
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:
        if "Python objects" in str(error) or "allow_pickle" in str(error):
            message = f"{path} holds pickled Python objects, which are never loaded"
            raise Error(message, hint="save an array of numbers") from None
        raise Error(f"{path} is damaged, or is not a {stored_format(path)} file: {error}") from None


def _map_npy(path: Path) -> Array:
    with _blaming(path):
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))


@contextlib.contextmanager
def open_archive(path: Path) -> Iterator[_Archive]:
    """Reads one array at a time. Whatever goes wrong meanwhile is taken for damage."""
    opener = _open_npz if stored_format(path) == ".npz" else _open_safetensors
    with _blaming(path), opener(path) as archive:
        yield archive


@contextlib.contextmanager
def _open_npz(path: Path) -> Iterator[_Archive]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        yield archive.files, lambda name: np.asarray(archive[name])


@contextlib.contextmanager
def _open_safetensors(path: Path) -> Iterator[_Archive]:
    import safetensors

    with safetensors.safe_open(path, framework="numpy") as archive:

        @functools.cache
        def raw() -> dict[str, dict[str, Any]]:
            deserialize: Any = safetensors.deserialize  # Its stub has no types.
            return dict(deserialize(path.read_bytes()))

        def read(name: str) -> Array:
            kind = archive.get_slice(name).get_dtype()
            if kind in _FLOAT8:  # `get_tensor` would look for the type in NumPy itself.
                tensor = raw()[name]
                return np.frombuffer(tensor["data"], _FLOAT8[kind].numpy).reshape(tensor["shape"])
            if kind == "BF16":
                _ = DType.bf16.numpy  # Teaches NumPy the name that safetensors will ask it for.
            array: Array = archive.get_tensor(name)
            return array

        yield list(archive.keys()), read
