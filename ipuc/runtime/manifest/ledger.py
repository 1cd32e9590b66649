"""Which files a manifest reads and writes, so that a clash is found before anything runs."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ipuc.arrays import archive_format, holds_named_arrays, is_array_file
from ipuc.errors import Error
from ipuc.files import real_path
from ipuc.runtime.manifest.document import Document, File
from ipuc.runtime.manifest.loading import located
from ipuc.runtime.tables import is_table

_VARIABLES, _CHECKPOINT, _PROGRAM = "the variables", "the checkpoint", "the program"


class Use(NamedTuple):
    file: File
    content: str

    @property
    def identity(self) -> str:
        return os.path.realpath(self.file.path)

    @property
    def item(self) -> str:
        key = self.file.key
        return self.content if key is None else f"{self.content} (key `{key}`)"


class Ledger:
    """Is told of the documents in their order."""

    def __init__(self, program_files: Iterable[Path], protected: Iterable[Path] = ()) -> None:
        # What is read from files that no earlier document writes.
        self._originals = [Use(File(path), _PROGRAM) for path in program_files]
        self._originals += [Use(File(path), "this command") for path in protected]
        self._written: dict[str, list[Use]] = {}

    def record(self, document: Document) -> bool:
        """Refuse a document's clashes, and say whether it reads what an earlier one writes."""
        read = list(reads(document))
        originals = [use for use in read if use.identity not in self._written]
        self._originals += originals
        by_file: dict[str, list[Use]] = {}
        for use in writes(document):
            with located(use.file.span):
                _check_format(use)
            self.check_spares_originals(use)
            for other in by_file.setdefault(use.identity, []):
                if not _can_share(use, other):
                    raise _clash(use, other)
            by_file[use.identity].append(use)
        for identity, uses in by_file.items():
            for earlier in self._written.get(identity, []):
                # A file is written anew, so only what is written again under its key survives.
                if all(use.item != earlier.item for use in uses):
                    raise _clash(uses[0], earlier)
        self._written |= by_file
        return len(originals) < len(read)

    def check_spares_originals(self, use: Use) -> None:
        path = use.file.path
        for original in self._originals:
            if not _is_same_file(original, use) or _goes_on_training(original, use):
                continue
            lost = f"{path}, which is read for {original.content}"
            if original.content == _PROGRAM:
                lost = f"the program's own file {path}"
            message = f"{use.content} would overwrite {lost}"
            error = Error(message, use.file.span, hint="write it somewhere else")
            raise error.note("it is named here", original.file.span)


def writes(document: Document) -> Iterator[Use]:
    for name, output in document.outputs.items():
        for file in output.files:
            key = (file.key or name) if holds_named_arrays(file.path) else file.key
            yield Use(file._replace(key=key), f"the output `{name}`")
    if document.variables.save is not None:
        yield Use(document.variables.save, _VARIABLES)
    if document.checkpoint is not None:
        yield Use(file := document.checkpoint.file, _CHECKPOINT)
        yield Use(file._replace(path=file.old_path), "the earlier checkpoint")


def check_writable(path: Path) -> None:
    """Try what `replacing` will do, so that no long run is lost at its end."""
    target = real_path(path)
    try:
        if target.is_dir():
            raise Error(f"cannot write {path}: it is a folder")
        if not target.parent.is_dir():
            raise Error(f"cannot write {path}: there is no folder {path.parent}")
        if target.exists() and not os.access(target, os.W_OK):
            raise Error(f"cannot write {path}: it is read-only")
        if target.is_file() or not target.exists():
            probe = target.with_name(f".{os.urandom(8).hex()}.part")
            probe.touch(exist_ok=False)
            probe.unlink()
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None


def reads(document: Document) -> Iterator[Use]:
    for name, given in document.inputs.items():
        if isinstance(given.data, File):
            yield Use(given.data, f"the input `{name}`")
    for name, output in document.outputs.items():
        if output.expect is not None and isinstance(output.expect.data, File):
            yield Use(output.expect.data, f"what is expected of `{name}`")
    if document.variables.load is not None:
        yield Use(document.variables.load, _VARIABLES)


def _check_format(use: Use) -> None:
    path = use.file.path
    if use.content in (_VARIABLES, _CHECKPOINT):
        archive_format(path)
    elif path.suffix and not is_array_file(path) and not is_table(path):
        hint = "use .npy, .npz, .safetensors, .csv or .tsv"
        raise Error(f"an output cannot be written as a {path.suffix} file", hint=hint)
    elif use.file.key is not None and not holds_named_arrays(path):
        raise Error(f"{path} holds one array without a name, so it takes no `key`")


def _is_same_file(one: Use, other: Use) -> bool:
    try:
        return one.file.path.samefile(other.file.path)
    except OSError:
        return one.identity == other.identity


def _goes_on_training(read: Use, written: Use) -> bool:
    """Variables may be saved to where they came from."""
    is_own_weights = read.content == _PROGRAM and holds_named_arrays(read.file.path)
    return written.content == _VARIABLES and (read.content == _VARIABLES or is_own_weights)


def _can_share(one: Use, other: Use) -> bool:
    """Outputs can share an archive, under different keys."""
    keys = one.file.key, other.file.key
    return one.content == other.content or (None not in keys and keys[0] != keys[1])


def _clash(use: Use, earlier: Use) -> Error:
    message = f"{use.item} would overwrite {earlier.item} in {use.file.path}"
    return Error(message, use.file.span).note("it is first named here", earlier.file.span)
