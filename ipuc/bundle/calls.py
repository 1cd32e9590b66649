"""What the host does for a running program, whichever machine runs it."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ipuc.arrays import convert, position
from ipuc.bundle.signature import Entry, Signature
from ipuc.dtypes import Array, TensorType
from ipuc.errors import Error, Span, counted, nearest


class Call(NamedTuple):
    """One place where a program calls the host."""

    function: str | None
    """The host function's name, or None for `print_tensor`."""
    options: Mapping[str, Any]
    inputs: Sequence[TensorType]
    outputs: Sequence[TensorType]
    span: Span | None


class HostCalls:
    def __init__(self, signature: Signature) -> None:
        self._prototypes = signature.functions
        self._functions: dict[str, Callable[..., Any]] = {}

    def bind(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        for name, function in functions.items():
            if name not in self._prototypes:
                hint = nearest(name, self._prototypes)
                raise Error(f"the program has no host function `{name}`", hint=hint)
            if not callable(function):
                found = type(function).__name__
                message = f"the host function `{name}` must be a Python function, not {found}"
                raise Error(message, self._prototypes[name].span)
        self._functions.update(functions)

    def require(self, entry: Entry) -> None:
        """Refuse an entry that may call a function which is not bound."""
        for name, span in entry.functions.items():
            if name not in self._functions:
                hint = "give it with `ipurun --plugin FILE.py` or `Session(..., functions={...})`"
                error = Error(f"the host function `{name}` is not bound", span, hint=hint)
                raise error.note("it is declared here", self._prototypes[name].span)

    def carry_out(self, call: Call, inputs: Sequence[Array]) -> Sequence[Array]:
        """The call's outputs. The inputs are neither changed nor kept."""
        if call.function is None:
            _print(inputs[0], **call.options)
            return inputs
        try:
            returned = self._functions[call.function](*(array.copy() for array in inputs))
            return _results(call, returned)
        except Error as error:
            raise error.at(call.span)  # noqa: B904 (it keeps its own cause)
        except Exception as error:
            error.add_note(f"{call.span}: in this call of the host function `{call.function}`")
            raise


def _print(array: Array, title: str, print_self: bool, print_gradient: bool, **style: Any) -> None:
    from ipuc.arrays.printing import Style

    if print_self:
        text = Style(**style).text(array)
        print(f"{title}: {text}" if title else text, file=sys.stderr, flush=True)


def _results(call: Call, returned: Any) -> list[Array]:
    name, count = f"the host function `{call.function}`", len(call.outputs)
    if count == 0:
        return []
    is_sequence = isinstance(returned, tuple | list)
    if returned is None or (count > 1 and not (is_sequence and len(returned) == count)):
        found = len(returned) if is_sequence else "None" if returned is None else 1
        raise Error(f"{name} declares {counted(count, 'result')}, but returned {found}")
    if count == 1:
        return [_result(returned, call.outputs[0], f"the result of {name}")]
    pairs = enumerate(zip(returned, call.outputs, strict=True), 1)
    return [_result(value, type, f"result {number} of {name}") for number, (value, type) in pairs]


def _result(value: Any, type: TensorType, what: str) -> Array:
    array = convert(value, type.dtype, what)
    if array.shape != type.shape:
        raise Error(f"{what} must be {type}, but is shaped {position(array.shape)}")
    return array.copy()  # The function may write to its own array again.
