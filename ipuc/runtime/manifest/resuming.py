"""Runs a document in stretches, with checkpoints between them, and goes on from one."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ipuc.bundle.signature import Machine
from ipuc.errors import Error, counted
from ipuc.files import remove_drafts
from ipuc.runtime.feeding.sources import after
from ipuc.runtime.interrupts import Deferral
from ipuc.runtime.manifest.checkpoints import Place, Sinks, read_place, restore, write_checkpoint
from ipuc.runtime.manifest.document import Document
from ipuc.runtime.manifest.inputs import Feed
from ipuc.runtime.manifest.loading import located

_STRETCH = 0.05
"""Seconds between two looks for a signal."""
_INTERVAL = 60
"""Seconds between two checkpoints, where the manifest gives no `every`."""


def find_place(documents: Sequence[Document], resume: bool) -> Place | None:
    """Where to go on from. Unfinished work is never overwritten by a new start."""
    files = [each.checkpoint.file for each in documents if each.checkpoint]
    if resume and not files:
        raise Error("--resume needs a manifest with a `checkpoint`")
    found = []
    for file in (each for each in files if each.path.exists()):
        with located(file.span):
            place = read_place(file.path)
        if place.runs < place.wanted and not resume:
            message = f"{file.path} holds unfinished work: {place.runs} of {place.wanted} runs"
            raise Error(
                message, file.span, hint="go on with `--resume`, or delete it to start again"
            )
        found.append((place, file))
    if not (resume and found):
        return None
    place, file = max(found, key=lambda each: each[0].document)
    own = documents[place.document].checkpoint if place.document < len(documents) else None
    if own is None or own.file.path.resolve() != file.path.resolve():
        message = f"{file.path} is the checkpoint of document {place.document + 1} of a manifest"
        raise Error(message, file.span, hint="resume it with the manifest that made it")
    return place


def set_aside(documents: Sequence[Document]) -> None:
    """A new start keeps the finished checkpoints of the one before, under another name."""
    for file in (each.checkpoint.file for each in documents if each.checkpoint):
        if (path := file.path.resolve()).exists():
            path.replace(path.with_name(f"{path.name}.old"))


class Stretches:
    """An `Again` lets the host in between runs, some twenty times a second."""

    def __init__(
        self, machine: Machine, number: int, document: Document, feed: Feed, sinks: Sinks
    ) -> None:
        assert document.checkpoint
        self._machine, self._feed, self._sinks = machine, feed, sinks
        self._entry = machine.signature.entries[document.entry]
        self._file, self._every = document.checkpoint
        work = _work(machine, document, feed)
        self._first = Place(number, work, 0, feed.runs, dict.fromkeys(feed.sources, 0), {})
        self._runs = self._saved = self._count = 0
        self._deferral = Deferral()
        self._started = self._saved_at = time.monotonic()

    def resume(self, place: Place) -> None:
        """The manifest may ask for more runs or epochs than it did."""
        path, span = self._file[:2]
        for what, now in self._first.work.items():
            if (then := place.work.get(what)) != now:
                message = f"{path} cannot be resumed, as {what} changed from {then} to {now}"
                raise Error(
                    message, span, hint="`variables: {load: FILE}` takes only its variables"
                )
        if place.loaded.keys() != self._first.loaded.keys():
            raise Error(f"{path} cannot be resumed, as the entry's inputs changed", span)
        if self._feed.draining:
            self._feed.draining.go_to(place.loaded, place.wanted - self._feed.runs)
        if place.runs > self._wanted:
            message = f"{path} is at run {place.runs}, past the {self._wanted} that are asked for"
            raise Error(message, span)
        with located(span):
            restore(self._file, place, self._machine, self._sinks)
        self._first, self._runs, self._saved = place, place.runs, place.runs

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
        if any(signals):
            self._deferral.deliver(max(signals))
        until_due = self._every - self._runs % self._every if self._every else left
        self._count, self._started = min(*counts, left, until_due), time.monotonic()
        return self._count

    def _save(self, loaded: dict[str, int]) -> None:
        stored = {name: sink.kept().stored for name, sink in self._sinks.items()}
        place = self._first._replace(
            runs=self._runs, wanted=self._wanted, loaded=loaded, stored=stored
        )
        with self._deferral.held(), located(self._file.span):
            write_checkpoint(self._file, place, self._machine, self._sinks)
        self._saved, self._saved_at = self._runs, time.monotonic()


def _work(machine: Machine, document: Document, feed: Feed) -> dict[str, Any]:
    entry, signature = machine.signature.entries[document.entry], machine.signature
    work = {
        "the entry": entry.name,
        "`shuffle`": document.shuffle,
        "`remainder`": document.remainder,
    }
    for name, port in entry.inputs.items():
        work[f"the input `{name}`"] = f"{port.type}, {feed.amounts.get(name, 'endless')}"
    for name, port in entry.outputs.items():
        keep = document.outputs[name].keep if name in document.outputs else "all"
        work[f"the output `{name}`"] = f"{port.type}, keeping {keep}"
    work |= {f"`{name}`": str(each.type) for name, each in signature.buffers.items()}
    return work | {"the number of replicas": signature.share.replicas}
