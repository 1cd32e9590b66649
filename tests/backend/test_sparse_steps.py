"""Plain SGD on a large table touches only the rows that were looked up."""

import itertools
import math

import numpy as np
import pytest

from tests.backend.harness import assert_agrees, kernels_of, scheduled

TRAINING = """
    h2d_stream few: i32[6]
    h2d_stream more: i64[3, 7]
    var table: {dtype}[1000, 19] = 1
    graph main {{
      {opening} {{
        train(sgd(lr=0.25)) {{
          rows, others = table[host_load(few)], table[host_load(more)]
          identity_loss(sum(rows * rows) + sum(others))
        }}
      }}
    }}
"""

BY_HAND = """
    h2d_stream columns: i32[9]
    h2d_stream updates: f32[11, 9]
    h2d_stream rate: f32[]
    d2h_stream signs: f32[11, 2000]
    var table: f32[11, 2000] = -0.0
    graph main {
      change = put(zeros(type(table)), host_load(columns), host_load(updates), axis=1, add=true)
      table <- table - host_load(rate) * change / 4
      host_store(signs, clip(1 / table, -1, 1))
    }
"""


def largest_nest(text):
    kernels = kernels_of(scheduled(text).plans["main"])
    return max(math.prod(nest.shape) for kernel in kernels for nest in kernel.nests)


@pytest.mark.parametrize("opening", ["repeat(1)", "repeat(3)"])
@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_rows_that_recur_and_count_from_the_end(opening, dtype):
    text = TRAINING.format(opening=opening, dtype=dtype)
    assert (assert_agrees(text).arrays["table"] != 1).any(1).sum() == 9
    assert largest_nest(text) == (6 + 21) * 19


@pytest.mark.parametrize("rate", [0.5, 0, -0.0, -2, math.inf, math.nan])
def test_a_rate_from_the_host_gives_what_the_whole_step_would(rate):
    assert_agrees(BY_HAND, inputs={"rate": itertools.repeat(np.float32(rate))})


def test_a_table_of_integers():
    assert_agrees(BY_HAND.replace("f32", "i32").replace("-0.0", "5").replace("/", "-"))
