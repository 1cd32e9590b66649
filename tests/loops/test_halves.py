"""Conversions to and from `f16` and `bf16`, against NumPy's and those of ml_dtypes."""

import numpy as np
import pytest

from ipuc.dtypes import DType
from ipuc.loops.halves import from_bits, rounded, to_bits

pytestmark = [
    pytest.mark.parametrize("dtype", [DType.f16, DType.bf16], ids=str),
    pytest.mark.parametrize("lanes", [1, 3, 8, 16]),
    pytest.mark.filterwarnings("ignore:(overflow|invalid value) encountered:RuntimeWarning"),
]

EVERY_HALF = np.arange(1 << 16, dtype=np.uint16)


def rounding_cases(dtype):
    """Every value of the type, every tie between two, the neighbours of both, and other `f32`s."""
    values = EVERY_HALF[: 1 << 15].view(dtype.numpy).astype(np.float64)
    values = values[np.isfinite(values)]
    steps = np.diff(values)
    ties = values + np.append(steps, steps[-1]) / 2  # The last is the edge of overflow.
    centres = np.concatenate([values, ties, [np.inf]]).astype(np.float32).view(np.uint32)
    others = np.random.default_rng(0).integers(0, 1 << 31, 50_000, np.uint32)
    bits = np.concatenate([centres - 1, centres, centres + 1, others])
    return np.concatenate([bits, bits ^ 1 << 31]).view(np.float32)


def assert_same_bits(actual, expected):
    """Any NaN is as good as another."""
    is_nan = np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(actual), is_nan)
    bits = f"u{expected.itemsize}"
    np.testing.assert_array_equal(actual[~is_nan].view(bits), expected[~is_nan].view(bits))


def test_every_value_widens_exactly(machine, dtype, lanes):
    wide = machine.map(lambda x: from_bits(x, dtype), EVERY_HALF, lanes=lanes, dtype=np.float32)
    assert_same_bits(wide, EVERY_HALF.view(dtype.numpy).astype(np.float32))


def test_narrowing_goes_to_the_nearest_and_ties_to_even(machine, dtype, lanes):
    x = rounding_cases(dtype)
    bits = machine.map(lambda x: to_bits(x, dtype), x, lanes=lanes, dtype=np.uint16)
    assert_same_bits(bits.view(dtype.numpy), x.astype(dtype.numpy))


def test_rounding_in_registers_is_not_optimised_away(host, dtype, lanes):
    x = rounding_cases(dtype)
    actual = host.map(lambda x: rounded(x, dtype), x, lanes=lanes)
    assert_same_bits(actual, x.astype(dtype.numpy).astype(np.float32))


@pytest.mark.parametrize("other", [0.0, 0.3])
def test_a_choice_is_rounded_if_either_side_needs_it(host, dtype, lanes, other):
    def chosen(bits):
        x = from_bits(bits, dtype)
        return to_bits((x < -1).select(other, -abs(x)), dtype)

    x = EVERY_HALF.view(dtype.numpy)
    expected = np.where(x < -1, np.array(other, dtype.numpy), -abs(x))
    actual = host.map(chosen, EVERY_HALF, lanes=lanes, dtype=np.uint16)
    assert_same_bits(actual.view(dtype.numpy), expected)
