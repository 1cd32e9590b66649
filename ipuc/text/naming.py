"""Unique names, from hints."""

from collections import Counter
from collections.abc import Container

from ipuc.text.spelling import RESERVED, spell_name


class Names:
    def __init__(self, declared: Container[str]) -> None:
        self._declared = declared
        self._taken: set[str] = set()
        self._numbers: Counter[str] = Counter()

    def claim(self, hint: str | None) -> str:
        """The hint if it is free, or else the hint with a number: as text, backticks and all."""
        name, stem = hint, f"{hint}_" if hint else "t"
        while not name or name in self._taken or name in self._declared or name in RESERVED:
            self._numbers[stem] += 1
            name = f"{stem}{self._numbers[stem]}"
        self._taken.add(name)
        return spell_name(name)
