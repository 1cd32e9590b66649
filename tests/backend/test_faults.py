"""A run that stops names the same fault on any number of threads, and spoils nothing."""

from contextlib import closing

import numpy as np
import pytest

from ipuc.runtime.variables import Variables
from ipuc.session import open_machine
from ipuc.text.loader import parse
from tests.backend.harness import compiled, execute

LENGTH = 30_000
STEP = """\
    ids = host_load(ids)
    picked = table[ids]
    steps <- steps + 1
    quotients = ids // host_load(divisors)
    counts <- counts + 1
    total <- total + picked + quotients
"""
GATHER_LINE, DIVISION_LINE = 10, 12


def program(header):
    return f"""\
h2d_stream ids: i32[{LENGTH}]
h2d_stream divisors: i32[{LENGTH}]
var table: i32[5] = 7
var total: i32[{LENGTH}] = 0
var counts: i32[{LENGTH}] = 0
var steps: i32[] = 0
graph main {{
  {header} {{
{STEP}  }}
}}"""


@pytest.fixture(scope="module", params=[("in_sequence", 3), ("repeat(3)", 1)], ids=["runs", "loop"])
def three_steps(request):
    """A bundle, and how many runs take three steps."""
    header, runs = request.param
    return compiled(parse(program(header))), runs


@pytest.fixture(params=[1, 2, 3], ids="{}_threads".format)
def run(request, three_steps):
    bundle, runs = three_steps
    with closing(open_machine(bundle, threads=request.param)) as machine:
        yield lambda **inputs: (execute(machine, runs, inputs=inputs).fault, Variables(machine))


def ones(changes=()):
    """Three transfers, with changes to the second."""
    array = np.ones((3, LENGTH), np.int32)
    for position, value in dict(changes).items():
        array[1, position] = value
    return array


def test_the_first_bad_element_is_the_one_reported(run):
    for _ in range(10):  # The last worker meets its own at once, and the first much later.
        bad = {LENGTH // 4: -6, LENGTH // 2 + 999: 8, 2 * LENGTH // 3 + 999: 9}
        fault, _ = run(ids=ones(bad), divisors=ones())
        assert fault == ("index -6 is out of range for an axis of length 5", GATHER_LINE)


def test_the_first_failing_statement_is_the_one_reported(run):
    fault, _ = run(ids=ones({-1: 5}), divisors=ones({0: 0}))
    assert fault == ("index 5 is out of range for an axis of length 5", GATHER_LINE)


def test_nothing_after_the_fault_reaches_a_variable(run):
    _, variables = run(ids=ones({-1: 5}), divisors=ones())
    assert variables["steps"] == 1
    assert set(variables["counts"]) == {1} and set(variables["total"]) == {8}


def test_a_later_check_also_holds_back_the_updates_after_it(run):
    fault, variables = run(ids=ones({-1: 4}), divisors=ones({-1: 0}))
    assert fault == ("integer division of 4 by zero", DIVISION_LINE)
    assert set(variables["counts"]) == {1} and set(variables["total"]) == {8}


@pytest.mark.needs_cpu
def test_an_input_that_runs_dry_holds_back_the_updates_after_it(run):
    fault, variables = run(ids=ones(), divisors=ones()[:2])
    assert "`divisors` ran dry" in fault[0]
    assert set(variables["counts"]) == {2} and set(variables["total"]) == {16}


def test_the_machine_goes_on_after_a_fault(run):
    assert run(ids=ones({0: 5}), divisors=ones())[0]
    fault, variables = run(ids=ones(), divisors=ones())
    assert fault is None and set(variables["total"]) == {32}
