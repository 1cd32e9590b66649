"""Reading a manifest's documents, as far as that needs neither the program nor the data."""

import itertools
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Literal

from ipuc.arrays import as_numbers, is_array_file
from ipuc.errors import Error
from ipuc.runtime.feeding.sinks import Keep
from ipuc.runtime.feeding.streams import listing
from ipuc.runtime.manifest.document import (
    Checkpointing,
    Document,
    Expectation,
    File,
    Inline,
    Input,
    Noise,
    Output,
    VariableFiles,
)
from ipuc.runtime.manifest.nodes import Node, Pair
from ipuc.runtime.manifest.parsing import MOST_DEPTH, parse_yaml
from ipuc.runtime.tables import is_table

_FILE_KEYS = ("file", "key", "columns", "header")
_INPUT_KEYS = {
    "file": (*_FILE_KEYS, "cycle", "shuffle"),
    "value": ("value", "cycle", "shuffle"),
    "random": ("random", "seed", "mean", "std", "low", "high"),
    "seeds": ("seeds",),
}
"""The keys that say where an input comes from, each with those that may go with it."""

_NOISE_PARAMETERS = {"normal": ("mean", "std"), "uniform": ("low", "high")}
_OUTPUT_KEYS = ("keep", "rows", "file", "key", "expect", "rtol", "atol")
_KEEPS: tuple[Literal["all", "final", "sum", "mean"], ...] = ("all", "final", "sum", "mean")
_GREATEST_SEED = 2**64 - 1


def read_manifest(path: Path) -> list[Document]:
    """The documents that say anything; an empty file is one document of defaults."""
    if is_array_file(path) or is_table(path):
        raise Error(f"{path} is data, not a manifest", hint=f"feed it with `-i STREAM={path}`")
    return [_document(root) for root in parse_yaml(path) if not root.is_null] or [Document()]


def _document(root: Node) -> Document:
    readers: dict[str, Callable[[Node], Any]] = {
        "entry": lambda node: node.text("an entry's name"),
        "inputs": lambda node: _streams(node, _input),
        "runs": lambda node: node.integer(0),
        "epochs": lambda node: node.integer(1),
        "shuffle": _shuffle_seed,
        "remainder": lambda node: node.choice(("pad", "drop")),
        "outputs": lambda node: _streams(node, _output),
        "variables": _variables,
        "checkpoint": _checkpoint,
    }
    fields = root.fields("a manifest", readers)
    spans = {key: node.span for key, node in fields.items()}
    return Document(spans, **{key: readers[key](node) for key, node in fields.items()})


def _streams(node: Node, read: Callable[[Pair], Any]) -> dict[str, Any]:
    return {name: read(pair) for name, pair in node.pairs("a mapping of stream names").items()}


def _shuffle_seed(node: Node) -> int | None:
    flag = node.flag_or_none()
    if flag is None:
        return node.integer(0, _GREATEST_SEED)
    return 0 if flag else None


def _checkpoint(node: Node) -> Checkpointing:
    if not isinstance(node.value, dict):
        return Checkpointing(_file(node))
    fields = node.fields("`checkpoint`", ("file", "every"))
    if "file" not in fields:
        raise Error("this needs a `file`", node.span)
    every = fields["every"].integer(1) if "every" in fields else None
    return Checkpointing(_file(fields["file"]), every)


def _input(pair: Pair) -> Input:
    key, node = pair
    if not isinstance(node.value, dict):
        return Input(_data(node), key.span)
    fields = node.fields("an input", dict.fromkeys(itertools.chain(*_INPUT_KEYS.values())))
    origin = next((name for name in fields if name in _INPUT_KEYS), None)
    if origin is None:
        raise Error(f"the input `{key.value}` needs one of {listing(_INPUT_KEYS)}", key.span)
    _allow_only(node, _INPUT_KEYS[origin], f"`{origin}`")
    data: File | Inline | Noise
    match origin:
        case "file":
            data = _file_with_options(fields)
        case "value":
            data = _inline(fields["value"])
        case "random":
            data = _random(node, fields)
        case _:
            data = Noise("seeds", fields["seeds"].integer(0, _GREATEST_SEED))
    return Input(data, key.span, **_flags(fields, "cycle", "shuffle"))


def _random(node: Node, fields: dict[str, Node]) -> Noise:
    kind: Any = fields["random"].choice(_NOISE_PARAMETERS)
    names = _NOISE_PARAMETERS[kind]
    _allow_only(node, ("random", "seed", *names), f"`random: {kind}`")
    seed = fields["seed"].integer(0, _GREATEST_SEED) if "seed" in fields else None
    return Noise(kind, seed, {name: fields[name].number() for name in names if name in fields})


def _output(pair: Pair) -> Output:
    key, node = pair
    if isinstance(node.value, str) and not node.is_null:
        if "." not in node.value:
            raise node.unexpected("a file's name, or a mapping such as `{keep: final}`")
        return Output(key.span, files=(_file(node),))
    fields = node.fields("an output", _OUTPUT_KEYS)
    for name, needed in (("key", "file"), ("rtol", "expect"), ("atol", "expect")):
        if name in fields and needed not in fields:
            raise Error(f"`{name}` means nothing without `{needed}`", fields[name].span)
    output = Output(key.span, rows="rows" in fields and fields["rows"].flag())
    if "keep" in fields:
        output = output._replace(keep=_keep(fields["keep"]))
    if output.rows and output.keep in ("final", "sum", "mean"):
        message = f"`rows` joins transfers, but `keep: {output.keep}` leaves only one"
        raise Error(message, fields["rows"].span)
    if "file" in fields:
        output = output._replace(files=(_file_with_options(fields),))
    if "expect" in fields:
        tolerances = {name: fields[name].number(0) for name in ("rtol", "atol") if name in fields}
        output = output._replace(expect=Expectation(_data(fields["expect"]), **tolerances))
    return output


def _keep(node: Node) -> Keep:
    if isinstance(node.value, dict) and node.value:
        return node.fields("`keep`", ("every",))["every"].integer(1)
    return node.choice(_KEEPS, hint="or say `{every: N}` for one transfer in N")


def _variables(node: Node) -> VariableFiles:
    fields = node.fields("`variables`", ("load", "save", "partial"))
    load, save = (_file(fields[name]) if name in fields else None for name in ("load", "save"))
    return VariableFiles(load, save, **_flags(fields, "partial"))


def _data(node: Node) -> File | Inline:
    """An array: inline, or in a file."""
    if isinstance(node.value, dict):
        fields = node.fields("a file's description", _FILE_KEYS)
        if "file" not in fields:
            raise Error("this needs a `file`", node.span)
        return _file_with_options(fields)
    if node.is_null:
        raise node.unexpected("a file's name, a number or a list")
    if isinstance(node.value, str) and _element(node) is None:
        return _file(node)
    return _inline(node)


def _file(node: Node) -> File:
    name = os.path.expanduser(node.text("a file's name"))
    return File(Path(node.place.file).parent / name, node.span)


def _file_with_options(fields: dict[str, Node]) -> File:
    file = _file(fields["file"])
    if "key" in fields:
        file = file._replace(key=fields["key"].text("an array's name"))
    if "header" in fields:
        file = file._replace(header=fields["header"].flag())
    if "columns" in fields:
        node = fields["columns"]
        items = node.value if isinstance(node.value, list) and node.value else [node]
        file = file._replace(columns=tuple(item.text("a column or a range") for item in items))
    return file


def _inline(node: Node) -> Inline:
    values = _nested_numbers(node, 0)
    try:
        return Inline(as_numbers(values, "this array"), node.span)
    except Error as error:
        raise error.at(node.span) from None


def _nested_numbers(node: Node, depth: int) -> Any:
    if isinstance(node.value, list):
        if depth > MOST_DEPTH:  # Aliases can nest deeper than the text does.
            raise Error(f"this is nested more than {MOST_DEPTH} deep", node.span)
        return [_nested_numbers(item, depth + 1) for item in node.value]
    element = _element(node)
    if element is None:
        raise node.unexpected("a number")
    return element


def _element(node: Node) -> float | None:
    number = node.number_or_none()
    return node.flag_or_none() if number is None else number


def _flags(fields: dict[str, Node], *names: str) -> dict[str, bool]:
    return {name: fields[name].flag() for name in names if name in fields}


def _allow_only(node: Node, allowed: Collection[str], partner: str) -> None:
    for name, pair in node.pairs("a mapping").items():
        if name not in allowed:
            raise Error(f"`{name}` does not go with {partner}", pair.key.span)
