"""Running on arrays in memory, and the mapping of variables."""

import numpy as np
import pytest

from ipuc.errors import Error
from ipuc.runtime.direct import Runner
from ipuc.runtime.variables import Variables
from tests.runtime.fakes import FakeMachine, accumulator, echo, port, until_zero


@pytest.mark.parametrize(
    ("stream", "given", "result"),
    [
        ((2, 3), (2, 3), (2, 3)),
        ((2, 3), (1, 2, 3), (1, 2, 3)),
        ((2, 3), (4, 5, 2, 3), (20, 2, 3)),
        ((2, 3), (6, 3), (3, 2, 3)),
        ((2, 3), (0, 3), (0, 2, 3)),
        ((), (), ()),
        ((), (4,), (4,)),
        ((0, 3), (0, 3), (0, 3)),
        ((2, 0), (4, 0), (2, 2, 0)),
    ],
)
def test_shapes(stream, given, result):
    x = np.arange(np.prod(given)).reshape(given)
    output = Runner(echo(x=port("f32", *stream))).run({"x": x})["x_out"]
    assert isinstance(output, np.ndarray)
    assert output.dtype == np.float32
    np.testing.assert_array_equal(output, x.reshape(result).astype(np.float32), strict=True)


def test_a_remembered_plan_still_checks_each_array():
    machine = echo(x=port("u8", 2))
    runner = Runner(machine)
    right = np.array([1, 2], np.uint8)
    first = runner.run({"x": right})["x_out"]
    assert np.shares_memory(machine.windows[0], right)
    assert runner.run({"x": np.arange(4, dtype=np.uint8)[::2]})["x_out"].tolist() == [0, 2]
    assert runner.run({"x": [5, 6]})["x_out"].tolist() == [5, 6]
    with pytest.raises(Error, match="the input `x` has 300"):
        runner.run({"x": np.array([1, 300])})
    assert first.tolist() == [1, 2]


def test_runs():
    machine = FakeMachine(lambda load, store, variables: store("y", 7), {}, {"y": port("i32")})
    assert Runner(machine).run()["y"].tolist() == 7
    assert Runner(machine).run(runs=3)["y"].tolist() == [7, 7, 7]
    assert Runner(echo(x=port())).run({"x": [1, 2, 3]}, runs=2)["x_out"].tolist() == [1, 2]


def test_an_output_grows_where_its_count_depends_on_data():
    values = list(range(5000, 0, -1))
    assert Runner(until_zero()).run({"x": [*values, 0]})["y"].tolist() == values


def test_an_input_that_is_never_loaded_is_not_needed():
    assert Runner(echo(x=port(transfers=0))).run()["x_out"].shape == (0,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": {"left": [1, 2]}}, "needs inputs that were not given:\n  right: f32[]"),
        ({"inputs": {"lefts": 1}}, "did you mean `left`"),
        (
            {"inputs": {"left": [[1, 2, 3]], "right": 1}},
            "f32[2], but its data has the shape [1, 3]",
        ),
        ({"inputs": {"left": [1, 2, 3], "right": 1}}, "1 run, with 1 left over"),
        ({"inputs": {"left": [1, 2], "right": [1, 2]}}, "`right` has 2 transfers, for 2 runs"),
        ({"inputs": {"left": [1, 2], "right": 1}, "runs": 2}, "feeds only 1"),
        ({"inputs": [1, 2]}, "expected a mapping"),
        ({"runs": -1}, "whole number"),
        ({"runs": 1.5}, "whole number"),
        ({"entry": "mian"}, "did you mean `main`"),
    ],
)
def test_a_wrong_call_runs_nothing(arguments, message):
    machine = echo(left=port("f32", 2), right=port())
    with pytest.raises(Error) as caught:
        Runner(machine).run(**arguments)
    assert message in str(caught.value)
    assert machine.runs == 0


def test_reading_a_variable_gives_a_snapshot():
    machine = accumulator()
    variables = Variables(machine)
    variables["w"] = [1, 2]
    before = variables["w"]
    Runner(machine).run({"x": [1, 1]})
    assert before.tolist() == [1, 2]
    assert not before.flags.writeable
    assert variables["w"].tolist() == [2, 3]
    assert list(variables) == ["w", "step"]


def test_a_wrong_value_sets_no_variable():
    variables = Variables(accumulator())
    with pytest.raises(Error, match=r"is f32\[2\], but its value is shaped \[\]"):
        variables["w"] = 1
    with pytest.raises(Error, match="does not fit i32"):
        variables.update({"w": [1, 2], "step": 0.5})
    assert variables["w"].tolist() == [0, 0]


def test_an_unknown_variable_is_an_error_of_both_kinds():
    variables = Variables(accumulator())
    with pytest.raises(KeyError, match="did you mean `step`") as caught:
        variables["steps"]
    assert isinstance(caught.value, Error)
    assert variables.get("steps") is None
