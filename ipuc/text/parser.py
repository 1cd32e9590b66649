"""Text to syntax nodes, by `grammar/ipuir.lark`."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from ipuc.errors import Error, Span
from ipuc.text import limits, syntax_errors
from ipuc.text.nodes import NodeMaker
from ipuc.text.syntax import Declaration

OPENERS = ("(", "[", "{")
CLOSERS = (")", "]", "}")


class Parsed(NamedTuple):
    declarations: list[Declaration]
    text: str
    """With plain newlines, one of them at its end, and no byte-order mark."""
    tokens: list[Token]
    """All but the newlines."""


class _AlwaysLexed(PostLex):
    """The contextual lexer looks only for what the parser can take next, and for these.

    Names, so that `variable` is never read as `var iable`; newlines, which brackets may hold.
    """

    always_accept = ("NAME", "_NEWLINE")

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        return stream


@functools.cache
def _lark() -> Lark:
    here = Path(__file__).parent
    in_wheel, in_checkout = here / "ipuir.lark", here.parents[1] / "grammar" / "ipuir.lark"
    grammar = (in_wheel if in_wheel.exists() else in_checkout).read_text(encoding="utf-8")
    return Lark(
        grammar, start="module", parser="lalr", transformer=NodeMaker(), postlex=_AlwaysLexed()
    )


def parse_syntax(text: str, name: str, origins: Mapping[int, Span] | None = None) -> Parsed:
    """Parse one file. What is on a line that `origins` lists gets the span given there."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n") + "\n"
    lines = text.split("\n")

    def span(line: int, column: int, width: int) -> Span:
        if origins and line in origins:
            return origins[line]
        return Span(name, line, column, width, lines[line - 1])

    parser = _lark().parse_interactive(text)
    tokens: list[Token] = []
    unclosed: list[Token] = []
    try:
        for token in parser.lexer_thread.lex(parser.parser_state):  # type: ignore[no-untyped-call]
            is_newline = token.type == "_NEWLINE"
            if is_newline and unclosed and unclosed[-1][0] != "{":
                continue
            token.value = span(token.line, token.column, len(token))
            parser.feed_token(token)
            if not is_newline:
                tokens.append(token)
                _match_brackets(token, unclosed)
        if unclosed:
            raise Error(f"this `{unclosed[-1]}` is never closed", unclosed[-1].value)
        return Parsed(parser.feed_eof(), text, tokens)  # type: ignore[no-untyped-call]
    except (UnexpectedToken, UnexpectedCharacters) as error:
        found = str(error.token) if isinstance(error, UnexpectedToken) else error.char
        place = span(error.line, error.column, len(found))
        expected = {_spelling(terminal) for terminal in parser.accepts()}  # type: ignore[no-untyped-call]
        raise syntax_errors.explain(found, place, expected, tokens, unclosed) from None


def _match_brackets(token: Token, unclosed: list[Token]) -> None:
    first = token[0]
    if first in CLOSERS:
        unclosed.pop()
    elif first in OPENERS:
        unclosed.append(token)
        if len(unclosed) > limits.BRACKETS:
            raise Error(f"brackets are nested more than {limits.BRACKETS} deep", token.value)


def _spelling(terminal: str) -> str:
    """The text of a terminal that has only one, and otherwise its name."""
    if terminal == "$END":
        return terminal
    pattern = _lark().get_terminal(terminal).pattern
    return pattern.value if pattern.type == "str" else terminal
