"""A manifest to start from."""

import json
import re
from pathlib import Path

from ipuc.bundle.signature import Entry, Port
from ipuc.files import file_in
from ipuc.runtime.manifest.document import Document, File


def starter_manifest(entry: Entry, document: Document) -> str:
    """Names a file for each stream: the one that was given, or else one called after it."""
    lines = [] if entry.name == "main" else [f"entry: {_quoted(entry.name)}"]
    lines.append("inputs:")
    for name, port in entry.inputs.items():
        data = document.inputs[name].data if name in document.inputs else None
        file = data.path if isinstance(data, File) else file_in(Path(), name, ".npy")
        if port.transfers != 0:
            lines.append(f"  {_quoted(name)}: {{file: {_quoted(str(file))}}}  # {_describe(port)}")
    if entry.outputs:
        lines.append("outputs:")
    for name, port in entry.outputs.items():
        file = file_in(Path(), name, ".out.npy" if name in entry.inputs else ".npy")
        lines.append(f"  {_quoted(name)}: {{file: {_quoted(str(file))}}}  # {_describe(port)}")
    return "\n".join(lines)


def _describe(port: Port) -> str:
    if port.transfers is None:
        return f"{port.type}, as often as the data demands"
    return f"{port.type}, {'once' if port.transfers == 1 else f'{port.transfers} times'} a run"


def _quoted(text: str) -> str:
    is_plain = re.fullmatch(r"[\w./][\w./-]*", text)
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable())
