"""What the host does for a running program, whichever machine runs it."""

from collections.abc import Callable, Mapping
from typing import Any

from ipuc.bundle.signature import Signature
from ipuc.errors import Error, nearest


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
