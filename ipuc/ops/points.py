"""Point clouds, with a point to a row. Of equally near or far points, the first is chosen."""

import itertools
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from ipuc.dtypes import Array, DType, TensorType
from ipuc.errors import Error
from ipuc.loops.code import Code
from ipuc.loops.index import Index, Indices, chunks, count
from ipuc.loops.instructions import Expr
from ipuc.loops.lanes import combine_leading, fold
from ipuc.ops.arithmetic import add, cast, detach, mul, nop, to_dtype, widen
from ipuc.ops.checks import FLOATS, INTEGERS, require
from ipuc.ops.creation import filled
from ipuc.ops.definition import as_tensor, composite, primitive
from ipuc.ops.elementwise import widened
from ipuc.ops.indexing import clamped_array, clamped_index, take
from ipuc.ops.logic import demand
from ipuc.ops.lowering import Procedure, Source, Workshop
from ipuc.ops.parameters import Apart, Exact, Ints
from ipuc.ops.random import random_uniform
from ipuc.ops.sorting import searchsorted
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import concat, flatten, reshaped, slice_, swapaxes, transpose

_VECTORS = 4
"""How many to work on at once, so that one sum's latency is hidden."""
_MOST_UNROLLED = 8
_NO_INDEX = DType.i32.limits[1]


def _distances(columns: Array, point: Array) -> Array:
    """Squared, and added up in the order of the generated code, so that both break ties alike."""
    total = np.zeros(columns.shape[1], widened(columns).dtype)
    for row, coordinate in zip(widened(columns), widened(point), strict=True):
        total += np.square(row - coordinate)
    return total


def _distance(
    code: Code, dtype: DType, lanes: int, dimensions: int, offset: Callable[[Index], Expr]
) -> Expr:
    total = code.cell(code.constant(0, dtype.wide, lanes))
    few = dimensions <= _MOST_UNROLLED
    for axis in map(Index, range(dimensions)) if few else count(code, dimensions):
        total.value += offset(axis) * offset(axis)
    return total.value


def _require_points(columns: Tensor, rank: int, *indices: Tensor) -> None:
    require(FLOATS, columns)
    require(INTEGERS, *indices, role="indices")
    if columns.rank != rank or not 0 < columns.shape[-1] <= _NO_INDEX:
        raise Error(f"needs {rank} axes, with points along the last, but was given {columns}")


@primitive("farthest_points(f32[2, 3, 21], [0, 5], 7)")
def farthest_points(columns: Tensor, first: Apart, picks: int) -> TensorType:
    """What `fps` is built on: picks from each `[dimensions, points]`, starting at its `first`."""
    _require_points(columns, 3, first)
    if first.shape != columns.shape[:1] or picks < 0:
        raise Error(f"cannot make {picks} picks from {columns}, starting at {first}")
    return TensorType(DType.i32, (columns.shape[0], picks))


@farthest_points.evaluates
def _(columns: Array, first: Array, picks: int) -> Array:
    found = np.zeros((len(columns), picks), np.int32)
    for cloud, pick, row in zip(
        columns, clamped_array(first, columns.shape[2]), found, strict=True
    ):
        nearest = np.full(columns.shape[2], np.inf)
        for turn in range(picks):
            row[turn] = pick
            nearest = np.fmin(nearest, _distances(cloud, cloud[:, pick]))
            pick = nearest.argmax()
    return found


@farthest_points.lowers
def _(_: TensorType, columns: Source, first: Source, picks: int) -> Procedure:
    (clouds, dimensions, size), dtype = columns.type.shape, columns.type.dtype

    def run(shop: Workshop, at: Indices) -> None:
        code, nearest = shop.code, shop.scratch(dtype.wide, size)
        width = min(_VECTORS * code.target.lanes(dtype), size)
        for start, lanes in chunks(code, size, width):
            nearest[start + Index.lanes(lanes)] = code.constant(np.inf, dtype.wide)
        pick = code.cell(clamped_index(first[at], size).value(code))
        for turn in count(code, picks):
            latest = Index.below(size, pick.value)
            shop.store((*at, turn), latest.value_as(code, DType.i32))
            most = code.cell(code.constant(0, dtype.wide, width))
            for start, lanes in chunks(code, size, width):
                place = start + Index.lanes(lanes)

                def offset(axis: Index, place: Index = place, latest: Index = latest) -> Expr:
                    return columns[(*at, axis, place)] - columns[(*at, axis, latest)]

                lowered = nearest[place].at_most(_distance(code, dtype, lanes, dimensions, offset))
                nearest[place] = lowered
                most.value = combine_leading(most.value, lowered, Expr.at_least)
            farthest = fold(most.value, Expr.at_least)
            found = code.cell(code.constant(_NO_INDEX, DType.i32, width))
            for start, lanes in chunks(code, size, width):
                place = start + Index.lanes(lanes)
                own = nearest[place].eq(farthest).select(place.value_as(code, DType.i32), _NO_INDEX)
                found.value = combine_leading(found.value, own, Expr.at_most)
            pick.value = fold(found.value, Expr.at_most).to(DType.i64)

    return Procedure((clouds,), run, picks * size * (dimensions + 2) / 8)


@composite("fps(f32[30, 3], [0, 9, 9, 12, 30], ratio=0.3)")
def fps(
    src: Tensor,
    ptr: Ints | None = None,
    ratio: float = 0.5,
    random_start: bool = False,
    seed: Exact | None = None,
) -> Tensor:
    """Farthest point sampling: `i32` rows of `src`, each the farthest from those before it.

    `ptr` has the bounds of segments, by default of one. Each in turn gives `ceil(rows * ratio)`,
    computed in `f32`, and starts with its first row or a random one.
    """
    require(FLOATS, src)
    if src.rank != 2:
        raise Error(f"needs a matrix of points, but was given {src}")
    ptr = (0, src.shape[0]) if ptr is None else ptr
    if len(ptr) < 2 or any(a > b for a, b in itertools.pairwise((0, *ptr, src.shape[0]))):
        raise Error(f"needs two or more rising bounds within {src} for `ptr`, not {list(ptr)}")
    if not 0 < ratio <= 1:
        raise Error(f"needs a `ratio` above 0 and at most 1, not {ratio}")
    if seed is not None and not random_start:
        raise Error("takes a `seed` only with random_start=true")
    starts, sizes = np.array(ptr[:-1], np.int32), np.diff(ptr).astype(np.int32)
    wanted = np.minimum(np.ceil(sizes.astype(np.float32) * np.float32(ratio)), sizes).astype(int)
    firsts = filled(src, 0, TensorType(DType.i32, sizes.shape))
    if random_start:
        (drawn,) = random_uniform.apply(src.builder, TensorType(DType.f64, sizes.shape), seed=seed)
        firsts = cast(mul(drawn, sizes), DType.i32)
    # Segments of like sizes share one shape, by repeating their last points.
    groups = defaultdict(list)
    for segment in np.flatnonzero(sizes):
        groups[int(sizes[segment]).bit_length()].append(segment)
    parts, places = [filled(src, 0, TensorType(DType.i32, (0,)))], np.zeros_like(starts)
    for group in map(np.array, groups.values()):
        rows = starts[group, None] + np.minimum(
            np.arange(sizes[group].max()), sizes[group, None] - 1
        )
        columns = nop(swapaxes(take(widen(detach(src)), rows.astype(np.int32)), 1, 2))
        picks = farthest_points(columns, take(firsts, group), int(wanted[group].max()))
        places[group] = sum(part.size for part in parts) + np.arange(len(group)) * picks.shape[1]
        parts.append(flatten(add(picks, starts[group, None])))
    chosen = np.concatenate([place + np.arange(n) for place, n in zip(places, wanted, strict=True)])
    return take(concat(parts), as_tensor(src.builder, chosen, DType.i32))


@primitive("nearest_between(f32[4, 3], f32[3, 21], [0, 5, 20, 3], [20, 6, 20, 9])")
def nearest_between(x: Tensor, columns: Tensor, first: Apart, last: Apart) -> TensorType:
    """What `nearest` is built on: for each row, the nearest column from its `first` to `last`."""
    _require_points(columns, 2, first, last)
    require(FLOATS, x, columns)
    if x.shape[1:] != columns.shape[:1] or not first.shape == last.shape == x.shape[:1]:
        raise Error(f"cannot search {columns} for {x}, from {first} to {last}")
    return TensorType(DType.i32, x.shape[:1])


@nearest_between.evaluates
def _(x: Array, columns: Array, *bounds: Array) -> list[int]:
    found = []
    for point, first, last in zip(
        x, *(clamped_array(b, columns.shape[1]) for b in bounds), strict=True
    ):
        distances = _distances(columns[:, first : max(first, last) + 1], point)
        found.append(first + np.fmin(distances, np.inf).argmin())
    return found


@nearest_between.lowers
def _(type: TensorType, x: Source, columns: Source, *bounds: Source) -> Procedure:
    (dimensions, size), dtype = columns.type.shape, columns.type.dtype

    def run(shop: Workshop, at: Indices) -> None:
        code = shop.code
        width = min(_VECTORS * code.target.lanes(dtype), size)
        first, last = (clamped_index(each[at], size).value(code) for each in bounds)
        low, high = first.to(DType.i32), last.to(DType.i32)
        least, found = (
            code.cell(code.constant(np.inf, dtype.wide, width)),
            code.cell(low.spread(width)),
        )
        for start in code.loop(first, last + 1, width, surely_runs=False):
            place = Index.below(size - width + 1, start.at_most(size - width)) + Index.lanes(width)

            def offset(axis: Index, place: Index = place) -> Expr:
                return columns[(axis, place)] - x[(*at, axis)]

            distance = _distance(code, dtype, width, dimensions, offset)
            own = place.value_as(code, DType.i32)
            is_nearer = (distance < least.value) & (own >= low) & (own <= high)
            least.value = is_nearer.select(distance, least.value)
            found.value = is_nearer.select(own, found.value)
        winners = least.value.eq(fold(least.value, Expr.at_most))
        shop.store(at, fold(winners.select(found.value, _NO_INDEX), Expr.at_most))

    return Procedure(type.shape, run, size * (dimensions + 2) / 8 + 20)


@composite(
    "nearest(f32[9, 3], f32[70, 3])", "nearest(f32[4], f32[5], [2, 0, 0, 2], [0, 0, 1, 2, 2])"
)
def nearest(
    x: Tensor, y: Tensor, batch_x: Apart | None = None, batch_y: Apart | None = None
) -> Tensor:
    """For each point of `x`, the `i32` index of the nearest point of `y` in the same batch.

    `batch_y` must be sorted, and hold each number in `batch_x`. One that is left out is all 0.
    """
    require(FLOATS, x, y)
    if not 1 <= x.rank <= 2 or x.shape[1:] != y.shape[1:] or not y.rank or not y.shape[0]:
        raise Error(f"needs vectors or matrices of like points, but was given {x} and {y}")
    batch_x, batch_y = _batches(x, batch_x), _batches(y, batch_y)
    later = slice_(batch_y, 1)
    demand(slice_(batch_y, 0, -1) <= later, later, "`batch_y` is not sorted: {} comes too late")
    first, end = (searchsorted(batch_y, batch_x, side) for side in ("left", "right"))
    demand(first < end, batch_x, "batch {} has points in `x`, but none in `y`")
    x, y = (widen(detach(p if p.rank == 2 else reshaped(p, (p.size, 1)))) for p in (x, y))
    return nearest_between(x, nop(transpose(y)), first, end - 1)


def _batches(points: Tensor, given: Tensor | None) -> Tensor:
    if given is None:
        return filled(points, 0, TensorType(DType.i64, points.shape[:1]))
    require(INTEGERS, given, role="batches")
    if given.shape != points.shape[:1]:
        raise Error(f"needs a batch for each point of {points}, but was given {given}")
    return to_dtype(given, DType.i64)
