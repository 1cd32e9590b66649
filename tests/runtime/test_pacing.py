import pytest

from ipuc.runtime.pacing import Pace


def seconds_for(pace, runs, team, solo):
    total = 0
    while runs:
        count = min(runs, pace.slice)
        pace.record(count, seconds := count * (solo if pace.is_solo else team))
        total, runs = total + seconds, runs - count
    return total


@pytest.mark.parametrize("call", [1, 10**6])
def test_it_follows_the_faster_way_as_that_changes(call):
    pace = Pace()
    for team, solo in ((5e-6, 9e-6), (60e-6, 9e-6), (5e-6, 9e-6)):
        total = sum(seconds_for(pace, call, team, solo) for _ in range(10**6 // call))
        assert total < 1.06 * 10**6 * min(team, solo)


def test_long_runs_are_never_tried_alone():
    pace = Pace()
    assert seconds_for(pace, 1000, 1e-2, 1) == pytest.approx(10)


def test_waking_the_workers_does_not_count_against_them():
    pace, was_solo, total = Pace(), True, 0
    seconds_for(pace, 5000, team=60e-6, solo=24e-6)
    assert pace.is_solo
    for _ in range(10**6):
        seconds = 24e-6 if pace.is_solo else 19e-6 + 5e-4 * was_solo
        was_solo, total = pace.is_solo, total + seconds
        pace.record(1, seconds)
    assert total < 20


def test_a_slow_start_is_soon_forgiven():
    pace = Pace()
    seconds_for(pace, 100, team=190e-6, solo=125e-6)
    assert pace.is_solo
    seconds_for(pace, 200, team=65e-6, solo=125e-6)
    assert not pace.is_solo


def test_a_worker_without_a_core_does_not_make_short_runs_seem_long():
    assert seconds_for(Pace(), 1000, team=1.5e-3, solo=25e-6) < 0.06
