"""The syntax tree: a file as it was written, before any name has a meaning."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from ipuc.errors import Span

VERSION = 1
"""Of the text format."""


class Name(NamedTuple):
    text: str
    quoted: bool
    span: Span


class Constant(NamedTuple):
    value: int | float | str
    span: Span


class List(NamedTuple):
    items: tuple[Expression, ...]
    span: Span


class Unary(NamedTuple):
    symbol: str
    operand: Expression
    span: Span


class Binary(NamedTuple):
    left: Expression
    symbol: str
    right: Expression
    span: Span


class Slice(NamedTuple):
    bounds: tuple[Expression | None, ...]
    span: Span


class Dots(NamedTuple):
    span: Span


class Subscript(NamedTuple):
    """An index into a tensor or a list, or a shape after an element type."""

    base: Expression
    items: tuple[Item, ...]
    span: Span


class Argument(NamedTuple):
    keyword: str | None
    value: Expression
    by_reference: bool = False


class Call(NamedTuple):
    callee: str
    arguments: tuple[Argument, ...]
    span: Span


Expression = Name | Constant | List | Unary | Binary | Subscript | Call
Item = Expression | Slice | Dots


class Binding(NamedTuple):
    """A name being introduced: by `=`, by `as`, or as a parameter."""

    name: Name
    type: Expression | None = None
    default: Expression | None = None


class Definition(NamedTuple):
    """`a = ...`. With a comma among its targets, it unpacks a list."""

    targets: tuple[Binding, ...]
    unpacks: bool
    value: Expression
    span: Span


class Overwrite(NamedTuple):
    """`a <- ...`. Each target is a name, or subscripts of one."""

    targets: tuple[Expression, ...]
    unpacks: bool
    value: Expression
    span: Span


class Body(NamedTuple):
    statements: tuple[Statement, ...]
    overwritten: dict[str, None]
    """The names that `<-` or `ref` may change in it, in order."""


class Block(NamedTuple):
    kind: str
    arguments: tuple[Argument, ...]
    counter: Binding | None
    body: Body
    span: Span


class Branch(NamedTuple):
    condition: Expression
    then: Body
    otherwise: Body
    span: Span


class Return(NamedTuple):
    value: Expression | None
    span: Span


Statement = Definition | Overwrite | Call | Block | Branch | Return


class Include(NamedTuple):
    path: str
    span: Span


class Param(NamedTuple):
    name: Name
    value: Expression


class Replicas(NamedTuple):
    number: Expression
    span: Span
    is_fixed: bool


class Stream(NamedTuple):
    kind: Literal["h2d_stream", "d2h_stream"]
    name: Name
    type: Expression
    overlap: bool


class RemoteBuffer(NamedTuple):
    name: Name
    type: Expression
    entries: Expression | None
    initial: Expression | None


class Variable(NamedTuple):
    kind: Literal["var", "frozen var", "const"]
    name: Name
    type: Expression
    initial: Expression
    buffer: Name | None
    """The remote buffer that it lives in, at `offset`."""
    offset: Expression | None
    grouping: Call | None


class Signature(NamedTuple):
    parameters: tuple[Binding, ...]
    results: tuple[Expression, ...] | None
    gradient: Name | None


class Graph(NamedTuple):
    name: Name
    is_entry: bool
    signature: Signature
    body: Body


class HostFunction(NamedTuple):
    name: Name
    signature: Signature


Callee = Graph | HostFunction
Resolvable = Param | Variable | RemoteBuffer | Stream | HostFunction
Declaration = Include | Param | Replicas | Stream | RemoteBuffer | Variable | Graph | HostFunction


def walk(root: tuple[Any, ...], *, enter_bodies: bool = True) -> Iterator[tuple[Any, ...]]:
    """Every node under `root`, in the order of the text. It uses no stack, whatever the depth."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        yield node
        if enter_bodies or type(node) is not Body:
            for part in reversed(node):
                if isinstance(part, tuple) and type(part) is not Span:
                    waiting.append(part)


def overwritten_in(root: tuple[Any, ...]) -> dict[str, None]:
    """The names that `<-` or `ref` may change under `root`, in order."""
    names: list[str] = []
    for node in walk(root, enter_bodies=False):
        if type(node) is Body:
            names += node.overwritten
        elif type(node) is Overwrite:
            names += [name_under(target).text for target in node.targets]
        elif type(node) is Argument and node.by_reference:
            names.append(name_under(node.value).text)
    return dict.fromkeys(names)


def name_under(place: Expression) -> Name:
    """The `x` of `x[i][j]`."""
    while isinstance(place, Subscript):
        place = place.base
    assert isinstance(place, Name)
    return place
