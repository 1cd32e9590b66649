"""Rows so long that they are sorted by radix, and their medians found by counting."""

import numpy as np
import pytest

from ipuc.dtypes import DType
from tests.ops.oracles import ORACLES
from tests.running import program, run

LENGTH = 70_001


def rows_of(dtype):
    """Any bits at all, then few values with many ties, and then only one value."""
    random = np.random.default_rng(0)
    bits = random.integers(256, size=LENGTH * dtype.itemsize, dtype=np.uint8).view(dtype.numpy)
    few = random.integers(-3, 4, LENGTH).astype(dtype.numpy)
    if dtype.is_float:
        few[::5] = np.resize([-0.0, np.inf, -np.inf], len(few[::5]))
    return np.stack([bits, few, np.full_like(few, 2)])


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", ["f32", "f64", "bf16", "u8", "i16", "u32", "i64", "u64"])
def test_orders_and_ranks(dtype):
    x = rows_of(DType[dtype])
    exact = x.astype(np.float64) if DType[dtype].is_float else x
    wanted = {
        "up": ORACLES["argsort"](exact),
        "down": ORACLES["argsort"](exact, descending=True, k=LENGTH - 2),
        "least": ORACLES["argkth"](exact, 0),
        "third": ORACLES["argkth"](exact, LENGTH // 3),
        "greatest": ORACLES["argkth"](exact, LENGTH - 1),
    }
    body = f"""up, down = argsort(x), argsort(x, descending=true, k={LENGTH - 2})
        least, third, greatest = argkth(x, 0), argkth(x, {LENGTH // 3}), argkth(x, {LENGTH - 1})"""
    found = run(program(body, {"x": x}, wanted), {"x": x}, "native", threads=2)
    for name, each in wanted.items():
        np.testing.assert_array_equal(found[name], each, name)


def test_a_median_is_nan_if_any_element_is():
    x = np.random.default_rng(0).standard_normal((2, 501), np.float32)
    x[1, 77] = np.nan
    found = run(program("y = median(x, axis=1)", {"x": x}, {"y": x[:, 0]}), {"x": x}, "native")
    np.testing.assert_array_equal(found["y"], np.median(x, 1))
