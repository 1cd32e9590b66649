"""Highlights `.ipuir` text. Pygments finds it by that name, through an entry point."""

from typing import Any, ClassVar

from pygments.lexer import RegexLexer, bygroups, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text

_DECLARATIONS = "ipuir include param replicas h2d_stream d2h_stream remote_buffer var frozen const"
_CLAUSES = "entry entries overlap fixed gradient in as ref if else return"
_NAME = r"[^\W\d][\w.]*"
_ALONE = r"(?![\w.])(?! *(?:=|<-|:))"


class IpuirLexer(RegexLexer):  # type: ignore[misc]
    name = "ipuir"
    aliases: ClassVar[list[str]] = ["ipuir"]
    filenames: ClassVar[list[str]] = ["*.ipuir"]
    tokens: ClassVar[dict[str, list[Any]]] = {
        "root": [
            (r"\s+", Text.Whitespace),
            (r"#.*", Comment.Single),
            (r""""(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])*'""", String),
            (r"`(\\.|[^`\\\n])*`", Name),
            (rf"(graph|host_function)( +)({_NAME})", bygroups(Keyword, Text, Name.Function)),
            (words(f"{_DECLARATIONS} {_CLAUSES}".split(), suffix=_ALONE), Keyword),
            (r"(bool|[iu](8|16|32|64)|b?f16|f32|f64|f8_1(43|52))(?![\w.])", Keyword.Type),
            (r"(true|false|none|inf|nan)(?![\w.])", Keyword.Constant),
            (rf"{_NAME}(?=(\(.*\))? *(as +\w+ *)?\{{)", Keyword),
            (rf"{_NAME}(?=\()", Name.Function),
            (_NAME, Name),
            (r"0[xX][\da-fA-F_]+|(\d[\d_]*\.?[\d_]*|\.\d+)([eE][-+]?\d+)?", Number),
            (r"[-+*/%@&|^~<>=!]+", Operator),
            (r".", Punctuation),
        ]
    }
