"""What the command line changes in a manifest."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ipuc.arrays import holds_named_arrays
from ipuc.bundle.signature import Entry, Signature
from ipuc.files import file_in
from ipuc.runtime.feeding.streams import check_input
from ipuc.runtime.manifest.document import Document, File, Input, Output
from ipuc.runtime.manifest.jobs import check_names
from ipuc.runtime.tables import is_table


def override(
    signature: Signature,
    documents: Sequence[Document],
    files: Mapping[str, Path],
    folder: Path | None,
) -> list[Document]:
    """Feed streams from `files` wherever they are loaded, and write each output into `folder`."""
    entries = [check_names(signature, document) for document in documents]
    for name in files:
        if all(name not in entry.inputs for entry in entries):
            check_input(signature, entries[0], name)
    changed = []
    for document, entry in zip(documents, entries, strict=True):
        inputs = dict(document.inputs)
        for name, path in files.items():
            if name in entry.inputs:
                inputs[name] = _from_file(inputs.get(name), path)
        outputs = document.outputs if folder is None else _into(folder, document, entry)
        changed.append(document._replace(inputs=inputs, outputs=outputs))
    return changed


def _from_file(given: Input | None, path: Path) -> Input:
    """Another file takes the place of the manifest's, and keeps the options that suit it."""
    if given is None:
        return Input(File(path))
    file = File(path)
    if isinstance(given.data, File) and is_table(path):
        file = File(path, columns=given.data.columns, header=given.data.header)
    if isinstance(given.data, File) and holds_named_arrays(path):
        file = File(path, key=given.data.key)
    return given._replace(data=file, span=None)


def _into(folder: Path, document: Document, entry: Entry) -> dict[str, Output]:
    outputs = {}
    for name in entry.outputs:
        output = document.outputs.get(name, Output())
        outputs[name] = output._replace(files=(*output.files, File(file_in(folder, name, ".npy"))))
    return outputs
