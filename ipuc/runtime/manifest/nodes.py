"""Values of a YAML file that know their place in it.

A scalar stays text until its reader says what it must be. So YAML 1.1's guesses do no harm: `no`
can be a stream's name, `695e0514` a file's, and `1e-3` a number.
"""

import math
import re
from collections.abc import Collection
from typing import NamedTuple

from ipuc.errors import Error, Span, nearest
from ipuc.runtime.feeding.streams import listing, suggest

_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NULLS = ("", "~", "null")
_SPECIAL_FLOAT = re.compile(r"[-+]?\.?(inf|infinity|nan)", re.IGNORECASE)


class Place(NamedTuple):
    """A `Span` that is cheap to make, as an inline array may have very many numbers."""

    file: str
    lines: list[str]
    line: int
    column: int
    width: int

    def span(self) -> Span:
        text = self.lines[self.line] if self.line < len(self.lines) else ""
        shown = text if len(text) <= 200 else ""
        return Span(self.file, self.line + 1, self.column + 1, self.width, shown)


class Node(NamedTuple):
    value: str | list[Node] | dict[str, Pair]
    place: Place

    @property
    def span(self) -> Span:
        return self.place.span()

    @property
    def is_null(self) -> bool:
        return isinstance(self.value, str) and self.value.lower() in _NULLS

    def unexpected(self, wanted: str, hint: str | None = None) -> Error:
        if isinstance(self.value, str):
            found = f"`{self.value[:60]}`" if self.value else "nothing"
        else:
            found = "a list" if isinstance(self.value, list) else "a mapping"
        return Error(f"expected {wanted}, found {found}", self.span, hint=hint)

    def pairs(self, wanted: str) -> dict[str, Pair]:
        """A mapping's pairs, by their keys."""
        if self.is_null:
            return {}
        if not isinstance(self.value, dict):
            cramped = isinstance(self.value, str) and ":" in self.value
            raise self.unexpected(wanted, "a colon needs a space after it" if cramped else None)
        return self.value

    def fields(self, wanted: str, known: Collection[str]) -> dict[str, Node]:
        """A mapping's values, by keys that must be known."""
        pairs = self.pairs(wanted)
        for name, pair in pairs.items():
            if name not in known:
                hint = suggest(name, known, "keys")
                if name.partition(":")[0] in known:
                    hint = "a colon needs a space after it"
                raise Error(f"unknown key `{name}` in {wanted}", pair.key.span, hint=hint)
        return {name: pair.value for name, pair in pairs.items()}

    def text(self, wanted: str) -> str:
        if not isinstance(self.value, str) or not self.value or "\0" in self.value:
            raise self.unexpected(wanted)
        return self.value

    def choice[Choice: str](self, known: Collection[Choice], hint: str | None = None) -> Choice:
        wanted = f"one of {listing(known)}"
        word = self.text(wanted)
        for candidate in known:
            if candidate == word.lower():
                return candidate
        raise self.unexpected(wanted, nearest(word, known) or hint)

    def flag_or_none(self) -> bool | None:
        return _FLAGS.get(self.value.lower()) if isinstance(self.value, str) else None

    def flag(self) -> bool:
        flag = self.flag_or_none()
        if flag is None:
            raise self.unexpected("`true` or `false`")
        return flag

    def number_or_none(self) -> float | None:
        return _parse_number(self.value) if isinstance(self.value, str) else None

    def number(self, least: float = -math.inf) -> float:
        """A finite number."""
        number = self.number_or_none()
        if number is None or not abs(number) < 1e308 or number < least:
            raise self.unexpected("a number" if least == -math.inf else f"a number from {least} up")
        return number

    def integer(self, least: int, greatest: int = 2**63 - 1) -> int:
        number = self.number_or_none()
        if number is None or not least <= number or number % 1 != 0:
            raise self.unexpected(f"a whole number from {least} up")
        if number > greatest:
            raise self.unexpected(f"a number no greater than {greatest}")
        return int(number)


class Pair(NamedTuple):
    key: Node
    value: Node


def _parse_number(text: str) -> float | None:
    text = text.replace("\N{MINUS SIGN}", "-")
    try:
        return int(text, 16 if "x" in text else 10)
    except ValueError:
        pass
    if _SPECIAL_FLOAT.fullmatch(text):
        return float(text.replace(".", ""))
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
