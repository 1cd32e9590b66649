"""Running a manifest's documents in order, on the same variables."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ipuc.bundle.signature import Entry, Machine, Signature
from ipuc.dtypes import Array
from ipuc.errors import Error, counted
from ipuc.resources import require_memory
from ipuc.runtime.feeding.sinks import KEEP_LESS
from ipuc.runtime.feeding.streams import (
    check_input,
    check_output,
    find_entry,
    listing,
    require_inputs,
)
from ipuc.runtime.manifest.checkpoints import Place
from ipuc.runtime.manifest.document import Document, Output
from ipuc.runtime.manifest.inputs import plan_feed
from ipuc.runtime.manifest.ledger import Ledger, check_writable, writes
from ipuc.runtime.manifest.loading import Loader, located
from ipuc.runtime.manifest.outputs import Collector
from ipuc.runtime.manifest.places import find_place, require_repeatable, set_aside
from ipuc.runtime.manifest.resuming import Stretches
from ipuc.runtime.manifest.saving import read_variables, save_outputs, save_variables
from ipuc.runtime.variables import Variables


class Outcome(NamedTuple):
    outputs: dict[str, Array]
    mismatches: dict[str, Error]
    warning: str | None
    runs: int


class Job:
    """A document with its data read and checked, ready to be run once."""

    def __init__(
        self,
        machine: Machine,
        document: Document,
        loader: Loader,
        earlier: Sequence[Document] = (),
        place: Place | None = None,
    ) -> None:
        self._machine, self._earlier, self.place = machine, earlier, place
        self.document = document
        self.entry = machine.signature.entries[document.entry]
        self.feed = plan_feed(document, self.entry, loader)
        self._collectors = {}
        for name, port in self.entry.outputs.items():
            output = document.outputs.get(name, Output())
            self._collectors[name] = Collector(name, port, output, self.feed, loader)
        kept = [(f"the output `{n}`", each.bytes, None) for n, each in self._collectors.items()]
        require_memory(sum(size for _, size, _ in kept), kept, KEEP_LESS)
        load, _, is_partial = document.variables
        self._initial = (
            read_variables(load, Variables(machine), is_partial) if load and not place else {}
        )

    def load_variables(self) -> None:
        Variables(self._machine).update(self._initial)
        self._initial = {}

    def _summary(self) -> str:
        """What ranks must agree on, or they would wait for each other."""
        saving = ", saving the variables" * bool(self.document.variables.save)
        kept = {
            name: each.keep for name, each in self.document.outputs.items() if each.keep != "all"
        }
        work = f"{counted(self.feed.runs, 'run')} of `{self.entry.name}`"
        keeping = f", keeping {kept}" * bool(kept)
        inputs = ", ".join(self.feed.amounts.values()) or "no data"
        stops = f", with checkpoints from run {self.place.runs if self.place else 0}"
        return f"{work} on {inputs}{saving}{keeping}{stops * bool(self.document.checkpoint)}"

    def run(self, progress: Callable[[int], None] | None = None) -> Outcome:
        self._machine.ranks.require_same("work", self._summary())
        self.load_variables()
        sinks = {name: collector.sink for name, collector in self._collectors.items()}
        runs, draining = self.feed.runs, self.feed.draining
        progress = None if draining else progress  # It would have no total to show.
        if self.document.checkpoint:
            stretches = Stretches(self._machine, [*self._earlier, self.document], self.feed, sinks)
            if self.place:
                stretches.resume(self.place)
            stretches.run(progress)
        else:
            self._machine.execute(self.entry, runs, self.feed.sources, sinks, progress, draining)
        save, ranks = self.document.variables.save, self._machine.ranks
        values = dict(Variables(self._machine)) if save else {}
        results = {name: collector.result(ranks) for name, collector in self._collectors.items()}
        outcome = (
            self._conclude(values, results) if ranks.rank == 0 else Outcome({}, {}, None, runs)
        )
        ranks.everyones(None)  # The next document may read what this one wrote.
        return outcome

    def _conclude(self, values: dict[str, Array], results: dict[str, Array]) -> Outcome:
        save, runs, draining = self.document.variables.save, self.feed.runs, self.feed.draining
        try:
            # The variables go first: they are what a full disk should not cost.
            warning = save_variables(save, values) if save else None
        finally:
            save_outputs(self.document.outputs, results)
        mismatches = {}
        for name, collector in self._collectors.items():
            if mismatch := collector.mismatch(results[name]):
                mismatches[name] = mismatch
        if draining:
            runs += draining.added_runs
            warning = warning or draining.warning()
        if padded := [name for name, each in self._collectors.items() if each.has_padding]:
            warning = warning or f"the padding is kept in {listing(padded)}; `rows: true` drops it"
        return Outcome(results, mismatches, warning, runs)


def plan_jobs(
    machine: Machine,
    documents: Sequence[Document],
    protected: Iterable[Path] = (),
    resume: bool = False,
) -> Iterator[Job]:
    """Check all the documents now, and give their jobs, each to be run before the next is taken.

    A document that reads what an earlier one writes has its data checked when its turn comes.
    No output may overwrite a `protected` file, or one of the program's. With `resume`, the first
    job is that of the latest checkpoint, if there is one.
    """
    machine.ranks.require_same("manifests", counted(len(documents), "document"))
    ledger, loader = Ledger(machine.files, protected), Loader()
    require_repeatable(machine, documents)
    place, planned = find_place(documents, resume), list[Job | Callable[[], Job]]()
    for number, document in enumerate(documents):
        entry = check_names(machine.signature, document)
        with located(document.spans.get("inputs")):
            require_inputs(entry, document.inputs, document.runs)
        waits = ledger.record(document)
        for use in writes(document) if machine.ranks.rank == 0 else ():
            with located(use.file.span):
                check_writable(use.file.path)
        if place is None or number >= place.document:
            own = place if place and number == place.document else None
            job = partial(
                Job, machine, document, Loader() if waits else loader, documents[:number], own
            )
            planned.append(job if waits else job())
    machine.ranks.everyones(None)  # All have looked at the checkpoints.
    if place is None and machine.ranks.rank == 0:
        set_aside(documents)
    return (item if isinstance(item, Job) else item() for item in planned)


def check_names(signature: Signature, document: Document) -> Entry:
    """The document's entry, which must have all the streams that the document names."""
    with located(document.spans.get("entry")):
        entry = find_entry(signature, document.entry)
    for name, given in document.inputs.items():
        with located(given.span):
            check_input(signature, entry, name)
    for name, output in document.outputs.items():
        with located(output.span):
            check_output(signature, entry, name)
    return entry
