"""Telling the format of an array file from its name."""

from pathlib import Path

from ipuc.errors import Error


def holds_named_arrays(path: Path) -> bool:
    return path.suffix.lower() in (".npz", ".safetensors")


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() == ".npy" or holds_named_arrays(path)


def stored_format(path: Path) -> str:
    """The format of a file to be read. Its first bytes tell where its name has no suffix."""
    if is_array_file(path):
        return path.suffix.lower()
    if path.suffix:
        raise Error(f"{path} is not a .npy, .npz or .safetensors file")
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    return {b"\x93NUM": ".npy", b"PK\x03\x04": ".npz"}.get(magic, ".safetensors")


def archive_format(path: Path) -> str:
    """The format in which named arrays are written to a file."""
    if path.suffix and not holds_named_arrays(path):
        raise Error(f"{path} cannot hold named arrays", hint="use .safetensors or .npz")
    return path.suffix.lower() or ".safetensors"
