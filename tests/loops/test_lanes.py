"""Work across the lanes of vectors."""

import operator

import numpy as np
import pytest

from ipuc.loops.index import Index
from ipuc.loops.instructions import Expr
from ipuc.loops.lanes import combine_leading, fold, transposed

WIDTHS = range(1, 20)


def fold_each_prefix(machine, x, combine):
    def kernel(code, results, source):
        for width in WIDTHS:
            results[Index(width - 1)] = fold(source[Index.lanes(width)], combine)

    results = np.zeros_like(x)
    machine.run(kernel, results, x)
    return results


def test_fold_takes_each_lane_once(machine):
    x = 3 ** np.arange(len(WIDTHS), dtype=np.int32)
    np.testing.assert_array_equal(fold_each_prefix(machine, x, operator.add), np.cumsum(x))


def test_no_spare_lane_leaks_into_a_fold(machine):
    x = np.arange(-len(WIDTHS), 0, dtype=np.int8)
    np.testing.assert_array_equal(fold_each_prefix(machine, x, Expr.at_least), x)


@pytest.mark.parametrize(("width", "leading"), [(1, 1), (2, 1), (3, 2), (8, 1), (8, 3), (8, 8)])
def test_combine_leading_leaves_the_other_lanes(host, width, leading):
    def kernel(code, vector, part):
        index = Index.lanes(width)
        vector[index] = combine_leading(vector[index], part[Index.lanes(leading)], operator.sub)

    vector = 100 * np.arange(1, width + 1, dtype=np.float32)
    part = np.arange(1, leading + 1, dtype=np.float32)
    expected = vector - np.pad(part, (0, width - leading))
    host.run(kernel, vector, part)
    np.testing.assert_array_equal(vector, expected)


@pytest.mark.parametrize("side", [1, 2, 4, 8, 16])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_transposed(host, side, dtype):
    def kernel(code, square):
        rows = [Index.lanes(side) + side * row for row in range(side)]
        for row, column in zip(rows, transposed([square[row] for row in rows]), strict=True):
            square[row] = column

    square = np.arange(side * side).astype(dtype).reshape(side, side)
    expected = square.T.copy()
    host.run(kernel, square)
    np.testing.assert_array_equal(square, expected)
