"""Calls of `remote_load` and `remote_store`.

An entry that a variable lives in is reached through that variable, so that gradients and `train`
see the access. A tree of `if`s picks the variable, and folds away where the offset is a constant.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ipuc.dtypes import DType
from ipuc.ir.declarations import RemoteBuffer, Variable
from ipuc.ops import control, state
from ipuc.ops.creation import zeros
from ipuc.ops.definition import Definition, as_tensor, natural_dtype, split_operands
from ipuc.ops.indexing import from_start, put, take
from ipuc.ops.parameters import Pending, bind
from ipuc.ops.remote import check_offsets, entries_at, remote_load, remote_put, remote_take
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import flatten, reshaped
from ipuc.text.scope import Scope
from ipuc.text.values import NOTHING, to_typed, within_limits

_Access = Callable[[Variable | None], list[Tensor]]
"""Builds the access to one entry: a variable's, or one that has none."""


def access(scope: Scope, op: Definition, positional: list[Any], named: dict[str, Any]) -> Any:
    builder, arguments = scope.builder, bind(op.name, op.parameters, positional, named)
    buffer, offset = arguments["buffer"], arguments["offset"]
    if type(offset) is Pending:
        dtype = natural_dtype(offset.values, exact=buffer.entries > DType.i32.limits[1])
        offset = arguments["offset"] = as_tensor(builder, offset.values, dtype)
    if type(x := arguments.get("x")) is Pending:
        wanted = buffer.type._replace(shape=(*offset.shape, *buffer.entry.shape))
        arguments["x"] = to_typed(builder, x.values, wanted, f"an entry of `{buffer.name}`")
    op.infer(*split_operands(arguments), ())
    within_limits(entries_at(buffer, offset))
    residents = scope.program.residents(buffer)
    if not residents:
        found = op.apply(builder, **arguments)
    else:
        check_offsets(arguments.pop("buffer"), offset)
        entries = _Entries(buffer, residents)
        found = entries.load(**arguments) if op is remote_load else entries.store(**arguments)
    return found[0] if found else NOTHING


class _Entries:
    def __init__(self, buffer: RemoteBuffer, residents: dict[int, Variable]) -> None:
        self._buffer, self._residents = buffer, residents

    def load(self, offset: Tensor) -> list[Tensor]:
        builder, type = offset.builder, entries_at(self._buffer, offset)
        if offset.rank:
            offsets = flatten(offset)
            rows = type._replace(shape=(offset.size, *self._buffer.entry.shape))

            def trip(i: Tensor, so_far: list[Tensor]) -> list[Tensor]:
                return [put(so_far[0], i, *self.load(take(offsets, i)))]

            (loaded,) = control.build_repeat(builder, offset.size, zeros.apply(builder, rows), trip)
            return [reshaped(loaded, type.shape)]

        def load(variable: Variable | None) -> list[Tensor]:
            if variable is None:
                return [remote_take(self._buffer, offset)]
            return state.read.apply(builder, variable)

        return self._pick(offset, zeros.apply(builder, type), load)

    def store(self, offset: Tensor, x: Tensor, add: bool) -> list[Tensor]:
        builder = offset.builder
        if offset.rank:
            offsets, rows = flatten(offset), reshaped(x, (offset.size, *self._buffer.entry.shape))

            def trip(i: Tensor, _: list[Tensor]) -> list[Tensor]:
                return self.store(take(offsets, i), take(rows, i), add)

            return control.build_repeat(builder, offset.size, [], trip)

        def store(variable: Variable | None) -> list[Tensor]:
            if variable is None:
                return remote_put.apply(builder, self._buffer, offset, x, add)
            value = state.read.apply(builder, variable)[0] + x if add else x
            return state.write.apply(builder, variable, value)

        return self._pick(offset, [], store)

    def _pick(self, offset: Tensor, firsts: Sequence[Tensor], access: _Access) -> list[Tensor]:
        builder, place = offset.builder, from_start(offset, self._buffer.entries)

        def among(start: int, end: int) -> list[Tensor]:
            inside = [each for each in sorted(self._residents) if start <= each < end]
            if not inside or end - start == 1:
                return access(self._residents.get(start))
            middle = max(inside[len(inside) // 2], start + 1)
            below = control.build_region(builder, firsts, lambda _: among(start, middle))
            above = control.build_region(builder, firsts, lambda _: among(middle, end))
            operands = [place < middle, *firsts]
            return control.add_block(builder, control.if_, operands, {}, below, above)

        return among(0, self._buffer.entries)
