"""A transpose goes in squares, whichever axis its operand lies along."""

import pytest

from ipuc.loops.printer import print_function
from tests.backend.harness import assert_agrees, scheduled, with_lanes


def cropped(shape, axes):
    result = [(shape[0], shape[1] - 1, shape[2] - 2, shape[3])[axis] for axis in axes]
    return f"""
        h2d_stream x: f32{shape}
        d2h_stream y: f32{result}
        graph main {{ host_store(y, transpose(host_load(x)[:, 1:, 1:-1], {axes}) + 1) }}
    """


@pytest.mark.parametrize("lanes", [4, 8, 16])
@pytest.mark.parametrize("axes", [[0, 3, 1, 2], [3, 2, 0, 1], [1, 3, 0, 2]], ids=str)
@pytest.mark.parametrize("shape", [[2, 18, 34, 32], [5, 20, 21, 27], [70, 3, 19, 16]], ids=str)
def test_a_cropped_image_is_turned_right(shape, axes, lanes):
    assert_agrees(cropped(shape, axes), with_lanes(lanes), runs=1)


def test_a_cropped_image_is_turned_in_registers():
    functions = scheduled(cropped([2, 18, 34, 32], [0, 3, 1, 2]), with_lanes(8)).functions
    text = print_function(functions[0])
    assert "shuffle" in text and "= vector(" not in text
