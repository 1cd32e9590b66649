"""Which checkpoint a manifest goes on from, and whether it may."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ipuc.bundle.signature import Machine
from ipuc.errors import Error
from ipuc.files import real_path, reserved
from ipuc.runtime.manifest.checkpoints import Place, read_place
from ipuc.runtime.manifest.document import Document, File, Input, Noise, Output
from ipuc.runtime.manifest.inputs import Feed
from ipuc.runtime.manifest.ledger import check_writable
from ipuc.runtime.manifest.loading import located


@contextlib.contextmanager
def checkpoints_reserved(documents: Sequence[Document]) -> Iterator[None]:
    """Two processes on one checkpoint would each save over the other's work."""
    files = (each.checkpoint.file for each in documents if each.checkpoint)
    with contextlib.ExitStack() as stack:
        for file in {real_path(each.path): each for each in files}.values():
            with located(file.span):
                check_writable(file.path)
                stack.enter_context(reserved(file.path))
        yield


def find_place(documents: Sequence[Document], resume: bool) -> Place | None:
    """Where to go on from. Unfinished work is never overwritten by a new start."""
    if resume and not any(each.checkpoint for each in documents):
        raise Error("--resume needs a manifest with a `checkpoint`")
    found = _places(documents)
    for place, file in () if resume else found:
        if place.runs < place.wanted and (place.runs or place.document):
            message = f"{file.path} holds unfinished work: {place.runs} of {place.wanted} runs"
            hint = "go on with `--resume`, or delete it to start again"
            raise Error(message, file.span, hint=hint)
    if not (resume and found):
        return None
    place, file = max(found, key=lambda each: each[0].document)
    own = documents[place.document].checkpoint if place.document < len(documents) else None
    if own is None or real_path(own.file.path) != real_path(file.path):
        message = f"{file.path} is the checkpoint of document {place.document + 1} of a manifest"
        raise Error(message, file.span, hint="resume it with the manifest that made it")
    return place


def set_aside(documents: Sequence[Document]) -> None:
    """A new start keeps the finished checkpoints of the one before, under other names."""
    for place, file in _places(documents):
        if place.runs and (path := real_path(file.path)).exists():
            path.replace(file.old_path)


def _places(documents: Iterable[Document]) -> list[tuple[Place, File]]:
    found = []
    for file in (each.checkpoint.file for each in documents if each.checkpoint):
        if os.path.exists(file.path):
            with located(file.span):
                found.append((read_place(file.path), file))
    return found


def require_repeatable(machine: Machine, documents: Sequence[Document]) -> None:
    """Resuming runs the documents after a checkpoint again, so none may change what they read."""
    if not any(each.checkpoint for each in documents):
        return
    hint, read = "give this document a `checkpoint` too", set(map(real_path, machine.files))
    for name, path in machine.buffers.files.items():
        if machine.signature.buffers[name].is_written and not documents[0].checkpoint:
            message = f"the first document may change {path}, so it could not be run again"
            raise Error(message, next(iter(documents[0].spans.values()), None), hint=hint)
    for document in documents:
        load, save, _ = document.variables
        read = set() if document.checkpoint else read | ({real_path(load.path)} if load else set())
        if save and real_path(save.path) in read:
            message = f"this replaces {save.path}, which `--resume` would have to read again"
            raise Error(message, save.span, hint=hint)


def work_of(machine: Machine, documents: Sequence[Document], feed: Feed) -> dict[str, Any]:
    """What must stay the same for the place in the last of the documents to mean anything."""
    *earlier, document = documents
    entry, signature = machine.signature.entries[document.entry], machine.signature
    work: dict[str, Any] = {"the entry": entry.name, "`shuffle`": document.shuffle}
    for number, each in enumerate(earlier, 1):
        work[f"document {number}"] = f"{each.entry} (runs: {each.runs}, epochs: {each.epochs})"
    for name, port in entry.inputs.items():
        source = _source(document.inputs.get(name), feed.amounts.get(name))
        work[f"the input `{name}`"] = f"{port.type}, {source}"
    for name, port in entry.outputs.items():
        keep = document.outputs.get(name, Output()).keep
        work[f"the output `{name}`"] = f"{port.type}, keeping {keep}"
    for name, buffer in signature.buffers.items():
        file = machine.buffers.files.get(name) if buffer.is_written else None
        work[f"`{name}`"] = f"{buffer.type} in {file.name if file else 'memory'}"
    return work | {"`remainder`": document.remainder, "the replicas": signature.share.replicas}


def _source(given: Input | None, amount: str | None) -> str:
    if given and isinstance(given.data, Noise):
        return f"{given.data.kind} {dict(given.data.parameters)} with the seed {given.data.seed}"
    if given and amount:
        return amount + ", cycling" * given.cycle + ", unshuffled" * (not given.shuffle)
    return "unused"


def require_same_work(file: File, then: Place, now: Place, drains: bool) -> None:
    pairs = {what: (then.work.get(what), each) for what, each in now.work.items()}
    pairs["the inputs"] = sorted(then.loaded), sorted(now.loaded)
    if then.runs > min(then.epoch, now.epoch) and now.wanted >= then.runs and not drains:
        pairs["the runs in an epoch"] = then.epoch, now.epoch
    for what, (old, new) in pairs.items():
        if old != new:
            message = f"{file.path} cannot be resumed, as {what} changed from {old} to {new}"
            raise Error(message, file.span, hint="`variables: {load: FILE}` takes its variables")
