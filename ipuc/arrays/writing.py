"""Writing .npy, .npz and .safetensors files, whole or not at all."""

from collections.abc import Mapping
from pathlib import Path
from typing import IO

import numpy as np

from ipuc.arrays.formats import archive_format
from ipuc.dtypes import Array
from ipuc.files import replacing


def write_array(path: Path, array: Array) -> None:
    """Write a .npy file. That format has no bf16 or 8-bit floats, which are written as f32."""
    with replacing(path) as file:
        _write_npy(file, array)


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write a .safetensors file, or a .npz file, whose types are those of a .npy file."""
    if archive_format(path) == ".npz":
        _write_npz(path, arrays)
    else:
        _write_safetensors(path, arrays)


def _write_npy(file: IO[bytes], array: Array) -> None:
    if array.dtype.kind == "V":
        array = array.astype(np.float32)
    np.lib.format.write_array(file, array, allow_pickle=False)


def _write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    import zipfile

    # `numpy.savez` takes the names as keywords, so it cannot save one called `file`.
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_npy(member, array)


def _write_safetensors(path: Path, arrays: Mapping[str, Array]) -> None:
    import safetensors.numpy

    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with replacing(path) as file:
        if not Path(file.name).is_file():
            file.write(safetensors.numpy.save(contiguous))
            return
        try:  # This way makes no copies in memory.
            safetensors.numpy.save_file(contiguous, file.name)
        except safetensors.SafetensorError as error:
            raise OSError(error) from None
