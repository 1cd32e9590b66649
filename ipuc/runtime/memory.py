"""The memory that native code works in."""

import ctypes
import math
from collections.abc import Sequence

import numpy as np

from ipuc.bundle import abi
from ipuc.bundle.contents import StoredTensor
from ipuc.dtypes import Array, Shape, TensorType
from ipuc.errors import Error

_ALL_WORDS = (ctypes.c_uint64 * (1 << 56)).from_address(object.__basicsize__)
_DATA_FIELDS = memoryview(_ALL_WORDS).cast("B").cast("Q")
"""For the object that starts at each word of the address space, the word after its header."""


def address_of(array: Array) -> int:
    """`array.ctypes.data`, in a tenth of the time: the first field in NumPy's C ABI of an array."""
    return _DATA_FIELDS[id(array) >> 3]


def array_at(address: int, type: TensorType) -> Array:
    """A view of memory that something else keeps alive."""
    block = (ctypes.c_char * type.nbytes).from_address(address)
    return np.frombuffer(memoryview(block), type.dtype.numpy).reshape(type.shape)


def allocate(size: int, purpose: str) -> Array:
    """Zeroed bytes that start on a cache line, and on a page if they fill one."""
    alignment = abi.PAGE if size >= abi.PAGE else abi.ALIGNMENT
    try:
        block = np.zeros(size + alignment, np.uint8)
    except MemoryError, ValueError:
        raise Error(f"there is not enough memory for {purpose}: {size:,} bytes") from None
    start = -address_of(block) % alignment
    return block[start : start + size]


def resident(tensor: StoredTensor, blocks: Sequence[int] | None, may_keep: bool = True) -> Array:
    """A tensor in memory that is this machine's own. A private mapping of a file is, as it lies.

    One that the code keeps in blocks comes as a view with an axis more, in the same order. Its
    last block may have spare columns.
    """
    values, type = tensor.values, tensor.type
    is_aligned = address_of(values) % abi.ALIGNMENT == 0
    is_usable = values.shape == type.shape and values.flags.writeable and is_aligned
    if may_keep and is_usable and not blocks:
        return values
    array = (
        _in_blocks(tensor, *blocks) if blocks else _elements(tensor, type.size).reshape(type.shape)
    )
    if values.ndim or any(values.tobytes()):
        assign(array, values)
    return array


def assign(live: Array, values: Array) -> None:
    """Set what `resident` gave, from one number or one for each element."""
    if values.ndim and values.size < live.size:
        rows = values.reshape(len(live), -1)
        values = np.pad(rows, [(0, 0), (0, live[0].size - rows.shape[1])])
    live[...] = values.reshape(live.shape) if values.ndim else values


def value_of(live: Array, shape: Shape, copy: bool | None = True) -> Array:
    """What `resident` gave, in the tensor's own shape. `copy` is as in NumPy."""
    if (size := math.prod(shape)) < live.size:
        live = live.reshape(len(live), -1)[:, : size // len(live)]
    return live.reshape(shape, copy=copy)


def _elements(tensor: StoredTensor, count: int) -> Array:
    dtype = tensor.type.dtype
    return allocate(count * dtype.itemsize, f"`{tensor.name}`").view(dtype.numpy)


def _in_blocks(tensor: StoredTensor, rows: int, columns: int, width: int, pitch: int) -> Array:
    blocks = _elements(tensor, math.ceil(columns / width) * pitch).reshape(-1, pitch)
    return blocks[:, : rows * width].reshape(-1, rows, width).swapaxes(0, 1)
