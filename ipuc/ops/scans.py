"""Running totals. Without an `axis`, they run along `flatten(x)`."""

import math
from collections.abc import Iterator

import numpy as np

from ipuc.dtypes import Array, TensorType
from ipuc.errors import Error
from ipuc.loops.code import Code
from ipuc.loops.index import Index, Indices, chunks, count
from ipuc.loops.instructions import Expr
from ipuc.ops.arithmetic import to_dtype, where
from ipuc.ops.checks import NUMBERS, axis_of, replaced, require
from ipuc.ops.creation import filled
from ipuc.ops.definition import Gradients, Standardised, composite, primitive
from ipuc.ops.elementwise import widened
from ipuc.ops.indexing import counting_along, in_blocks
from ipuc.ops.logic import equal
from ipuc.ops.lowering import Procedure, Source, Workshop
from ipuc.ops.parameters import Exact
from ipuc.ops.reductions import sum_
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import concat, flatten, reshaped, slice_, update_slice

_BLOCK = 1 << 13
_BLOCK_OF_ROWS = 1 << 8
_COLUMNS_PER_TASK = 64
_PLENTY_OF_TASKS = 16


@primitive(
    "blocked_cumsum(f32[2, 7], f32[2, 3], axis=1, block=3)",
    "blocked_cumsum(f32[5, 3], f32[2, 3], axis=0, block=4, reverse=true, exclusive=true)",
)
def blocked_cumsum(
    x: Tensor, starts: Exact, axis: int, block: int, reverse: bool = False, exclusive: bool = False
) -> Standardised:
    """`cumsum` within each `block` elements along an axis, on top of that block's start."""
    require(NUMBERS, x)
    axis = axis_of(x, axis)
    if block < 1:
        raise Error(f"needs a block of at least 1, but was given {block}")
    if starts.shape != (wanted := _starts_type(x, axis, block).shape):
        raise Error(f"needs starts of shape {list(wanted)} for {x}, but was given {starts}")
    if starts.dtype.is_float and not x.dtype.is_float:
        raise Error(f"cannot start the sums of {x} from {starts}")
    return Standardised(x.type, axis=axis, block=min(block, max(x.shape[axis], 1)))


def _starts_type(x: Tensor, axis: int, block: int) -> TensorType:
    return TensorType(x.dtype.wide, replaced(x.shape, axis, -(-x.shape[axis] // block)))


@blocked_cumsum.evaluates
def _(x: Array, starts: Array, axis: int, block: int, reverse: bool, exclusive: bool) -> Array:
    totals = np.moveaxis(x, axis, 0).astype(x.dtype if x.dtype.kind in "iu" else np.float64)
    for number, start in enumerate(np.moveaxis(starts, axis, 0)):
        part = totals[number * block : (number + 1) * block][:: -1 if reverse else 1]
        sums = np.cumsum(np.concatenate([start[None].astype(part.dtype), part]), 0, part.dtype)
        part[...] = sums[:-1] if exclusive else sums[1:]
    return np.moveaxis(totals, 0, axis)


@blocked_cumsum.differentiates
def _(
    g: Tensor, y: Tensor, x: Tensor, starts: Tensor, axis: int, block: int, *modes: bool
) -> Gradients:
    reverse, exclusive = modes
    by_x = blocked_cumsum(g, filled(starts, 0), axis, block, not reverse, exclusive)
    return by_x, to_dtype(_block_sums(g, axis, block), starts.dtype)


@blocked_cumsum.lowers
def _(
    type: TensorType,
    x: Source,
    starts: Source,
    axis: int,
    block: int,
    reverse: bool,
    exclusive: bool,
) -> Procedure:
    across_lanes = math.prod(type.shape[axis + 1 :]) > 1

    def run(shop: Workshop, at: Indices) -> None:
        code = shop.code
        width = 1 if across_lanes else code.target.lanes(type.dtype)
        total = code.cell(starts[at].to(type.dtype.wide).spread(max(index.width for index in at)))
        for length in _block_length(code, at[axis], type.shape[axis], block):
            for first, lanes in chunks(code, length, width):
                first = first * -1 + (length - lanes) if reverse else first
                place = (*at[:axis], at[axis] * block + first + Index.lanes(lanes), *at[axis + 1 :])
                before, own = total.value, x[place]
                if across_lanes:
                    total.value = after = before + own
                    shop.store(place, before if exclusive else after)
                else:
                    sums = _lane_sums(own.spread(lanes), reverse)
                    total.value = before + sums.shuffle((0 if reverse else lanes - 1,))
                    shop.store(place, before + (_shifted(sums, 1, reverse) if exclusive else sums))

    return Procedure(starts.type.shape, run, block / 4 + 1, across_lanes)


def _block_length(code: Code, number: Index, extent: int, block: int) -> Iterator[int]:
    """Builds the caller's loop body for whole blocks, and again for a shorter last one."""
    whole, rest = divmod(extent, block)
    for is_whole in code.either(number.value(code) < whole, can_fail=bool(rest)):
        yield block if is_whole else rest


def _lane_sums(vector: Expr, reverse: bool) -> Expr:
    for level in range((vector.lanes - 1).bit_length()):
        vector += _shifted(vector, 1 << level, reverse)
    return vector


def _shifted(vector: Expr, distance: int, reverse: bool) -> Expr:
    """Each lane takes the one that is `distance` before it in the scan, or else 0."""
    lanes = range(vector.lanes)
    sources = (lane + distance if reverse else lane - distance for lane in lanes)
    zeros = vector.code.constant(0, vector.dtype, vector.lanes)
    return vector.shuffle(tuple(each if each in lanes else len(lanes) for each in sources), zeros)


def _block_sums(x: Tensor, axis: int, block: int) -> Tensor:
    whole, rest = in_blocks(to_dtype(x, x.dtype.wide), axis, block)
    sums = sum_(whole, axis + 1)
    return concat([sums, sum_(rest, axis, keepdims=True)], axis) if rest.shape[axis] else sums


def _along(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    require(NUMBERS, x)
    return (flatten(x), 0) if axis is None else (x, axis_of(x, axis))


@composite("cumsum(f32[3, 19], axis=1)", "cumsum(f32[5, 3], axis=0, reverse=true, exclusive=true)")
def cumsum(
    x: Tensor, axis: int | None = None, reverse: bool = False, exclusive: bool = False
) -> Tensor:
    """The sum of each element and those before it, or after it. `exclusive` leaves its own out."""
    x, axis = _along(x, axis)
    extent, columns = x.shape[axis], math.prod(x.shape[axis + 1 :])
    block = max(_BLOCK // max(columns, 1), _BLOCK_OF_ROWS)
    tasks = math.prod(x.shape[:axis]) * -(-columns // _COLUMNS_PER_TASK)
    if extent > 4 * block and tasks < _PLENTY_OF_TASKS:
        # Reading `x` twice lets workers share a long row.
        starts = cumsum(_block_sums(x, axis, block), axis, reverse, exclusive=True)
    else:
        block = max(extent, 1)
        starts = filled(x, 0, _starts_type(x, axis, block))
    return blocked_cumsum(x, starts, axis, block, reverse, exclusive)


@cumsum.differentiates
def _(g: Tensor, y: Tensor, x: Tensor, axis: int | None, reverse: bool, exclusive: bool) -> Tensor:
    return reshaped(cumsum(g, axis, not reverse, exclusive), x.shape)


@primitive(
    "linear_recurrence(f32[2, 6], f32[2, 6], axis=1)",
    "linear_recurrence(f32[5, 3], f32[5, 3], reverse=true)",
)
def linear_recurrence(a: Tensor, b: Tensor, axis: int = 0, reverse: bool = False) -> Standardised:
    """`y[0] = b[0]` and `y[i] = a[i] * y[i - 1] + b[i]` along an axis, or so from its other end."""
    require(NUMBERS, a, b)
    if a.shape != b.shape:
        raise Error(f"needs one shape, but was given {a} and {b}")
    return Standardised(a.type, axis=axis_of(a, axis))


@linear_recurrence.evaluates
def _(a: Array, b: Array, axis: int, reverse: bool) -> Array:
    result = np.array(widened(b))
    factors, y = (np.moveaxis(each, axis, 0)[:: -1 if reverse else 1] for each in (a, result))
    for place in range(1, len(y)):
        y[place] += factors[place] * y[place - 1]
    return result


@linear_recurrence.differentiates
def _(g: Tensor, y: Tensor, a: Tensor, b: Tensor, axis: int, reverse: bool) -> Gradients:
    by_b = linear_recurrence(_previous(a, axis, not reverse), g, axis, not reverse)
    return by_b * _previous(y, axis, reverse), by_b


def _previous(x: Tensor, axis: int, reverse: bool) -> Tensor:
    """The element before each in a scan, and 0 for the first."""
    inner, outer = ((1, None), (None, -1)) if reverse else ((None, -1), (1, None))
    return update_slice(filled(x, 0), slice_(x, *inner, axis=axis), *outer, axis=axis)


@linear_recurrence.lowers
def _(type: TensorType, a: Source, b: Source, axis: int, reverse: bool) -> Procedure:
    extent = type.shape[axis]

    def run(shop: Workshop, row: Indices) -> None:
        def place(step: Index) -> Indices:
            return (*row[:axis], step * -1 + (extent - 1) if reverse else step, *row[axis:])

        lanes = max((index.width for index in row), default=1)
        y = shop.code.cell(b[place(Index())].spread(lanes))
        shop.store(place(Index()), y.value)
        for step in count(shop.code, extent - 1):
            at = place(step + 1)
            y.value = a[at].fma(y.value, b[at])
            shop.store(at, y.value)

    across_lanes = math.prod(type.shape[axis + 1 :]) > 1
    return Procedure(
        replaced(type.shape, axis), run, extent / 4 if across_lanes else 4 * extent, across_lanes
    )


@composite("cumprod(f32[3, 6], axis=1)")
def cumprod(x: Tensor, axis: int | None = None) -> Tensor:
    """The product of each element and those before it."""
    x, axis = _along(x, axis)
    nothing = -0.0 if x.dtype.is_float else 0  # Adding it keeps the sign of a zero.
    return linear_recurrence(x, where(equal(counting_along(x, axis), 0), x, nothing), axis)
