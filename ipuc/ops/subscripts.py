"""NumPy's subscripts, `x[...]` and `x[...] <- value`, in terms of ops."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import takewhile
from typing import Any, NamedTuple

from ipuc.dtypes import DType, Shape
from ipuc.errors import Error
from ipuc.ops.checks import broadcast, stretches_to
from ipuc.ops.creation import counting
from ipuc.ops.definition import as_tensor
from ipuc.ops.dynamic import put_window
from ipuc.ops.indexing import check_indices, from_start, gather, put
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import expanded, reshaped, slice_, transpose, update_slice

_SCATTERING = 16
"""What it costs to find where a run of elements goes, in elements that are copied."""


class _Step(NamedTuple):
    """One move from a tensor toward a part of it, and the way to put a changed part back."""

    read: Callable[[Tensor], Tensor]
    write: Callable[[Tensor, Tensor], Tensor]
    copies: bool = True
    """Whether its part needs memory of its own, if a later step is to change it."""


def subscript(x: Tensor, items: Sequence[Any]) -> Tensor:
    """`x[items]`. An item is an integer, a slice, `...`, None, or a tensor or list of indices."""
    for step in _steps(x, items):
        x = step.read(x)
    return x


def overwritten(x: Tensor, levels: Sequence[Sequence[Any]], value: Any) -> Tensor:
    """`x`, with `value` broadcast over `x[levels[0]][levels[1]]...`."""
    steps: list[_Step] = []
    parts, run = [x], x.size
    for items in levels:
        run = math.gcd(run, _untouched(parts[-1], items))
        for step in _steps(parts[-1], items):
            steps.append(step)
            parts.append(step.read(parts[-1]))
    part, value = parts[-1], as_tensor(x.builder, value, x.dtype)
    if value.dtype is not x.dtype or not stretches_to(value.shape, part.shape):
        raise Error(f"this part of {x} is {part}, but the value is {value}")
    changed = expanded(value, part.shape)
    copies = [each.size for step, each in zip(steps, parts[1:], strict=True) if step.copies][:-1]
    is_small = part.size and part.size + part.size // run * _SCATTERING < sum(copies)
    if is_small and _may_scatter(levels):
        return _scattered(x, steps, changed, run)
    for step, whole in zip(reversed(steps), reversed(parts[:-1]), strict=True):
        changed = step.write(whole, changed)
    return changed


def _untouched(x: Tensor, items: Sequence[Any]) -> int:
    """The elements along the last axes, as far as those are taken whole."""
    own = [item for item in _spell_out(x, items) if item is not None]
    whole = [*takewhile(lambda item: isinstance(item, slice) and item == slice(None), own[::-1])]
    return math.prod(x.shape[x.rank - len(whole) :])


def _may_scatter(levels: Sequence[Sequence[Any]]) -> bool:
    """Whether there are indices, and only the last level may give one element several times."""
    *outer, last = ([i for i in items if isinstance(i, Tensor | list)] for items in levels)
    earlier = [each for indices in outer for each in indices]
    return bool(earlier or last) and all(type(i) is Tensor and not i.rank for i in earlier)


def _scattered(x: Tensor, steps: Sequence[_Step], part: Tensor, run: int) -> Tensor:
    """Each run of elements goes straight to its place, which the steps pick from all the places."""
    runs = x.size // run
    places = reshaped(counting(x, runs, DType.i64), (runs, 1))
    places = reshaped(expanded(places, (runs, run)), x.shape)
    for step in steps:
        places = step.read(places)
    firsts = slice_(reshaped(places, (part.size // run, run)), 0, 1, axis=1)
    indices = reshaped(firsts, () if firsts.size == 1 else (firsts.size,))
    table = put(reshaped(x, (runs, run)), indices, reshaped(part, (*indices.shape, run)))
    return reshaped(table, x.shape)


def _steps(x: Tensor, items: Sequence[Any]) -> list[_Step]:
    """First the slices, then the axes that come or go, and last the tensors of indices."""
    slices: dict[int, slice] = {}
    shape: list[int] = []
    indices: dict[int, Tensor] = {}
    axis = 0
    spelled_out = _spell_out(x, items)
    any_tensor = any(isinstance(item, Tensor) and item.rank for item in spelled_out)
    for item in spelled_out:
        if item is None:
            shape.append(1)
            continue
        extent = x.shape[axis]
        if isinstance(item, int) and not -extent <= item < extent:
            raise Error(f"index {item} is out of range for axis {axis} of {x}")
        if isinstance(item, slice):
            if item.step == 0:
                raise Error("a slice needs a step that is not 0")
            shape.append(len(range(extent)[item]))
            if item != slice(None):
                slices[axis] = item
        elif isinstance(item, int) and not any_tensor:
            slices[axis] = slice(item % extent, item % extent + 1)
        else:  # As in NumPy, an integer beside a tensor of indices is one too.
            indices[len(shape)] = as_tensor(x.builder, item)
            shape.append(extent)
        axis += 1
    steps = [*_slicings(x, slices), _reshaping(tuple(shape))]
    return steps + _gatherings(x, tuple(shape), indices, _are_neighbours(items))


def _are_neighbours(items: Sequence[Any]) -> bool:
    """Whether nothing stands between the indices. A `...` does, even if it stands for no axis."""
    places = [n for n, item in enumerate(items) if isinstance(item, int | list | Tensor)]
    return not places or places[-1] - places[0] == len(places) - 1


def _spell_out(x: Tensor, items: Sequence[Any]) -> list[Any]:
    """The items, with one for every axis, and tensors for lists."""
    spelled = [
        as_tensor(x.builder, each, None if each else DType.i32) if type(each) is list else each
        for each in items
    ]
    for item in spelled:
        if type(item) is bool or (isinstance(item, Tensor) and item.dtype is DType.bool):
            hint = "use `where(mask, x, 0)`"
            raise Error("a mask cannot be an index: the shape would depend on data", hint=hint)
        if isinstance(item, Tensor) and not item.dtype.is_integer:
            raise Error(f"indices must be integers, not {item}")
    ellipses = [place for place, item in enumerate(spelled) if item is ...]
    given = sum(item is not None and item is not ... for item in spelled)
    if len(ellipses) > 1:
        raise Error("a subscript can have only one `...`")
    if given > x.rank:
        raise Error(f"too many indices for {x}: {given}")
    place = ellipses[0] if ellipses else len(spelled)
    return [*spelled[:place], *[slice(None)] * (x.rank - given), *spelled[place + 1 :]]


def _slicings(x: Tensor, slices: dict[int, slice]) -> list[_Step]:
    """Axis by axis, a part goes back through a copy of all around it. A window needs none."""
    steps = [_slicing(at.start, at.stop, at.step or 1, axis) for axis, at in slices.items()]
    ranges = [range(x.shape[axis])[at] for axis, at in slices.items()]
    if len(steps) < 2 or not all(each and each.step == 1 for each in ranges):
        return steps

    def write(whole: Tensor, part: Tensor) -> Tensor:
        start = as_tensor(x.builder, [each.start for each in ranges], DType.i64)
        return put_window(whole, part, start, tuple(slices))

    return [_Step(lambda whole: reduce(lambda part, step: step.read(part), steps, whole), write)]


def _slicing(*where: int | None) -> _Step:
    return _Step(lambda x: slice_(x, *where), lambda x, part: update_slice(x, part, *where))


def _reshaping(shape: Shape) -> _Step:
    return _Step(lambda x: reshaped(x, shape), lambda x, part: reshaped(part, x.shape), False)


def _gathering(indices: Tensor, axis: int) -> _Step:
    return _Step(lambda x: gather(x, indices, axis), lambda x, part: put(x, indices, part, axis))


def _gatherings(
    x: Tensor, shape: Shape, indices: dict[int, Tensor], neighbours: bool
) -> list[_Step]:
    if len(indices) == 1 or all(each.rank == 0 for each in indices.values()):
        return [_gathering(each, axis) for axis, each in reversed(indices.items())]
    try:
        broadcast([each.shape for each in indices.values()], list(indices.values()))
    except Error as error:
        raise Error(f"a subscript {error.message}") from None
    # Several index together: their axes become one, in front unless they are neighbours.
    axes, steps = list(indices), []
    offsets = as_tensor(x.builder, 0, DType.i64)
    for axis, each in indices.items():
        check_indices(each, shape[axis])
        offsets = offsets * shape[axis] + from_start(each, shape[axis])
    others = [axis for axis in range(len(shape)) if axis not in indices]
    first = axes[0] if neighbours else 0
    order = others[:first] + axes + others[first:]
    if order != sorted(order):
        back = [order.index(axis) for axis in range(len(order))]
        steps.append(_Step(lambda x: transpose(x, order), lambda _, part: transpose(part, back)))
    merged = [shape[axis] for axis in others]
    merged.insert(first, math.prod(shape[axis] for axis in axes))
    return [*steps, _reshaping(tuple(merged)), _gathering(offsets, first)]
