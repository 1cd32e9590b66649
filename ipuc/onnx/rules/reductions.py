"""Reductions, scans and sorting."""

from collections.abc import Callable

from ipuc.dtypes import DType
from ipuc.onnx.rule import Ints, Site, rule
from ipuc.ops import ops
from ipuc.ops.arithmetic import to_dtype
from ipuc.ops.checks import axes_of, axis_of
from ipuc.ops.creation import filled
from ipuc.ops.indexing import counting_along
from ipuc.ops.padding import bordered
from ipuc.ops.tensor import Tensor

_Reduce = Callable[[Tensor, Ints, bool], Tensor]


def _reduction(name: str, reduce: _Reduce, needs_floats: bool = False) -> None:
    @rule(f"Reduce{name}")
    def _(
        x: Tensor, axes: Ints | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        axes = axes or ([] if noop_with_empty_axes else [*range(x.rank)])
        wide = ops.cast(x, DType.f64) if needs_floats and not x.dtype.is_float else x
        return to_dtype(reduce(wide, axes, bool(keepdims)), x.dtype)


def _extreme(reduce: _Reduce, side: int) -> _Reduce:
    """Of no elements, it is the type's limit."""

    def or_limit(x: Tensor, axes: Ints, keepdims: bool) -> Tensor:
        empty = [axis for axis in axes_of(x, tuple(axes)) if not x.shape[axis]]
        shape = tuple(1 if axis in empty else extent for axis, extent in enumerate(x.shape))
        limits = filled(x, x.dtype.limits[side], x.type._replace(shape=shape)) if empty else x
        return reduce(limits, axes, keepdims)

    return or_limit


for _name in ("Sum", "Prod", "L1", "SumSquare"):
    _reduction(_name, getattr(ops, _name.lower()))
for _name in ("Mean", "L2", "LogSum", "LogSumExp"):
    _reduction(_name, getattr(ops, _name.lower()), needs_floats=True)
_reduction("Max", _extreme(ops.max, 0))
_reduction("Min", _extreme(ops.min, 1))


def _place(name: str) -> None:
    @rule(name)
    def _(x: Tensor, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        searched = ops.flip(x, axis) if select_last_index else x
        found: Tensor = getattr(ops, name.lower())(searched, axis, bool(keepdims))
        return ops.cast(x.shape[axis] - 1 - found if select_last_index else found, DType.i64)


_place("ArgMax")
_place("ArgMin")


@rule("CumSum")
def _(x: Tensor, axis: int, reverse: int, exclusive: int) -> Tensor:
    return ops.cumsum(x, axis, bool(reverse), bool(exclusive))


@rule("CumProd")
def _(x: Tensor, axis: int, reverse: int, exclusive: int) -> Tensor:
    x, axis = ops.flip(x, axis) if reverse else x, axis_of(x, axis)
    if exclusive:
        x = bordered(x, [(1, -1) if each == axis else (0, 0) for each in range(x.rank)], 1)
    return ops.flip(ops.cumprod(x, axis), axis) if reverse else ops.cumprod(x, axis)


@rule("TopK")
def _(site: Site, x: Tensor, k: int, axis: int, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    values, indices = ops.topk.apply(site.builder, x, k, axis, bool(largest), bool(sorted))
    return [values, ops.cast(indices, DType.i64)]


def first_greatest(x: Tensor, axis: int) -> Tensor:
    chosen = ops.equal(counting_along(x, axis_of(x, axis)), ops.argmax(x, axis, keepdims=True))
    return ops.cast(chosen, x.dtype)
