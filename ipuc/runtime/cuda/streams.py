"""Copies transfers out of sources' windows, and into sinks'."""

import numpy as np

from ipuc.bundle.signature import Sink, Source
from ipuc.dtypes import Array

_NO_WINDOW = np.empty(0)


class Intake:
    def __init__(self, source: Source) -> None:
        self._source, self._left, self.loaded = source, _NO_WINDOW, 0

    def fill(self, room: Array) -> int:
        """Returns how many transfers it got, which is fewer only if the source has run dry."""
        filled = 0
        while filled < len(room):
            if len(self._left):
                some = self._left[: len(room) - filled]
                room[filled : filled + len(some)] = some
                filled, self._left = filled + len(some), self._left[len(some) :]
            elif (window := next(self._source, None)) is not None:
                self._left = window
            else:
                break
        self.loaded += filled
        return filled


class Outlet:
    def __init__(self, sink: Sink) -> None:
        self._sink, self._stored = sink, 0
        self._window: Array | None = None

    def give(self, transfers: Array) -> None:
        while len(transfers):
            if self._window is None:
                self._window = self._sink.room()
            some = transfers[: len(self._window) - self._stored]
            self._window[self._stored : self._stored + len(some)] = some
            self._stored, transfers = self._stored + len(some), transfers[len(some) :]
            if self._stored == len(self._window):
                self.commit()

    def commit(self) -> None:
        if self._window is not None:
            self._window, stored, self._stored = None, self._stored, 0
            self._sink.commit(stored)
