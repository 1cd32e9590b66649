"""Makes functions that Python can call from a bundle's doors."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ipuc.bundle import abi
from ipuc.bundle.signature import Entry
from ipuc.dtypes import Array, Shape
from ipuc.runtime.library import Library
from ipuc.runtime.memory import address_of

_FASTCALL = 0x80
_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def way_in(library: Library, symbol: str, control: int, worker: int = 0) -> Callable[[], int]:
    """A function of the code, with its arguments. Other Python threads run while it does."""
    return _door(library, abi.ENTER, [library[symbol], control, worker])


def connection(
    library: Library, entry: Entry, runs: int, shapes: Mapping[str, Shape]
) -> Callable[[dict[str, Any], int], dict[str, Array] | None]:
    """`abi.CONNECT`, for arrays of these shapes."""
    table: list[object] = [object.__basicsize__, np.ndarray, None]
    table += len(entry.inputs), len(entry.outputs)
    for name, port in entry.inputs.items():
        extents = np.array(shapes[name], np.int64)
        table += name, runs * (port.transfers or 0), port.type.dtype.numpy, len(extents), extents
    for name, port in entry.outputs.items():
        arguments = shapes[name], port.type.dtype.numpy
        table += name, runs * (port.transfers or 0), np.empty, arguments, 0
    return _door(library, abi.CONNECT, table)


def _door(library: Library, symbol: str, table: Sequence[object]) -> Callable[..., Any]:
    """The function keeps alive all that its table points to, and its code."""
    words = np.array([*map(_as_word, table)], np.int64)
    definition = _MethodDef(symbol.encode(), library[symbol], _FASTCALL, None)
    owner = address_of(words), words, table, definition, library
    function: Callable[..., Any] = _new_function(ctypes.addressof(definition), owner, None)
    return function


def _as_word(thing: object) -> int:
    if isinstance(thing, np.ndarray):
        return address_of(thing)
    return thing if isinstance(thing, int) else id(thing)
