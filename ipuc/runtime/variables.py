"""A machine's variables as the host sees them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext

from ipuc.arrays import convert, position
from ipuc.bundle.signature import Machine
from ipuc.dtypes import Array, TensorType
from ipuc.errors import Error
from ipuc.runtime.feeding.streams import suggest


class UnknownVariable(Error, KeyError):
    """A name that is no variable's. As a `KeyError`, it is what users of a mapping expect."""


class Variables(Mapping[str, Array]):
    """Reading gives a read-only snapshot; writing converts the value, and checks its shape."""

    def __init__(
        self,
        machine: Machine,
        lock: AbstractContextManager[object] | None = None,
        is_running: Callable[[], bool] = bool,
    ) -> None:
        self._machine, self._is_running = machine, is_running
        self._lock = lock or nullcontext()
        self._types = machine.signature.variables

    def __getitem__(self, name: str) -> Array:
        shape = self._type_of(name).shape
        with self._lock:
            snapshot = self._machine.variables[name].copy().reshape(shape)
        snapshot.flags.writeable = False
        return snapshot

    def __setitem__(self, name: str, value: object) -> None:
        self.update({name: value})

    def __contains__(self, name: object) -> bool:
        return name in self._types

    def __iter__(self) -> Iterator[str]:
        return iter(self._types)

    def __len__(self) -> int:
        return len(self._types)

    def __repr__(self) -> str:
        return f"Variables({', '.join(f'{name}: {kind}' for name, kind in self._types.items())})"

    def update(self, values: Mapping[str, object]) -> None:
        """Set several variables: all of them, or none if any value is wrong."""
        arrays = self.checked(values)
        with self._lock:
            if self._is_running():
                hint = "send the value through a stream"
                raise Error("a variable cannot be set in the middle of a run", hint=hint)
            self._machine.note_changes(arrays)
            for name, array in arrays.items():
                live = self._machine.variables[name]
                live[...] = array.reshape(live.shape)

    def checked(self, values: Mapping[str, object]) -> dict[str, Array]:
        """The values as their variables would hold them."""
        arrays = {}
        for name, value in values.items():
            wanted = self._type_of(name)
            arrays[name] = convert(value, wanted.dtype, f"the value for the variable `{name}`")
            if arrays[name].shape != wanted.shape:
                found = position(arrays[name].shape)
                raise Error(f"the variable `{name}` is {wanted}, but its value is shaped {found}")
        return arrays

    def _type_of(self, name: str) -> TensorType:
        if name not in self._types:
            hint = suggest(name, self._types, "variables")
            raise UnknownVariable(f"the program has no variable `{name}`", hint=hint)
        return self._types[name]
