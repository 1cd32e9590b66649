"""Threads that do jobs as they come. An executor refuses work once the main thread has ended."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

from ipuc.resources import default_threads


class Helpers[Result]:
    """They leave one core to the thread that gives the jobs."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[Future[Result], Callable[[], Result]]] = deque()
        self._futures: list[Future[Result]] = []
        self._threads: list[threading.Thread] = []

    def submit(self, job: Callable[[], Result]) -> None:
        self._futures.append(future := Future[Result]())
        self._waiting.append((future, job))
        self._threads = [each for each in self._threads if each.is_alive()]
        if len(self._threads) + 1 < default_threads():
            self._threads.append(thread := threading.Thread(target=self._work))
            thread.start()

    def results(self) -> list[Result]:
        """In the order of the jobs. This thread helps with those that are left."""
        self._work()
        return [future.result() for future in self._futures]

    def close(self) -> None:
        """Drop the jobs that have not begun, and wait for the others."""
        self._waiting.clear()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while True:
            try:
                future, job = self._waiting.popleft()
            except IndexError:
                return
            try:
                future.set_result(job())
            except Exception as failure:
                future.set_exception(failure)
