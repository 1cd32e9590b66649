"""Inputs whose transfers depend on data."""

import pytest

import ipuc
from tests.commands.support import outputs, write

PAIRS = """\
h2d_stream x: f32[]
d2h_stream y: f32[]
graph main {
  a = host_load(x)
  if (a > 2) { host_store(y, a + host_load(x)) }
}
"""

FIRST_TWO = """\
h2d_stream x: f32[]
d2h_stream y: f32[]
var n: i32[] = 0
graph main {
  if (n < 2) { host_store(y, host_load(x)) }
  n <- n + 1
}
"""

either_way = pytest.mark.parametrize("options", [[], ["--reference"]])


@either_way
def test_the_runs_go_on_until_the_input_ends(ipurun, options):
    files = write("p.ipuir", PAIRS), write("m.yaml", "inputs: {x: [2, 3, 4, 1, 5, 6]}")
    assert outputs(ipurun(*files, "--json", *options))["y"] == [7, 11]
    assert "4 runs" in ipurun(*files, *options).stdout
    assert outputs(ipurun(*files, "--json", "--runs", 2, *options))["y"] == [7]


@pytest.mark.parametrize("reference", [False, True])
def test_a_session_does_the_same_at_each_call(reference):
    with ipuc.Session(write("p.ipuir", PAIRS), reference=reference) as session:
        for _ in range(2):
            assert session.run({"x": [2, 3, 4] * 2000})["y"].tolist() == [7] * 2000


@either_way
def test_a_run_that_loads_nothing_is_the_last(ipurun, options):
    program = write("p.ipuir", FIRST_TWO)
    result = ipurun(program, write("m.yaml", "inputs: {x: [1, 2, 3, 4, 5]}"), "--json", *options)
    assert outputs(result)["y"] == [1, 2]
    assert "3 transfers of `x` unread" in result.stderr


@either_way
@pytest.mark.parametrize("program", ["p.ipuir", "p.ipux"])
def test_an_input_that_runs_dry_names_a_load(ipurun, program, options):
    ipuc.compile(write("p.ipuir", PAIRS)).save("p.ipux")
    result = ipurun(program, write("m.yaml", "inputs: {x: [1, 1, 3]}"), *options, status=1)
    assert "p.ipuir:5:34: error: the input `x` ran dry in run 3" in result.stderr
