"""The memory that native code works in."""

import ctypes

import numpy as np

from ipuc.bundle import abi
from ipuc.bundle.contents import StoredTensor
from ipuc.dtypes import Array
from ipuc.errors import Error

_DATA_FIELD = object.__basicsize__
_pointer_at = ctypes.c_size_t.from_address


def address_of(array: Array) -> int:
    """`array.ctypes.data`, in a sixth of the time: the first field in NumPy's C ABI of an array."""
    return _pointer_at(id(array) + _DATA_FIELD).value


def allocate(size: int, purpose: str) -> Array:
    """Zeroed bytes that start on a cache line."""
    try:
        block = np.zeros(size + abi.ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise Error(f"there is not enough memory for {purpose}: {size:,} bytes") from None
    start = -address_of(block) % abi.ALIGNMENT
    return block[start : start + size]


def resident(tensor: StoredTensor) -> Array:
    """A tensor in memory that is this machine's own. A private mapping of a file is, as it lies."""
    values, type = tensor.values, tensor.type
    is_aligned = address_of(values) % abi.ALIGNMENT == 0
    if values.shape == type.shape and values.flags.writeable and is_aligned:
        return values
    array = allocate(type.nbytes, f"`{tensor.name}`").view(type.dtype.numpy).reshape(type.shape)
    if values.ndim or any(values.tobytes()):
        array[...] = values
    return array
