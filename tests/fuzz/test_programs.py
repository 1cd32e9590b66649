"""A fixed sample of random programs, and proof that they find faults. `make fuzz` tries more."""

import pytest

from ipuc.schedule import barriers, buffers, fusion
from tests.fuzz.checks import check
from tests.fuzz.programs import random_program
from tests.fuzz.shrinking import shrink

# The checks fork, and use nothing in the child that another thread could hold.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.mark.parametrize("seed", range(60))
def test_passes_and_native_code_agree_with_the_evaluator(seed):
    assert check(random_program(seed)) is None


def fuse_across_rows(patch):
    """A node joins a loop even if it reads that loop's results out of step."""
    right = fusion._rides_along

    def wrong(host, guest):
        reads = [each._replace(in_step=True) for each in guest.reads]
        return right(host, type(guest)(guest.nodes, guest.root, guest.shape, reads, guest.cycles))

    patch.setattr(fusion, "_rides_along", wrong)


def overwrite_too_early(patch):
    """A result may take the memory of an operand that its kernel reads out of step."""
    patch.setattr(buffers, "_last_tick", lambda kernel, number, read: 2 * number)


def drop_barriers(patch):
    """Nobody waits to read what another worker writes."""
    right = barriers.Access.races
    patch.setattr(barriers.Access, "races", lambda new, old: new.writes and right(new, old))


def first_failure(start):
    """The search starts at a seed that is known to show the fault, to keep these tests short."""
    found = ((each, check(each)) for each in map(random_program, range(start, start + 400)))
    return next(each for each in found if each[1])


@pytest.mark.parametrize(
    ("plant", "start"), [(fuse_across_rows, 43), (overwrite_too_early, 79), (drop_barriers, 6)]
)
def test_a_planted_fault_is_caught(plant, start, monkeypatch):
    plant(monkeypatch)
    program, failure = first_failure(start)
    assert failure[:2] == ("native", "AssertionError")
    monkeypatch.undo()
    assert check(program) is None


def test_a_failure_shrinks_to_a_few_lines(monkeypatch):
    fuse_across_rows(monkeypatch)
    program, failure = first_failure(43)
    small = shrink(program, failure)
    assert check(small)[:2] == ("native", "AssertionError")
    assert len(small.text.splitlines()) < len(program.text.splitlines()) / 3
    monkeypatch.undo()
    assert check(small) is None
