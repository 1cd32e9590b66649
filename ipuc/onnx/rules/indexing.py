"""Gathers and scatters."""

import math
from typing import Literal

from ipuc.dtypes import DType
from ipuc.errors import Error
from ipuc.onnx.rule import Site, rule
from ipuc.ops import ops
from ipuc.ops.arithmetic import to_dtype
from ipuc.ops.checks import axis_of, replaced
from ipuc.ops.indexing import check_indices, counting_along, from_start
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import expanded, reshaped, with_rank

Reduction = Literal["none", "add", "mul", "min", "max"]


@rule("Gather")
def _(site: Site, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    extent, known = x.shape[axis_of(x, axis)], site.builder.constants.get(indices.value)
    is_safe = known is not None and ((known >= -extent) & (known < extent)).all()
    return ops.take(x, indices, axis) if is_safe else ops.gather(x, indices, axis)


@rule("GatherElements")
def _(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    check_indices(indices, x.shape[axis_of(x, axis)])
    return ops.take_elements(x, indices, axis)


def _scattered(x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: str) -> Tensor:
    return ops.put_elements(x, indices, updates, axis, "sum" if reduction == "add" else reduction)


@rule("Scatter", "ScatterElements")
def _(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: Reduction = "none"
) -> Tensor:
    check_indices(indices, x.shape[axis_of(x, axis)])
    return _scattered(x, indices, updates, axis, reduction)


def _as_rows(x: Tensor, indices: Tensor, batch_dims: int) -> tuple[Tensor, Tensor]:
    """`x` with the axes that are indexed made one, and the row that each tuple of indices means."""
    count = batch_dims + (indices.shape[-1] if indices.rank else x.rank + 1)
    if count > x.rank or indices.shape[:batch_dims] != x.shape[:batch_dims]:
        raise Error(f"it cannot index {x} with {indices}")
    rows = ops.full.apply(
        x.builder, indices.type._replace(dtype=DType.i64, shape=indices.shape[:-1]), 0
    )[0]
    for axis, extent in enumerate(x.shape[:count]):
        if axis < batch_dims:
            index = counting_along(rows, axis, DType.i64)
        else:
            index = ops.take(indices, axis - batch_dims, -1)
            check_indices(index, extent)
        rows = rows * extent + from_start(index, extent)
    return reshaped(x, (math.prod(x.shape[:count]), *x.shape[count:])), rows


@rule("GatherND")
def _(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    return ops.take(*_as_rows(x, indices, batch_dims))


@rule("ScatterND")
def _(x: Tensor, indices: Tensor, updates: Tensor, reduction: Reduction = "none") -> Tensor:
    table, rows = _as_rows(x, indices, 0)
    if reduction in ("none", "add"):
        return reshaped(ops.put(table, rows, updates, add=reduction == "add"), x.shape)
    updates = ops.reshape(updates, (rows.size, *table.shape[1:]))
    rows = expanded(reshaped(rows, (rows.size,) + (1,) * (table.rank - 1)), updates.shape)
    return reshaped(_scattered(table, rows, updates, 0, reduction), x.shape)


@rule("TensorScatter")
def _(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    mode: Literal["linear", "circular"] = "linear",
    axis: int = -2,
) -> Tensor:
    axis = axis_of(update, axis)
    places = counting_along(update, axis, DType.i64)
    if starts is not None:
        places += ops.reshape(starts, (starts.size,) + (1,) * (update.rank - 1))
    if mode == "circular":
        places = ops.mod(places, cache.shape[axis_of(cache, axis)])
    return ops.scatter(cache, expanded(places, update.shape), update, axis)


@rule("OneHot")
def _(indices: Tensor, depth: float, values: Tensor, axis: int) -> Tensor:
    """An index that is out of range gives a row that is all off."""
    axis, count = axis_of(indices, axis, indices.rank + 1), int(depth)
    chosen = from_start(ops.expand_dims(to_dtype(indices, DType.i64), axis), count)
    classes = counting_along(expanded(chosen, replaced(chosen.shape, axis, count)), axis, DType.i64)
    return ops.where(ops.equal(chosen, classes), ops.take(values, 1), ops.take(values, 0))


def reversed_within(x: Tensor, lengths: Tensor, time_axis: int, batch_axis: int) -> Tensor:
    """Each sequence of a batch turned round, without its padding."""
    time = counting_along(x, time_axis, DType.i64)
    shape = (x.shape[batch_axis],) + (1,) * (x.rank - 1 - batch_axis)
    lengths = ops.reshape(to_dtype(lengths, DType.i64), shape)
    sources = ops.where(time < lengths, lengths - 1 - time, time)
    return ops.take_along_axis(x, with_rank(sources, x.rank), time_axis)


@rule("ReverseSequence")
def _(x: Tensor, lengths: Tensor, time_axis: Literal[0, 1], batch_axis: Literal[0, 1]) -> Tensor:
    return reversed_within(x, lengths, axis_of(x, time_axis), axis_of(x, batch_axis))
