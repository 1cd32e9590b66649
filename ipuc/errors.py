"""Faults in a user's program or data, and the places that they point to."""

from collections.abc import Iterable
from typing import NamedTuple


class Span(NamedTuple):
    """A stretch of one line of a user's file. Lines and columns count from 1."""

    file: str
    line: int
    column: int
    width: int = 1
    text: str = ""
    """The whole line, kept so that it can be shown where the file is not at hand."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"

    def excerpt(self) -> list[str]:
        """The line, with carets under this stretch of it."""
        if not self.text:
            return []
        before = self.text[: self.column - 1]
        margin = "".join("\t" if character == "\t" else " " for character in before)
        width = max(1, min(self.width, len(self.text) - len(before)))
        return [f"  {self.text}", f"  {margin}{'^' * width}"]


class GradientSpan(Span):
    """The place of an op, as that of the nodes which compute its gradient."""


class Remark(NamedTuple):
    """Something that the compiler decided, and that the user should hear of."""

    message: str
    span: Span | None

    def __str__(self) -> str:
        return f"{self.span}: note: {self.message}" if self.span else f"note: {self.message}"


class Error(Exception):
    """A fault in a user's program or data. Any other exception is a bug in ipuc."""

    def __init__(self, message: str, span: Span | None = None, *, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.span = span
        self.hint = hint
        self.notes: list[tuple[str, Span]] = []

    def at(self, span: Span | None) -> Error:
        """Place the error, unless it has a place already."""
        self.span = self.span or span
        return self

    def note(self, message: str, span: Span | None) -> Error:
        """Point to a related place, such as a call that led here."""
        if span is not None:
            self.notes.append((message, span))
        return self

    def __str__(self) -> str:
        lines = [f"error: {self.message}"]
        if self.span is not None:
            lines = [f"{self.span}: {lines[0]}", *self.span.excerpt()]
        if self.hint:
            lines.append(f"hint: {self.hint}")
        for message, span in self.notes:
            lines += [f"{span}: note: {message}", *span.excerpt()]
        return "\n".join(lines)


def nearest(name: str, known: Iterable[str]) -> str | None:
    """A hint that offers the known name most like a wrong one, if any is close."""
    import difflib

    by_folded = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), by_folded, cutoff=0.5)
    # difflib thinks little of swapped letters, which are the commonest slip.
    close.sort(key=lambda candidate: sorted(candidate) != sorted(name.lower()))
    return f"did you mean `{by_folded[close[0]]}`?" if close else None


def harmless(line: str) -> str:
    """With no character that a terminal would take for a command."""
    return "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in line)


def fault_text(message: str, value: object) -> str:
    """The message of a failed run-time check, with the value that failed it."""
    return message.replace("{}", str(value).lower())


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
