"""The functions that Python comes in through. Every program has them.

In Python and ctypes, their work takes longer than the whole run of a small program. They call only
what is in CPython's stable ABI, and read an array's fields as NumPy's own ABI fixes them.
"""

from collections.abc import Iterator

from ipuc.bundle import abi
from ipuc.loops.code import WORD, Code
from ipuc.loops.instructions import Expr, Function, Operand
from ipuc.loops.target import Target

_DATA, _RANK, _EXTENTS, _DTYPE, _FLAGS = 0, 1, 2, 5, 6
"""The words after an array's header."""
_TYPE = -1
_READABLE = 0x101
"""NumPy's flags for an array that is C-contiguous and aligned."""
_EQUALS = 2
_INT = 0xFFFFFFFF
"""The half of a word that a C `int` fills."""


class _Words:
    def __init__(self, address: Expr) -> None:
        self._code, self.address = address.code, address
        self._pointer = self._code.pure("pointer", (address,), WORD, 1)

    def __getitem__(self, position: Operand) -> Expr:
        return self._code.effect("load", self._pointer, self._code.word(position))

    def __setitem__(self, position: Operand, value: Expr) -> None:
        self._code.effect("store", self._pointer, self._code.word(position), value)


def doors(target: Target) -> list[Function]:
    functions = []
    for name, build in {abi.ENTER: _enter, abi.CONNECT: _connect}.items():
        code = Code(target)
        table = code.call("PyLong_AsVoidPtr", code.call("PyTuple_GetItem", code.parameter(), 0))
        build(code, _Words(table))
        functions.append(code.finish(name, exported=True))
    return functions


def _enter(code: Code, table: _Words) -> None:
    thread = code.call("PyEval_SaveThread")
    result = code.call(table[0], table[1], table[2])
    code.call("PyEval_RestoreThread", thread)
    code.return_(code.call("PyLong_FromLongLong", result))


def _connect(code: Code, table: _Words) -> None:
    arguments = _Words(code.parameter())
    inputs, control = arguments[0], _Words(code.call("PyLong_AsVoidPtr", arguments[1]))
    header, loads = table[abi.HEADER], table[abi.INPUTS]

    def refuse_if(condition: Expr) -> None:
        with code.when(condition):
            code.call("Py_IncRef", table[abi.NONE])
            code.return_(table[abi.NONE])

    def ports(first: Operand, count: Expr) -> Iterator[tuple[_Words, _Words]]:
        """Each one's words in the table, and its window."""
        for number in code.loop(first, first + count, surely_runs=False):
            port = _Words(table.address + 8 * (abi.PORTS + abi.PORT_WORDS * number))
            window = _Words(control.address + 8 * (abi.WINDOWS + 2 * number))
            window[1] = port[abi.TRANSFERS]
            yield port, window

    refuse_if(code.call("PyDict_Size", inputs).ne(loads))
    for port, window in ports(0, loads):
        found = code.call("PyDict_GetItem", inputs, port[abi.NAME])
        refuse_if(found.eq(0))
        array = _Words(found + header)
        refuse_if(array[_TYPE].ne(table[abi.ARRAY_TYPE]))
        is_same = code.call("PyObject_RichCompareBool", array[_DTYPE], port[abi.DTYPE], _EQUALS)
        is_unreadable = (array[_FLAGS] & _READABLE).ne(_READABLE)
        refuse_if((is_same & _INT).ne(1) | is_unreadable | (array[_RANK] & _INT).ne(port[abi.RANK]))
        for axis in code.loop(0, port[abi.RANK], surely_runs=False):
            refuse_if(_Words(array[_EXTENTS])[axis].ne(_Words(port[abi.EXTENTS])[axis]))
        window[0] = array[_DATA]

    outputs = code.call("PyDict_New")

    def raise_if(condition: Expr) -> None:
        with code.when(condition):
            code.call("Py_DecRef", outputs)
            code.return_(0)

    raise_if(outputs.eq(0))
    for port, window in ports(loads, table[abi.OUTPUTS]):
        made = code.call("PyObject_Call", port[abi.MAKER], port[abi.ARGUMENTS], 0)
        raise_if(made.eq(0))
        window[0] = _Words(made + header)[_DATA]
        status = code.call("PyDict_SetItem", outputs, port[abi.NAME], made)
        code.call("Py_DecRef", made)
        raise_if((status & _INT).ne(0))
    code.return_(outputs)
