"""A machine's variables as the host sees them."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from ipuc.arrays import convert, position
from ipuc.bundle.signature import Machine
from ipuc.dtypes import Array, TensorType
from ipuc.errors import Error
from ipuc.runtime.feeding.streams import suggest
from ipuc.runtime.memory import assign, value_of


class UnknownVariable(Error, KeyError):
    """A name that is no variable's. As a `KeyError`, it is what users of a mapping expect."""


class Variables(Mapping[str, Array]):
    """Reading gives a read-only snapshot; writing converts the value, and checks its shape.

    A value has a leading axis for the replicas if they differ. Only the first rank gets all of it.
    """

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
            copies = [value_of(live, shape) for live in self._machine.variables[name]]
        snapshot = copies[0] if self._agree(copies) else self._stacked(copies)
        snapshot.flags.writeable = False
        return snapshot

    def _agree(self, copies: Sequence[Array]) -> bool:
        if self._machine.signature.share.replicas == 1:
            return True
        digests = {hashlib.blake2b(np.ravel(each).view(np.uint8).data).digest() for each in copies}
        return len(set().union(*self._machine.ranks.everyones(digests))) == 1

    def _stacked(self, copies: Sequence[Array]) -> Array:
        return np.concatenate(self._machine.ranks.gathered(np.stack(copies)))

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
                each = self._machine.signature.per_replica(name, self._types[name], array)
                for live, own in zip(self._machine.variables[name], each, strict=True):
                    assign(live, own)

    def checked(self, values: Mapping[str, object]) -> dict[str, Array]:
        """The values as their variables would hold them."""
        arrays = {}
        for name, value in values.items():
            wanted = self._type_of(name)
            arrays[name] = convert(value, wanted.dtype, f"the value for the variable `{name}`")
            if arrays[name].shape != wanted.shape:
                self._check_rows(name, arrays[name])
        return arrays

    def _check_rows(self, name: str, array: Array) -> None:
        """It may have a row for each replica, or for each of the variable's groups."""
        signature, wanted = self._machine.signature, self._types[name]
        replicas, grouping = signature.share.replicas, signature.groupings.get(name)
        counts = {replicas, replicas // grouping.size if grouping else replicas} - {1}
        if array.shape not in [(count, *wanted.shape) for count in counts]:
            each = f" on each of {replicas} replicas" * (replicas > 1)
            found = position(array.shape)
            raise Error(f"the variable `{name}` is {wanted}{each}, but its value is shaped {found}")
        if name in signature.deciding and len({row.tobytes() for row in array}) > 1:
            reason = "it decides whether they reach a collective or a transfer"
            raise Error(f"the variable `{name}` must be the same on all replicas: {reason}")

    def _type_of(self, name: str) -> TensorType:
        if name not in self._types:
            hint = suggest(name, self._types, "variables")
            raise UnknownVariable(f"the program has no variable `{name}`", hint=hint)
        return self._types[name]
