"""Says in plain words why a file does not parse."""

import re
from collections.abc import Sequence

from lark import Token

from ipuc.errors import Error, Span, nearest
from ipuc.text.nodes import span_of

LOGIC_HINT = "write `&`, `|` and `~` for and, or and not: `(a < b) & ~done`"

_DECLARATIONS = {"ipuir", "include", "param", "replicas", "h2d_stream", "d2h_stream", "var"}
_DECLARATIONS |= {"frozen", "const", "remote_buffer", "graph", "entry", "host_function"}
_COMPARISONS = {"==", "!=", "LESS", "<=", ">", ">="}

_GROUPS = [
    # Where the first is expected, the phrase stands for all the terminals after it.
    ("param", "a declaration, such as `var` or `graph`", {*_DECLARATIONS, "$END", "_NEWLINE"}),
    ("return", "a statement", {"NAME", "if", "_NEWLINE"}),
    ("<-", "`=`, `<-`", {"=", ",", ":", "[", "as"}),
    ("~", "a value", {"NAME", "NUMBER", "STRING", "(", "[", "-", "+", "_REF", "..."}),
    ("*", "an operator", {*_COMPARISONS, *"+-/%@&|^[(", "//", "**"}),
    ("NAME", "a name", set()),
    ("NUMBER", "a number", set()),
    ("STRING", "a string in quotes", set()),
    ("_NEWLINE", "the end of the line", set()),
]

_HINTS = [
    # Each pattern is tried on the rest of the line, from the unexpected token on.
    (r"(and|or)\b|&|\||!(?!=)", LOGIC_HINT),
    (r"(\*\*|//|[-+*/%@])=", "write an update out: `x <- x + 1`"),
    (r"<-", "`<-` is a statement of its own; to compare with a negative number, write `a < -1`"),
    (r";", "put each statement on a line of its own"),
    (r"//|/\*", "a comment starts with `#`"),
    (r"else\b", "`else` must follow the `}` of an `if`"),
    (r"elif\b", "write `else if`"),
    (r"if\b", "choose between values with `where(condition, a, b)`"),
    (r"[\u2018\u2019\u201c\u201d]", 'use straight quotes: "'),
    (r"\.[^\W\d]", "values have no methods or attributes: write `sum(x)`, `shape(x)`"),
]

_HINTS_BY_LAST_WORD = {
    "not": LOGIC_HINT,
    "break": "a loop ends only by its count, or by its condition: `while (~done) { ... }`",
    "continue": "put the rest of the loop's body in an `if`",
}

_HINTS_BY_FIRST_WORD = {
    "for": "a loop is written `repeat(n) as i { ... }`",
    "while": "a loop is written `while (condition) { ... }`",
    "repeat": "a loop is written `repeat(n) as i { ... }`",
    "def": "a function is written `graph name(x) { ... }`",
    "var": "a variable is declared outside all graphs, as in `var w: f32[2, 3] = 0`",
    "const": "a constant is declared outside all graphs: `const c: f32[2] = 1`, or `param n = 3`",
    "param": "a param is declared outside all graphs, as in `param n = 3`",
    "graph": "a graph is declared outside all others, as in `graph name(x) { ... }`",
}


def explain(
    found: str, span: Span, expected: set[str], before: Sequence[Token], unclosed: Sequence[Token]
) -> Error:
    """The error for the text `found`, which follows the tokens `before`."""
    if span.text[span.column - 1 :].startswith("``"):
        return Error("a name cannot be empty", span)
    if found in ('"', "'", "`"):
        return Error(f"this {found} is not closed on its line", span)
    if re.fullmatch(r"[<>]=?|[=!]=", found) and "|" in expected:
        hint = "give each its own parentheses: `(a < b) & (b < c)`"
        return Error("comparisons cannot be chained", span, hint=hint)
    message = f"expected {_listed(expected)}, but found {_described(found)}"
    error = Error(message, span, hint=_hint(found, span, expected, before))
    if unclosed and unclosed[-1][0] != "{" and span_of(unclosed[-1]).line != span.line:
        error.note(f"this `{unclosed[-1]}` is still open", span_of(unclosed[-1]))
    return error


def _listed(expected: set[str]) -> str:
    phrases = []
    for sign, phrase, members in _GROUPS:
        if sign in expected:
            phrases.append(phrase)
            expected = expected - members - {sign}
    *others, last = [*phrases, *(f"`{text}`" for text in sorted(expected))]
    return f"{', '.join(others)} or {last}" if others else last


def _described(found: str) -> str:
    if found.startswith("\n"):
        return "the end of the line"
    if len(found) == 1 and not found.isprintable():
        return f"the character U+{ord(found):04X}"
    return found if found.startswith("`") else f"`{found}`"


def _hint(found: str, span: Span, expected: set[str], before: Sequence[Token]) -> str | None:
    line = [str(token) for token in before[-100:] if span_of(token).line == span.line]
    if found in ("<", ">") and line[-1:] == [found]:
        return "shift with `left_shift(x, n)` and `right_shift(x, n)`"
    if line and line[-1] in _HINTS_BY_LAST_WORD:
        return _HINTS_BY_LAST_WORD[line[-1]]
    for pattern, hint in _HINTS:
        if re.match(pattern, span.text[span.column - 1 :]):
            return hint
    if found == "=" and expected & {"*", ")"}:
        return "compare with `==`"
    if found == ":" and "{" in expected:
        return "a body goes between `{` and `}`"
    first_word = line[0] if line else found
    if "param" in expected and first_word != "def":
        return nearest(found, _DECLARATIONS) or "statements go inside a graph: `graph main { ... }`"
    return _HINTS_BY_FIRST_WORD.get(first_word) if len(line) <= 2 else None
