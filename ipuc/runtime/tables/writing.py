"""Writing an array as a table."""

import math
from pathlib import Path

import numpy as np

from ipuc.dtypes import Array, is_narrow_float
from ipuc.files import replacing

_CELLS_AT_ONCE = 1 << 16


def write_table(path: Path, array: Array) -> None:
    """A line for each index of the first axis, and no header. Floats read back exactly."""
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    is_foreign = is_narrow_float(array) and array.dtype != np.float16  # NumPy cannot print those.
    plain = np.float32 if is_foreign else np.uint8 if array.dtype == bool else array.dtype
    array = np.atleast_1d(array)
    rows = array.reshape(len(array), math.prod(array.shape[1:]))
    step = max(1, _CELLS_AT_ONCE // max(1, rows.shape[1]))
    with replacing(path) as file:
        for start in range(0, len(rows), step):
            cells = rows[start : start + step].astype(plain).astype(str).tolist()
            file.write("".join(f"{separator.join(row)}\n" for row in cells).encode())
