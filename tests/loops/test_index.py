"""Symbolic indices agree with plain integers, at every point of a small loop nest."""

import math
from typing import NamedTuple

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ipuc.codegen.targets import find_target
from ipuc.dtypes import DType
from ipuc.loops.code import Code
from ipuc.loops.index import Index, Lane, Part, Symbol, count, flatten, unflatten

NEST = ROWS, COLUMNS, LANES = 5, 6, 4
POSITIONS = np.indices(NEST)


def _terms():
    code = Code(find_target())
    row, column = Symbol(code.parameter(), 0, ROWS - 1), Symbol(code.parameter(), 0, COLUMNS - 1)
    return row, column, Lane(LANES - 1)


TERMS = _terms()
AXES = [Index.of(term) for term in TERMS]


class Formula(NamedTuple):
    """Arithmetic on the three axes of the nest, to be done on indices and on integers alike."""

    op: str
    operands: tuple

    def __call__(self, axes):
        match self.op, self.operands:
            case "axis", [number]:
                return axes[number]
            case "sum", [a, a_factor, b, b_factor, constant]:
                return a(axes) * a_factor - b(axes) * b_factor + constant
            case "divmod", [whole, divisor, which]:
                return divmod(whole(axes), divisor)[which]


factors = st.integers(-4, 4) | st.sampled_from([-24, -8, 6, 8, 12, 16, 24])
divisors = st.integers(1, 8) | st.sampled_from([12, 16, 24, 32, 48])
shapes = st.lists(st.integers(1, 6), max_size=4).map(tuple)


def _applied(op, *operands):
    return st.builds(Formula, st.just(op), st.tuples(*operands))


formulas = st.recursive(
    _applied("axis", st.integers(0, 2)),
    lambda inner: (
        _applied("sum", inner, factors, inner, factors, st.integers(-30, 30))
        | _applied("divmod", inner, divisors, st.integers(0, 1))
    ),
    max_leaves=6,
)


def evaluate(index):
    total = np.full(NEST, index.constant)
    for term, factor in index.terms.items():
        if isinstance(term, Part):
            whole = evaluate(term.whole)
            assert whole.min() >= 0, "generated code divides without a sign"
            total += factor * divmod(whole, term.divisor)[0 if term.is_quotient else 1]
        else:
            total += factor * POSITIONS[TERMS.index(term)]
    return total


def assert_means(index, expected):
    np.testing.assert_array_equal(evaluate(index), expected)
    assert index.low <= np.min(expected)
    assert index.high >= np.max(expected)


@settings(deadline=None)
@given(formulas, divisors, factors)
def test_division_and_rejoining(formula, divisor, factor):
    index, expected = formula(AXES), formula(POSITIONS)
    assert_means(index, expected)
    quotient, remainder = divmod(index, divisor)
    assert_means(quotient, expected // divisor)
    assert_means(remainder, expected % divisor)
    assert_means((quotient * divisor + remainder).rejoined(), expected)
    mismatched = (quotient * factor + remainder).rejoined()
    assert_means(mismatched, expected // divisor * factor + expected % divisor)


@settings(deadline=None)
@given(formulas)
def test_a_stride_holds_at_every_step(formula):
    index, expected = formula(AXES), formula(POSITIONS)
    for axis, term in enumerate(TERMS):
        if (stride := index.stride(term)) is not None:
            np.testing.assert_array_equal(np.diff(expected, axis=axis), stride)
    if spacing := index.by_lane():
        first, step = spacing
        assert first.width == 1
        np.testing.assert_array_equal(evaluate(first) + step * POSITIONS[2], expected)


@settings(deadline=None)
@given(formulas, shapes, st.randoms())
def test_reshaping_and_transposing(formula, shape, random):
    offset, expected = (divmod(formula(axes), math.prod(shape))[1] for axes in (AXES, POSITIONS))
    indices = unflatten(offset, shape)
    assert_means(flatten(indices, shape), expected)

    order = random.sample(range(len(shape)), len(shape))
    turned = tuple(shape[axis] for axis in order)
    offsets = np.arange(math.prod(shape)).reshape(turned).transpose(np.argsort(order)).ravel()
    assert_means(flatten([indices[axis] for axis in order], turned), offsets[expected])


def test_a_reshape_and_its_inverse_leave_no_division():
    offset = flatten(AXES, NEST)
    for shape in [(120,), (2, 60), (8, 15), (3, 5, 8), (10, 1, 3, 4), (2, 3, 4, 5)]:
        assert flatten(unflatten(offset, shape), shape) == offset, shape


def test_a_step_within_a_block_is_never_divided():
    block, step = (Symbol(Code(find_target()).parameter(), 0, n - 1) for n in (6, 768))
    position = unflatten(Index.of(block) * 768 + Index.of(step), (3, 3, 512))
    assert flatten(position, (16, 16, 512)).stride(step) == 1


@settings(deadline=None, max_examples=30)
@given(formulas)
def test_generated_code_computes_an_index(host, formula):
    def kernel(code, words, floats):
        for row in count(code, ROWS):
            for column in count(code, COLUMNS):
                axes = row, column, Index.lanes(LANES)
                words[flatten(axes, NEST)] = formula(axes).value(code)
                floats[flatten(axes, NEST)] = formula(axes).value_as(code, DType.f64)

    words, floats = np.empty(NEST, np.int64), np.empty(NEST, np.float64)
    host.run(kernel, words, floats)
    np.testing.assert_array_equal(words, formula(POSITIONS))
    np.testing.assert_array_equal(floats, formula(POSITIONS))


@settings(deadline=None, max_examples=60)
@given(formulas)
def test_a_load_takes_the_element_of_each_lane(host, formula):
    wanted = formula(POSITIONS)
    low = int(wanted.min())
    assume(wanted.max() - low < 1 << 20)

    def kernel(code, result, table):
        for row in count(code, ROWS):
            for column in count(code, COLUMNS):
                axes = row, column, Index.lanes(LANES)
                result[flatten(axes, NEST)] = table[formula(axes) - low]

    result = np.empty(NEST, np.int32)
    host.run(kernel, result, np.arange(low, wanted.max() + 1, dtype=np.int32))
    np.testing.assert_array_equal(result, wanted)


def test_parts_that_share_their_terms_are_each_visited_once():
    index, plain = Index.lanes(8), 5
    for _ in range(60):
        (high, low), (plain_high, plain_low) = divmod(index, 7), divmod(plain, 7)
        index, plain = low * 11 + high + 3, plain_low * 11 + plain_high + 3
    assert index.where(Lane(7), Index(5)) == Index(plain)
    assert index.lane(5) == Index(plain)
    assert index.periods(Lane(7)) == {7, 49}
