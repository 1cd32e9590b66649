"""What replicas do together. [parallel.md](parallel.md#replicas) shows these in use.

A collective works within each group of `group_size` replicas that are `stride` apart; by default,
among all. Given a list of tensors, it gives a list, and sends them together. Sums go in the order
of the replicas, so every replica gets the same bits, on any number of machines.
"""

from collections.abc import Sequence
from typing import Any, Literal

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error
from ipuc.groups import Grouping
from ipuc.ops.checks import BOOLEANS, FLOATS, NUMBERS, axis_of, replaced, require
from ipuc.ops.definition import Gradients, composite, structural
from ipuc.ops.indexing import take
from ipuc.ops.padding import bordered
from ipuc.ops.parameters import Apart
from ipuc.ops.reductions import all_, any_, max_, mean, min_, prod, sum_
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import flatten, reshaped, slice_, transpose

Operator = Literal["add", "mean", "mul", "min", "max", "and", "or"]
Tensors = tuple[Apart, ...] | Apart

_REDUCTIONS = {
    "add": (sum_, NUMBERS),
    "mean": (mean, FLOATS),
    "mul": (prod, NUMBERS),
    "min": (min_, NUMBERS),
    "max": (max_, NUMBERS),
    "and": (all_, BOOLEANS),
    "or": (any_, BOOLEANS),
}
_SMALL = 1 << 16
"""Bytes. To gather this much costs less than to exchange twice."""


@structural()
def replica_index() -> TensorType:
    """The number of this replica, from 0. `replica_count()` is known at compile time."""
    return TensorType(DType.i32)


@structural()
def exchange(
    x: Tensors, scatter: bool = False, group_size: int | None = None, stride: int = 1
) -> list[TensorType]:
    """What the other collectives are built on: row `k` of the result is the `x` of member `k`.

    With `scatter`, each `x` is flattened and cut into equal pieces, and a member gets only its own.
    """
    size, types = group_size or 1, []
    for dtype, shape in (each.type for each in _listed(x)):
        piece, left = divmod(TensorType(dtype, shape).size, size)
        if scatter and left:
            raise Error(f"cannot cut {TensorType(dtype, shape)} into {size} equal pieces")
        types.append(TensorType(dtype, (size, piece) if scatter else (size, *shape)))
    return types


@exchange.differentiates
def _(g: Any, y: Any, x: Tensors, scatter: bool, group_size: int | None, stride: int) -> Gradients:
    gradients: list[Tensor | None] = []
    returned = _exchanged(_listed(g), True, Grouping(group_size or 1, stride))
    for pieces, each in zip(returned, _listed(x), strict=True):
        if each.dtype.has_gradient:
            gradients.append(reshaped(pieces if scatter else sum_(pieces, 0), each.shape))
        else:
            gradients.append(None)
    return gradients


def grouping_of(attributes: Any) -> Grouping:
    return Grouping(attributes["group_size"] or 1, attributes["stride"])


def _listed(x: Any) -> list[Tensor]:
    if not x:
        raise Error("needs at least one tensor")
    return list(x) if isinstance(x, tuple) else [x]


def _exchanged(tensors: Sequence[Tensor], scatter: bool, grouping: Grouping) -> list[Tensor]:
    if grouping.size == 1:
        return [reshaped(x, (1, x.size) if scatter else (1, *x.shape)) for x in tensors]
    return exchange.apply(tensors[0].builder, list(tensors), scatter, *grouping)


def _reduced(rows: Sequence[Tensor], op: Operator) -> list[Tensor]:
    return [_REDUCTIONS[op][0](each, 0) for each in rows]


def _in_pieces(x: Tensor, count: int) -> Tensor:
    return bordered(flatten(x), [(0, -x.size % count)], x.dtype.numpy.type(0).item())


def _reduced_pieces(tensors: Sequence[Tensor], op: Operator, grouping: Grouping) -> list[Tensor]:
    padded = [_in_pieces(x, grouping.size) if x.size % grouping.size else x for x in tensors]
    return _reduced(_exchanged(padded, True, grouping), op)


def from_pieces(pieces: Tensor, like: TensorType) -> Tensor:
    """The tensor whose flat, padded pieces these are."""
    flat = flatten(pieces)
    return reshaped(slice_(flat, 0, like.size) if flat.size > like.size else flat, like.shape)


def own_piece(x: Tensor, grouping: Grouping) -> Tensor:
    """The piece of `x` that `reduce_scatter` gives to this replica."""
    return replicated_slice(_in_pieces(x, grouping.size), 0, *grouping)


@composite()
def all_reduce(
    x: Tensors, op: Operator = "add", group_size: int | None = None, stride: int = 1
) -> list[Tensor]:
    """The members' values, combined element by element."""
    tensors, grouping = _listed(x), Grouping(group_size or 1, stride)
    for each in tensors:
        require(_REDUCTIONS[op][1], each)
    if grouping.size == 1 or grouping.size * sum(each.type.nbytes for each in tensors) <= _SMALL:
        return _reduced(_exchanged(tensors, False, grouping), op)
    gathered = _exchanged(_reduced_pieces(tensors, op, grouping), False, grouping)
    return [from_pieces(*pair) for pair in zip(gathered, (x.type for x in tensors), strict=True)]


@composite()
def reduce_scatter(
    x: Tensors, op: Operator = "add", group_size: int | None = None, stride: int = 1
) -> list[Tensor]:
    """This member's piece of what `all_reduce` gives, flattened and padded to equal pieces."""
    for each in _listed(x):
        require(_REDUCTIONS[op][1], each)
    return _reduced_pieces(_listed(x), op, Grouping(group_size or 1, stride))


@composite()
def all_gather(
    x: Tensors,
    axis: int = 0,
    output_shape: Literal["concat", "new_axis"] = "concat",
    group_size: int | None = None,
    stride: int = 1,
) -> list[Tensor]:
    """The members' values, joined along an axis or stacked on a new one. Scalars are stacked."""

    def joined(rows: Tensor, each: Tensor) -> Tensor:
        stacks = output_shape == "new_axis" or not each.rank
        at = axis_of(rows if stacks else each, axis)
        moved = transpose(rows, (*range(1, at + 1), 0, *range(at + 1, rows.rank))) if at else rows
        if stacks:
            return moved
        return reshaped(moved, replaced(each.shape, at, rows.shape[0] * each.shape[at]))

    tensors = _listed(x)
    parts = _exchanged(tensors, False, Grouping(group_size or 1, stride))
    return [*map(joined, parts, tensors, strict=True)]


@composite()
def replicated_slice(
    x: Tensor, axis: int = 0, group_size: int | None = None, stride: int = 1
) -> Tensor:
    """Member `k` keeps the `k`th of equal slices of its own `x`. Nothing is sent."""
    axis, size = axis_of(x, axis), group_size or 1
    if x.shape[axis] % size:
        raise Error(f"cannot cut axis {axis} of {x} into {size} equal slices")
    (replica,) = replica_index.apply(x.builder)
    slices = reshaped(x, replaced(x.shape, axis, size, x.shape[axis] // size))
    return take(slices, replica // stride % size, axis)


COLLECTIVES = (all_reduce, reduce_scatter, all_gather, exchange)
GROUPED = (*COLLECTIVES, replicated_slice)
"""Only the program around these knows their default group."""
