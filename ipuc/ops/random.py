"""Random numbers. Each draw is a pure function of a seed, a `u32[2]`.

An op that is given no `seed=` takes one from `random_seed()`, and so draws anew each time.
"""

import math

import numpy as np

from ipuc.dtypes import Array, DType, TensorType
from ipuc.errors import Error
from ipuc.ir.builder import Builder
from ipuc.loops.code import Code
from ipuc.loops.index import Index, Indices, flatten
from ipuc.loops.instructions import Expr
from ipuc.loops.threefry import first_words, word_at
from ipuc.ops.arithmetic import cast, minimum, to_dtype, where, widen
from ipuc.ops.checks import FLOATS, NUMBERS, Kinds, require, require_type, stretches_to
from ipuc.ops.creation import counting, filled
from ipuc.ops.definition import composite, literal_array, primitive, structural
from ipuc.ops.division import truncated_remainder
from ipuc.ops.elementwise import widened
from ipuc.ops.logic import bitcast, demand, equal, right_shift
from ipuc.ops.lowering import Element, Source
from ipuc.ops.maths import cos, log, sqrt
from ipuc.ops.parameters import Apart, Exact, Ints
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import flatten as flattened
from ipuc.ops.views import reshaped, slice_, split

SEED = TensorType(DType.u32, (2,))

_WORDS = Kinds("u32", frozenset({DType.u32}), (DType.u32,))
_COST = 60


@structural("random_seed()", effectful=True)
def random_seed() -> TensorType:
    """A new seed at every execution, call site and trip of a loop.

    The seeds follow from the frozen variables `random.seed` and `random.draws`.
    """
    return SEED


def _require_seed(seed: Tensor) -> None:
    if seed.type != SEED:
        raise Error(f"needs {SEED} for `seed`, but was given {seed}", hint="as in seed=[0, 42]")


def _settled(builder: Builder, seed: Tensor | None) -> Tensor:
    """The seed for a draw. A literal one comes as `i64`."""
    if seed is None:
        return random_seed.apply(builder)[0]
    if seed.type == SEED._replace(dtype=DType.i64):
        demand(equal(right_shift(seed, 32), 0), seed, "the seed has {}, which does not fit u32")
        return cast(seed, DType.u32)
    _require_seed(seed)
    return seed


@primitive("random_bits(u32[3, 7], u32[2])")
def random_bits(type: TensorType, seed: Apart) -> TensorType:
    """The first `u32` words of the Threefry-2x32-20 sequence whose key is `seed`."""
    require_type(_WORDS, type)
    _require_seed(seed)
    return type


def _word(seed: Source, type: TensorType, at: Indices) -> Expr:
    return word_at((seed[(Index(0),)], seed[(Index(1),)]), flatten(at, type.shape))


random_bits.evaluate = lambda type, seed: first_words(seed, type.size).reshape(type.shape)
random_bits.lower = lambda _, type, seed: Element(lambda _, at: _word(seed, type, at), _COST)


@composite("split_random_seed(u32[2])", "split_random_seed(u32[2], n=3)", gives_list=True)
def split_random_seed(seed: Exact, n: int = 2) -> list[Tensor]:
    """`n` seeds whose draws are independent of each other. The first ones don't depend on `n`."""
    if n < 1:
        raise Error(f"needs an `n` of at least 1, not {n}")
    words = random_bits(TensorType(DType.u32, (2 * n,)), _settled(seed.builder, seed))
    return split.apply(seed.builder, words, n)


def _unsigned(type: TensorType, seed: Tensor) -> Tensor:
    """Random `u32` or `u64`."""
    if type.dtype is DType.u32:
        return random_bits(type, seed)
    return bitcast(random_bits(TensorType(DType.u32, (*type.shape, 2)), seed), type.dtype)


def _fractions(type: TensorType, seed: Tensor) -> Tensor:
    """Evenly spaced `f32` or `f64` from 0 up to 1, as many as are exact."""
    digits, signed = (24, DType.i32) if type.dtype is DType.f32 else (53, DType.i64)
    bits = _unsigned(type._replace(dtype=type.dtype.unsigned), seed)
    whole = right_shift(bits, 8 * type.dtype.itemsize - digits)
    return cast(bitcast(whole, signed), type.dtype) * 2.0**-digits  # CPUs convert signed ones.


def _require_finite(**numbers: float) -> None:
    for name, number in numbers.items():
        if isinstance(number, float) and not math.isfinite(number):
            raise Error(f"needs a finite `{name}`, not {number}")


@composite(
    "random_uniform(f32[3, 7], seed=u32[2])",
    "random_uniform(f16[9], low=-1, high=3, seed=u32[2])",
    "random_uniform(i32[9], low=1, high=7, seed=u32[2])",
)
def random_uniform(
    builder: Builder, type: TensorType, low: float = 0, high: float = 1, seed: Exact | None = None
) -> Tensor:
    """Floats or integers that are spread evenly from `low` up to `high`, which is left out."""
    require_type(NUMBERS, type)
    _require_finite(low=low, high=high)
    if not low < high:
        raise Error(f"needs `low` below `high`, but was given {low} and {high}")
    draw = _uniform_floats if type.dtype.is_float else _uniform_integers
    return draw(type, low, high, _settled(builder, seed))


def _uniform_floats(type: TensorType, low: float, high: float, seed: Tensor) -> Tensor:
    least, bound = (literal_array(each, type.dtype) for each in (low, high))
    spread = _fractions(type._replace(dtype=type.dtype.wide), seed) * (high - low) + low
    # Rounding would otherwise reach `high`.
    return to_dtype(minimum(spread, float(np.nextafter(bound, least))), type.dtype)


def _uniform_integers(type: TensorType, low: float, high: float, seed: Tensor) -> Tensor:
    least, greatest = (int(literal_array(each, type.dtype)) for each in (low, high - 1))
    steps = _unsigned(type._replace(dtype=DType.u64), seed)
    if greatest - least < DType.u64.limits[1]:
        steps = truncated_remainder(steps, greatest - least + 1)
    return to_dtype(steps, type.dtype) + least


@composite("random_normal(f32[3, 7], seed=u32[2])", "random_normal(f64[8], 1, 0.5, seed=u32[2])")
def random_normal(
    builder: Builder, type: TensorType, mean: float = 0, std: float = 1, seed: Exact | None = None
) -> Tensor:
    """Floats from the normal distribution with this mean and standard deviation."""
    require_type(FLOATS, type)
    _require_finite(mean=mean, std=std)
    if std < 0:
        raise Error(f"needs a `std` of at least 0, not {std}")
    # Box and Muller: both coordinates of a point at a random distance and angle are normal.
    wide, points = type.dtype.wide, -(-type.size // 2)
    fractions = _fractions(TensorType(wide, (2, points)), _settled(builder, seed))
    outward, around = split.apply(builder, fractions, 2)
    turns = around - reshaped(counting(around, 2, wide), (2, 1)) * 0.25
    both = sqrt(log(1 - outward) * -2) * cos(turns * math.tau)
    standard = reshaped(slice_(flattened(both), 0, type.size), type.shape)
    return to_dtype(standard * std + mean, type.dtype)


def _require_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise Error(f"needs a probability `p` from 0 to 1, not {p}")


@primitive("seeded_dropout(f32[3, 7], 0.25, u32[2])")
def seeded_dropout(x: Tensor, p: float, seed: Apart) -> TensorType:
    """`dropout` with a seed. The mask is no value of its own, so nothing ever stores it."""
    require(FLOATS, x)
    _require_probability(p)
    _require_seed(seed)
    return x.type


seeded_dropout.gradient = lambda g, y, x, p, seed: (seeded_dropout(g, p, seed), None)


def _last_dropped(p: float) -> int:
    """The greatest 31-bit draw that drops an element. An `i32` holds it, even if `p` is 0 or 1."""
    return round(p * 2**31) - 1


def _gain(p: float) -> float:
    return 1 / (1 - p) if p < 1 else 0.0


@seeded_dropout.evaluates
def _(x: Array, p: float, seed: Array) -> Array:
    draws = (first_words(seed, x.size) >> 1).astype(np.int32).reshape(x.shape)
    return np.where(draws > _last_dropped(p), widened(x) * _gain(p), 0)


@seeded_dropout.lowers
def _(type: TensorType, x: Source, p: float, seed: Source) -> Element:
    def element(_: Code, at: Indices) -> Expr:
        draw = (_word(seed, type, at) >> 1).bitcast(DType.i32)
        return (draw > _last_dropped(p)).select(x[at] * _gain(p), 0)

    return Element(element, _COST)


@composite("dropout(f32[3, 7], p=0.25, seed=u32[2])", "dropout(f32[9], training=false)")
def dropout(x: Tensor, p: float = 0.5, seed: Exact | None = None, training: bool = True) -> Tensor:
    """Each element is 0 with probability `p`, and else `x / (1 - p)`. Unless `training`, it is `x`.

    A dropped NaN is 0 too. The gradient draws the same mask again, and none is stored.
    """
    require(FLOATS, x)
    _require_probability(p)
    return seeded_dropout(x, p, _settled(x.builder, seed)) if training and p else x


@composite("shaped_dropout(f32[2, 5, 3], [2, 5, 1], p=0.25, seed=u32[2])")
def shaped_dropout(
    x: Tensor, shape: Ints, p: float = 0.5, seed: Exact | None = None, training: bool = True
) -> Tensor:
    """`dropout` with a mask of this shape, which broadcasts: it drops whole channels or rows."""
    wide = widen(x)
    if min(shape, default=0) < 0 or not stretches_to(shape, x.shape):
        raise Error(f"cannot broadcast a mask of the shape {list(shape)} to {x}")
    gains = dropout(filled(x, 1, TensorType(wide.dtype, shape)), p, seed, training)
    return to_dtype(where(gains > 0, wide * gains, 0), x.dtype)
