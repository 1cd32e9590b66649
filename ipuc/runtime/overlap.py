"""Host work that starts before its result is needed, on a thread of its own or on this one."""

import threading
from collections.abc import Callable

from ipuc.bundle.signature import Source

type Outcome[Result] = Callable[[], Result]
"""Waits for some work, and gives its result or raises its exception."""

_this_thread = threading.local()


class Lane:
    """A thread for one stream's transfers. Native code holds no GIL, so they run beside it."""

    def __init__(self, owner: object = None) -> None:
        from concurrent.futures import ThreadPoolExecutor

        mark = (_this_thread, "owner", owner)
        self._pool = ThreadPoolExecutor(1, "ipuc transfers", setattr, mark)

    def start[Argument, Result](
        self, work: Callable[[Argument], Result], argument: Argument
    ) -> Outcome[Result]:
        return self._pool.submit(work, argument).result

    def close(self) -> None:
        """Wait for the work that has been started."""
        self._pool.shutdown()


def is_lane_of(owner: object) -> bool:
    """Whether this thread is one that the owner's run may be waiting for."""
    return getattr(_this_thread, "owner", None) is owner


def at_once[Argument, Result](
    work: Callable[[Argument], Result], argument: Argument
) -> Outcome[Result]:
    """`Lane.start` without the thread. Here too an exception waits until the result is needed."""
    try:
        result = work(argument)
    except Exception as error:
        failure = error

        def fail() -> Result:
            raise failure

        return fail
    return lambda: result


def read_ahead(source: Source) -> Source:
    """Prepare each window while the one before it is in use. The source must reuse no memory."""
    lane = Lane()
    try:
        window = next(source, None)
        while window is not None:
            following = lane.start(lambda each: next(each, None), source)
            yield window
            window = following()
    finally:
        lane.close()
