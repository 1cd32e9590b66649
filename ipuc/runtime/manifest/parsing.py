"""YAML text to nodes.

They are built from the parser's events. PyYAML's own composer recurses in C without a limit, lets
a key be given twice, and cannot tell how much an alias stands for.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from ipuc.errors import Error
from ipuc.files import read_text
from ipuc.runtime.manifest.nodes import Node, Pair, Place

MOST_DEPTH = 64
MOST_ALIASED_NODES = 1_000_000

_PLAIN_TAGS = {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "seq", "map")
}


def parse_yaml(path: Path) -> list[Node]:
    """The root of each document of a file."""
    text = read_text(path)
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    composer = _Composer(str(path), text.split("\n"), yaml.parse(_untabbed(text), loader))
    try:
        return list(composer.documents())
    except yaml.MarkedYAMLError as error:
        raise composer.explain(error) from None
    except yaml.reader.ReaderError as error:
        raise Error(f"{path} is not YAML: {error.reason} (at {error.position})") from None


def _untabbed(text: str) -> str:
    """YAML forbids tabs as indentation. Where no line has spaces there, their meaning is plain."""
    if re.search(r"^\t* [ \t]*[^\s#]", text, re.MULTILINE):
        return text
    return re.sub(r"^\t+", lambda tabs: " " * len(tabs[0]), text, flags=re.MULTILINE)


class _Composer:
    def __init__(self, file: str, lines: list[str], events: Iterator[Any]) -> None:
        self._file = file
        self._lines = lines
        self._events = events
        self._anchors: dict[str, tuple[Node, int]] = {}
        self._nodes = 0
        self._aliased_nodes = 0

    def documents(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield self._node(next(self._events), 0)

    def explain(self, error: yaml.MarkedYAMLError) -> Error:
        span = self._place(error.problem_mark).span()
        has_tab = "\t" in span.text[: span.column]
        hint = "indent with spaces, or else only with tabs" if has_tab else None
        fault = Error(f"this is not valid YAML: {error.problem}", span, hint=hint)
        if error.context and error.context_mark and error.context_mark.line + 1 != span.line:
            fault.note(error.context, self._place(error.context_mark).span())
        return fault

    def _place(self, start: Any, end: Any = None) -> Place:
        width = end.column - start.column if end and end.line == start.line else 1
        return Place(self._file, self._lines, start.line, start.column, width)

    def _node(self, event: Any, depth: int) -> Node:
        place = self._place(event.start_mark, event.end_mark)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), place)
        if depth > MOST_DEPTH:
            raise Error(f"this is nested more than {MOST_DEPTH} deep", place.span())
        if event.tag is not None and event.tag not in _PLAIN_TAGS:
            raise Error(f"a manifest cannot use the tag `{event.tag}`", place.span())
        before = self._nodes
        self._nodes += 1
        if isinstance(event, yaml.ScalarEvent):
            node = Node(event.value, place)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(self._children(depth), place)
        else:
            node = Node(_pair_up(self._children(depth)), place)
        if event.anchor is not None:
            self._anchors[event.anchor] = node, self._nodes - before
        return node

    def _children(self, depth: int) -> list[Node]:
        children = []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            children.append(self._node(event, depth + 1))
        return children

    def _alias(self, anchor: str, place: Place) -> Node:
        if anchor not in self._anchors:
            raise Error(f"no `&{anchor}` is complete before this alias", place.span())
        node, size = self._anchors[anchor]
        self._nodes += size
        self._aliased_nodes += size
        if self._aliased_nodes > MOST_ALIASED_NODES:
            message = f"the aliases up to here stand for more than {MOST_ALIASED_NODES} values"
            raise Error(message, place.span(), hint="put large arrays in files")
        return node


def _pair_up(children: list[Node]) -> dict[str, Pair]:
    pairs: dict[str, Pair] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        name = key.text("a name")
        if name in pairs:
            error = Error(f"the key `{name}` is given twice", key.span)
            raise error.note("it is first given here", pairs[name].key.span)
        pairs[name] = Pair(key, value)
    if merge := pairs.pop("<<", None):
        parents = merge.value.value if isinstance(merge.value.value, list) else [merge.value]
        for parent in parents:
            pairs = parent.pairs("a mapping to merge") | pairs
    return pairs
