"""Ctrl-C and SIGTERM, put off until the work is at a place where it can be saved."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any

_GRACE = 0.35
"""Seconds. With the time that native code then takes to stop, it stays under one."""


class Deferral:
    """While it is entered, a signal waits for `deliver`, or else for the end of its grace."""

    def __init__(self) -> None:
        self.pending: int | None = None
        self._handlers: dict[int, Any] = {}
        self._deadline, self._is_held = 0.0, False
        self._timer = threading.Timer(_GRACE, self._insist)

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(signal.getsignal(number)):
                    self._handlers[number] = signal.signal(number, self._note)

    def __exit__(self, kind: object, *_: object) -> None:
        self._timer.cancel()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self.pending and kind is None:
            self.deliver(self.pending)

    def deliver(self, number: int) -> None:
        self._handlers.get(number, signal.default_int_handler)(number, None)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Here the grace does not end by itself, but only at another signal."""
        self._is_held = True
        try:
            yield
        finally:
            self._is_held = False

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.pending is None:
            self.pending, self._deadline = number, time.monotonic() + _GRACE
            self._timer.start()
        elif time.monotonic() >= self._deadline:  # `timeout` sends its signal twice at once.
            self.deliver(number)

    def _insist(self) -> None:
        if self.pending and not self._is_held:
            signal.pthread_kill(threading.main_thread().ident or 0, self.pending)
