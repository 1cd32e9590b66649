"""Runs a document in stretches, with checkpoints between them."""

import time
from collections.abc import Callable, Mapping, Sequence

from ipuc.bundle.signature import Machine
from ipuc.errors import Error, counted
from ipuc.files import remove_drafts
from ipuc.runtime.feeding.sources import after
from ipuc.runtime.interrupts import Deferral
from ipuc.runtime.manifest.checkpoints import Place, Sinks, restore, write_checkpoint
from ipuc.runtime.manifest.document import Document
from ipuc.runtime.manifest.inputs import Feed
from ipuc.runtime.manifest.loading import located
from ipuc.runtime.manifest.places import require_same_work, work_of

_STRETCH = 0.05
"""Seconds between two looks for a signal."""
_MOST_RUNS = 1000
"""In a stretch, since runs may suddenly get slower."""
_INTERVAL = 60
"""Seconds between two checkpoints, where the manifest gives no `every`."""


class Stretches:
    """An `Again` lets the host in between runs, some twenty times a second."""

    def __init__(
        self, machine: Machine, documents: Sequence[Document], feed: Feed, sinks: Sinks
    ) -> None:
        """It runs the last of the documents."""
        document = documents[-1]
        assert document.checkpoint
        self._machine, self._feed, self._sinks = machine, feed, sinks
        self._entry = machine.signature.entries[document.entry]
        self._file, self._every = document.checkpoint
        work, epoch = work_of(machine, documents, feed), feed.runs // feed.epochs
        loaded = dict.fromkeys(feed.sources, 0)
        self._first = Place(len(documents) - 1, work, epoch, 0, feed.runs, loaded, {})
        self._runs = self._saved = self._count = 0
        self._deferral = Deferral()
        self._started = self._saved_at = time.monotonic()

    def resume(self, place: Place) -> None:
        """The manifest may ask for more runs or epochs than it did."""
        path, span = self._file[:2]
        require_same_work(self._file, place, self._first, bool(self._feed.draining))
        if self._feed.draining:
            self._feed.draining.go_to(place.loaded, place.wanted - self._feed.runs)
        if place.runs > self._wanted:
            message = f"{path} is at run {place.runs}, past the {self._wanted} that are asked for"
            raise Error(message, span)
        with located(span):
            restore(self._file, place, self._machine, self._sinks)
        self._first = place._replace(epoch=self._first.epoch)
        self._runs = self._saved = place.runs

    def run(self, progress: Callable[[int], None] | None) -> None:
        first = self._first
        sources = {
            name: after(each, first.loaded[name]) for name, each in self._feed.sources.items()
        }
        shown = progress and (lambda runs: progress(first.runs + runs))
        if self._machine.ranks.rank == 0:
            remove_drafts(self._file.path)
        try:
            with self._deferral:
                self._machine.execute(self._entry, 0, sources, self._sinks, shown, self._again)
        except KeyboardInterrupt as stop:
            if self._saved:
                stop.add_note(f"`--resume` goes on after {counted(self._saved, 'run')}")
            raise

    @property
    def _wanted(self) -> int:
        return self._feed.runs + (self._feed.draining.added_runs if self._feed.draining else 0)

    def _again(self, since: Mapping[str, int]) -> int:
        loaded = {name: count + since[name] for name, count in self._first.loaded.items()}
        self._runs += self._count
        if self._feed.draining and self._count and self._runs == self._wanted:
            self._feed.draining(loaded)
        now, left = time.monotonic(), self._wanted - self._runs
        count = int(self._count * min(4, _STRETCH / (now - self._started))) or 1
        is_due = self._runs % self._every == 0 if self._every else now > self._saved_at + _INTERVAL
        votes = self._machine.ranks.everyones((count, is_due, self._deferral.pending or 0))
        counts, dues, signals = zip(*votes, strict=True)
        # A buffer's file changes from the first run on, so the start is saved too.
        if not self._runs or (self._count and (any(dues) or any(signals) or not left)):
            self._save(loaded)
            signals = tuple(self._machine.ranks.everyones(self._deferral.pending or 0))
        if any(signals):
            self._deferral.deliver(max(signals))
        until_due = self._every - self._runs % self._every if self._every else left
        self._count, self._started = min(*counts, left, until_due, _MOST_RUNS), time.monotonic()
        return self._count

    def _save(self, loaded: dict[str, int]) -> None:
        stored = {name: sink.kept().stored for name, sink in self._sinks.items()}
        place = self._first._replace(
            runs=self._runs, wanted=self._wanted, loaded=loaded, stored=stored
        )
        with self._deferral.held(), located(self._file.span):
            write_checkpoint(self._file, place, self._machine, self._sinks)
        self._saved, self._saved_at = self._runs, time.monotonic()
