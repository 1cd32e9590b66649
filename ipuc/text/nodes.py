"""Makes a syntax node for each rule of the grammar, as the parser reduces it."""

from itertools import pairwise
from typing import Any, cast

from lark import Token, Transformer, v_args

from ipuc.errors import Error, Span
from ipuc.text import syntax
from ipuc.text.spelling import read_number, unquote
from ipuc.text.syntax import Argument, Binding, Body, Expression, Name

_Targets = tuple[tuple[Expression | Binding, ...], bool]
"""What stands left of `=` or `<-`, and whether it has a comma."""


def span_of(token: Token) -> Span:
    """The parser puts each token's span in the place of its value."""
    return cast(Span, token.value)


def _text(token: Token) -> str:
    """The text of a name or a string, without quotes."""
    try:
        return unquote(token) if token[0] in "`\"'" else str(token)
    except Error as error:
        raise error.at(span_of(token)) from None


def _body(statements: tuple[syntax.Statement, ...]) -> Body:
    return Body(statements, syntax.overwritten_in(statements))


@v_args(inline=True)
class NodeMaker(Transformer[Token, Any]):
    def parameters(self, *parameters: Binding) -> tuple[Binding, ...]:
        seen = set()
        for name, _, _ in parameters:
            if name.text in seen:
                raise Error(f"there are two parameters named `{name.text}`", name.span)
            seen.add(name.text)
        return parameters

    def types(self, *types: Expression) -> tuple[Expression, ...]:
        return types

    def items(self, *items: syntax.Item) -> tuple[syntax.Item, ...]:
        return items

    def module(self, *declarations: syntax.Declaration | None) -> list[syntax.Declaration]:
        return [declaration for declaration in declarations if declaration]

    def version(self, number: Token) -> None:
        # Checked now, since what follows in a newer file may not parse.
        if number != str(syntax.VERSION):
            message = f"this file has format version {number}; this release reads {syntax.VERSION}"
            is_newer = number.isdigit() and float(number) > syntax.VERSION
            raise Error(message, span_of(number), hint="upgrade ipuc" if is_newer else None)

    def include(self, path: Token) -> syntax.Include:
        return syntax.Include(_text(path), span_of(path))

    def param(self, name: Token, value: Expression) -> syntax.Param:
        return syntax.Param(self.name(name), value)

    def replicas(self, keyword: Token, number: Expression, fixed: Token | None) -> syntax.Replicas:
        return syntax.Replicas(number, span_of(keyword), fixed is not None)

    def stream(
        self, kind: Token, name: Token, type: Expression, overlap: Token | None
    ) -> syntax.Stream:
        return syntax.Stream(cast(Any, str(kind)), self.name(name), type, overlap is not None)

    def remote_buffer(
        self, name: Token, type: Expression, entries: Expression | None, initial: Expression | None
    ) -> syntax.RemoteBuffer:
        return syntax.RemoteBuffer(self.name(name), type, entries, initial)

    def variable_kind(self, *words: Token) -> str:
        return " ".join(words)

    def variable(
        self,
        kind: Any,
        name: Token,
        type: Expression,
        initial: Expression,
        buffer: Token | None,
        offset: Expression | None,
        grouping: syntax.Call | None,
    ) -> syntax.Variable:
        home = self.name(buffer) if buffer else None
        return syntax.Variable(kind, self.name(name), type, initial, home, offset, grouping)

    def grouping(self, word: Token, arguments: tuple[Argument, ...] | None) -> syntax.Call:
        return self.call(word, arguments)

    def graph(
        self, entry: Token | None, token: Token, signature: syntax.Signature, body: Body
    ) -> syntax.Graph:
        name = self.name(token)
        return syntax.Graph(name, entry is not None or name.text == "main", signature, body)

    def host_function(self, name: Token, signature: syntax.Signature) -> syntax.HostFunction:
        return syntax.HostFunction(self.name(name), signature)

    def signature(
        self,
        parameters: tuple[Binding, ...] | None,
        results: tuple[Expression, ...] | None,
        gradient: Token | None,
    ) -> syntax.Signature:
        return syntax.Signature(
            parameters or (), results, self.name(gradient) if gradient else None
        )

    def parameter(
        self, name: Token, type: Expression | None, default: Expression | None
    ) -> Binding:
        return Binding(self.name(name), type, default)

    def type_query(self, callee: Token, operand: Expression) -> syntax.Call:
        return self.call(callee, (Argument(None, operand),))

    def body(self, *statements: syntax.Statement) -> Body:
        for statement, following in pairwise(statements):
            if isinstance(statement, syntax.Return):
                raise Error("this never runs: it comes after `return`", following.span)
        return _body(statements)

    def target(self, place: Any, type: Expression | None = None) -> Expression | Binding:
        return Binding(self.name(place), type) if type else cast(Expression, place)

    def targets(self, *parts: Any) -> _Targets:
        *targets, last_comma = parts
        return tuple(targets), len(targets) > 1 or last_comma is not None

    def values(self, *values: Expression) -> Expression:
        return values[0] if len(values) == 1 else syntax.List(values, values[0].span)

    def definition(self, left: _Targets, equals: Token, value: Expression) -> syntax.Definition:
        targets, unpacks = left
        bindings = []
        for target in targets:
            if not isinstance(target, Name | Binding):
                hint = f"to overwrite part of `{syntax.name_under(target).text}`, use `<-`"
                raise Error("`=` can only introduce a name", span_of(equals), hint=hint)
            bindings.append(Binding(target) if isinstance(target, Name) else target)
        return syntax.Definition(tuple(bindings), unpacks, value, span_of(equals))

    def overwrite(self, left: _Targets, arrow: Token, value: Expression) -> syntax.Overwrite:
        targets, unpacks = left
        places = []
        for target in targets:
            if isinstance(target, Binding):
                hint = "leave the type out, or introduce a new name with `=`"
                raise Error("what `<-` overwrites keeps its type", target.name.span, hint=hint)
            places.append(target)
        return syntax.Overwrite(tuple(places), unpacks, value, span_of(arrow))

    def block(
        self, kind: Token, arguments: tuple[Argument, ...] | None, name: Token | None, body: Body
    ) -> syntax.Block:
        counter = Binding(self.name(name)) if name else None
        return syntax.Block(_text(kind), arguments or (), counter, body, span_of(kind))

    def branch(
        self, word: Token, condition: Expression, then: Body, rest: Body | syntax.Branch | None
    ) -> syntax.Branch:
        otherwise = rest if isinstance(rest, Body) else _body((rest,) if rest else ())
        return syntax.Branch(condition, then, otherwise, span_of(word))

    def return_(self, keyword: Token, value: Expression | None) -> syntax.Return:
        return syntax.Return(value, span_of(keyword))

    def binary(self, left: Expression, symbol: Token, right: Expression) -> syntax.Binary:
        return syntax.Binary(left, str(symbol), right, span_of(symbol))

    def unary(self, symbol: Token, operand: Expression) -> syntax.Unary:
        return syntax.Unary(str(symbol), operand, span_of(symbol))

    def name(self, token: Token) -> Name:
        return Name(_text(token), token[0] == "`", span_of(token))

    def number(self, token: Token) -> syntax.Constant:
        try:
            return syntax.Constant(read_number(token), span_of(token))
        except Error as error:
            raise error.at(span_of(token)) from None

    def string(self, token: Token) -> syntax.Constant:
        return syntax.Constant(_text(token), span_of(token))

    def subscript(
        self, base: Expression, items: tuple[syntax.Item, ...] | None
    ) -> syntax.Subscript:
        return syntax.Subscript(base, items or (), base.span)

    def list_(self, bracket: Token, *items: Expression) -> syntax.List:
        return syntax.List(items, span_of(bracket))

    def group(self, _: Token, inner: Expression) -> Expression:
        return inner

    def call(self, callee: Token, arguments: tuple[Argument, ...] | None) -> syntax.Call:
        return syntax.Call(_text(callee), arguments or (), span_of(callee))

    def arguments(self, *arguments: Argument) -> tuple[Argument, ...]:
        keywords: set[str] = set()
        for keyword, value, _ in arguments:
            if keyword in keywords:
                raise Error(f"the argument `{keyword}` is given twice", value.span)
            if keyword is not None:
                keywords.add(keyword)
            elif keywords:
                raise Error("an argument without a name cannot follow a named one", value.span)
        return arguments

    def argument(self, keyword: Token | None, value: Expression | Argument) -> Argument:
        name = _text(keyword) if keyword else None
        return (
            value._replace(keyword=name) if isinstance(value, Argument) else Argument(name, value)
        )

    def reference(self, name: Token) -> Argument:
        return Argument(None, self.name(name), by_reference=True)

    def slice(
        self, start: Expression | None, colon: Token, *others: Expression | None
    ) -> syntax.Slice:
        return syntax.Slice((start, *others), span_of(colon))

    def ellipsis(self, dots: Token) -> syntax.Dots:
        return syntax.Dots(span_of(dots))
