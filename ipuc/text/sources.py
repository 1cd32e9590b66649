"""Gathers the declarations of a file and of those that it includes."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ipuc.errors import Error, Span
from ipuc.files import read_text, real_path
from ipuc.text import limits, syntax
from ipuc.text.parser import parse_syntax

_Value = syntax.Param | syntax.Variable | syntax.RemoteBuffer


@dataclass
class Declarations:
    """All that a program declares. Values, streams and callables have names of their own."""

    values: dict[str, _Value] = field(default_factory=dict)
    streams: dict[str, syntax.Stream] = field(default_factory=dict)
    graphs: dict[str, syntax.Graph] = field(default_factory=dict)
    functions: dict[str, syntax.HostFunction] = field(default_factory=dict)
    replicas: syntax.Replicas | None = None
    included_streams: set[str] = field(default_factory=set)
    """These are part of the module only if an entry reaches them."""
    directories: dict[str, Path] = field(default_factory=dict)
    """For each variable, the folder that its file's paths are relative to."""
    files: list[Path] = field(default_factory=list)
    """The files that are included, and then those that the variables resolved so far name."""


def read_source(path: Path) -> str:
    if os.path.isfile(path) and path.stat().st_size > limits.FILE_BYTES:
        hint = 'keep large arrays in files of their own: `file("w.npy")`'
        raise Error(f"{path} is larger than {limits.FILE_BYTES >> 20} MiB", hint=hint)
    return read_text(path)


def gather(
    text: str, name: str, directory: Path, origins: Mapping[int, Span] | None
) -> Declarations:
    gatherer = _Gatherer(real_path(directory / Path(name).name))
    gatherer.add(parse_syntax(text, name, origins).declarations, directory)
    return gatherer.finish()


class _Gatherer:
    def __init__(self, root: Path) -> None:
        self._found = Declarations()
        self._open = [root]
        """The file being read, after those that led to it."""
        self._seen = {root}
        self._streams_of_entries: list[syntax.Stream] = []

    def add(self, declarations: list[syntax.Declaration], directory: Path) -> None:
        found, is_included = self._found, len(self._open) > 1
        left_out = _only_for_entries(declarations) if is_included else set()
        for declaration in declarations:
            match declaration:
                case syntax.Include(path, span):
                    self._include(directory / path, span)
                case syntax.Param() | syntax.Variable() | syntax.RemoteBuffer():
                    _declare(found.values, declaration)
                    found.directories[declaration.name.text] = directory
                case syntax.Stream(name=name) if name.text in left_out:
                    self._streams_of_entries.append(declaration)
                case syntax.Stream(name=name):
                    _declare(found.streams, declaration)
                    if is_included:
                        found.included_streams.add(name.text)
                case syntax.Graph() if not (declaration.is_entry and is_included):
                    _declare(found.graphs, declaration, found.functions)
                case syntax.Replicas(span=span):
                    if found.replicas:
                        error = Error("`replicas` is declared twice", span)
                        raise error.note("it is also declared here", found.replicas.span)
                    found.replicas = declaration
                case syntax.HostFunction():
                    _declare(found.functions, declaration, found.graphs)

    def finish(self) -> Declarations:
        # The streams of included entries clash with nothing, but may be used where nothing does.
        for stream in self._streams_of_entries:
            if self._found.streams.setdefault(stream.name.text, stream) is stream:
                self._found.included_streams.add(stream.name.text)
        return self._found

    def _include(self, path: Path, span: Span) -> None:
        real = real_path(path)
        if real in self._open:
            cycle = [*self._open[self._open.index(real) :], real]
            raise Error(f"files include each other: {' -> '.join(p.name for p in cycle)}", span)
        self._found.files.append(path.absolute())
        if real in self._seen:
            return
        if len(self._open) > limits.NESTING:
            raise Error(f"includes are nested more than {limits.NESTING} deep", span)
        if os.path.exists(real) and not real.is_file():
            raise Error(f"cannot include {path}: it is not a file", span)
        try:
            text = read_source(path)
        except Error as error:
            raise error.at(span) from None
        self._seen.add(real)
        self._open.append(real)
        try:
            self.add(parse_syntax(text, str(path)).declarations, path.parent)
        except Error as error:
            raise error.note("included from here", span) from None
        self._open.pop()


def _declare[Named: _Value | syntax.Stream | syntax.Callee](
    table: dict[str, Named], declaration: Named, *rivals: Mapping[str, Any]
) -> None:
    name = declaration.name
    for taken in (table, *rivals):
        if name.text in taken:
            error = Error(f"`{name.text}` is declared twice", name.span)
            raise error.note("it is also declared here", taken[name.text].name.span)
    table[name.text] = declaration


def _only_for_entries(declarations: list[syntax.Declaration]) -> set[str]:
    """The names that a file's entries may use as streams, and its other graphs do not."""
    by_entries: set[str] = set()
    by_others: set[str] = set()
    for graph in declarations:
        if isinstance(graph, syntax.Graph):
            (by_entries if graph.is_entry else by_others).update(_possible_streams(graph))
    return by_entries - by_others


def _possible_streams(graph: syntax.Graph) -> set[str]:
    used, introduced, transferred = set(), set(), set()
    for node in syntax.walk(graph.body):
        match node:
            case syntax.Name(text):
                used.add(text)
            case syntax.Binding(name):
                introduced.add(name.text)
            case syntax.Call(
                "host_load" | "host_store", (syntax.Argument(_, syntax.Name(text)), *_)
            ):
                transferred.add(text)
    parameters = {parameter.name.text for parameter in graph.signature.parameters}
    return ((used - introduced) | transferred) - parameters
