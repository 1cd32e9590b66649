"""The standard layout. It changes only the space between tokens, and keeps every comment."""

from dataclasses import dataclass

from lark import Token

from ipuc.text.graph_printer import INDENT
from ipuc.text.parser import CLOSERS, OPENERS, parse_syntax


def format_text(text: str, name: str = "<text>") -> str:
    _, text, tokens = parse_syntax(text, name)
    layout = _Layout(_spread_braces(tokens))
    end = 0
    for token in tokens:
        layout.add(text[end : token.start_pos], token)
        end = token.end_pos or 0
    return layout.finish(text[end:])


def _spread_braces(tokens: list[Token]) -> set[int | None]:
    """The offsets of the braces of each body that has more than one line."""
    spread, unclosed = set(), []
    for token in tokens:
        if token == "{":
            unclosed.append(token)
        elif token == "}" and (opener := unclosed.pop()).line != token.line:
            spread |= {opener.start_pos, token.start_pos}
    return spread


@dataclass
class _Bracket:
    symbol: str
    level: int
    """The indentation of the line that opened it."""
    has_type: bool = False
    """Whether a `:` has come since the last comma."""


class _Layout:
    def __init__(self, spread: set[int | None]) -> None:
        self._spread = spread
        self._lines: list[list[str]] = []
        self._level = 0
        self._open: list[_Bracket] = []
        self._last: Token | None = None
        self._after_sign = False

    def add(self, gap: str, token: Token) -> None:
        """Add a token, after the comments in the gap that comes before it."""
        last = self._last
        after_brace = last is not None and last.start_pos in self._spread
        joins = token == "{" or token.type == "ELSE"
        if last is None or "#" in gap or ("\n" in gap and not joins):
            self._break_line(gap, token)
        elif (after_brace and last == "{") or (token == "}" and token.start_pos in self._spread):
            self._break_line("\n", token)
        elif self._wants_space(last, token):
            self._lines[-1].append(" ")
        self._lines[-1].append(str(token))
        self._track(token)

    def finish(self, gap: str) -> str:
        self._comments(gap)
        return "".join(f"{''.join(line)}\n" for line in self._lines)

    def _break_line(self, gap: str, token: Token) -> None:
        follows_graph = self._last == "}" and not self._open
        if follows_graph and self._last is not None and self._last.start_pos in self._spread:
            gap = gap.replace("\n", "\n\n", 1)
        if self._comments(gap) and token not in CLOSERS:
            self._blank_line()
        self._level = self._inner_level() - (token in CLOSERS)
        self._lines.append([INDENT * self._level])

    def _comments(self, gap: str) -> bool:
        """Write a gap's comments, and tell whether a blank line follows the last of them."""
        lines = [line.strip() for line in gap.split("\n")[:-1]]
        if self._last is not None and (beside := lines.pop(0)):
            self._lines[-1].append(f"  {beside}")
        for previous, line in zip(["#", *lines], lines, strict=False):
            if line and not previous:
                self._blank_line()
            if line:
                self._lines.append([INDENT * self._inner_level(), line])
        return lines[-1:] == [""]

    def _blank_line(self) -> None:
        if self._lines and self._lines[-1][-1] not in OPENERS:
            self._lines.append([""])

    def _inner_level(self) -> int:
        return self._open[-1].level + 1 if self._open else 0

    def _wants_space(self, last: Token, token: Token) -> bool:
        inside = self._open[-1] if self._open else _Bracket("{", 0)
        if self._after_sign or last in ("(", "[") or token in (")", "]", ","):
            return False
        if last == ",":
            return True
        if token == ":" or (last == ":" and inside.symbol == "["):
            return False
        if "=" in (last, token):
            return inside.symbol != "(" or inside.has_type
        if token in ("(", "[") and _ends_value(last):
            return token == "(" and last == "while" and inside.symbol == "{"
        return True

    def _track(self, token: Token) -> None:
        is_binary = self._last is not None and _ends_value(self._last)
        self._after_sign = token in ("-", "+", "~") and not is_binary
        self._last = token
        if token in OPENERS:
            # A body belongs to its heading's first line, wherever the heading ends.
            level = self._inner_level() if token == "{" else self._level
            self._open.append(_Bracket(str(token), level))
        elif token in CLOSERS:
            self._open.pop()
        elif token in (":", ",") and self._open:
            self._open[-1].has_type = token == ":"


def _ends_value(token: Token) -> bool:
    return token.type in ("NAME", "NUMBER", "STRING", "GROUPED") or token in (")", "]")
