import threading
from contextlib import closing
from functools import partial

import pytest

from ipuc.codegen.helpers import Helpers


@pytest.fixture
def helpers(monkeypatch):
    monkeypatch.setattr("ipuc.codegen.helpers.default_threads", lambda: 2)
    with closing(Helpers()) as made:
        yield made


def test_results_come_in_the_order_of_the_jobs(helpers):
    last_is_done = threading.Event()
    helpers.submit(partial(last_is_done.wait, 60))
    helpers.submit(lambda: "second")
    helpers.submit(last_is_done.set)
    assert helpers.results() == [True, "second", None]


def test_a_job_begins_before_its_result_is_asked_for(helpers):
    begun = threading.Event()
    helpers.submit(begun.set)
    assert begun.wait(60)


def test_a_failure_reaches_the_caller(helpers):
    helpers.submit(partial(int, "many"))
    with pytest.raises(ValueError, match="many"):
        helpers.results()


def test_closing_drops_the_jobs_that_wait(monkeypatch):
    monkeypatch.setattr("ipuc.codegen.helpers.default_threads", lambda: 1)
    helpers, done = Helpers(), []
    helpers.submit(partial(done.append, 1))
    helpers.close()
    helpers.submit(partial(done.append, 2))
    helpers._work()
    assert done == [2]
