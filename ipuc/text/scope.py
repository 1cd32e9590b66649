"""What each name means at one point of a graph."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

from ipuc.errors import Error, Span, nearest
from ipuc.ir.builder import Builder
from ipuc.ir.declarations import RemoteBuffer, Variable
from ipuc.ops import OPS
from ipuc.ops.optimizers import OPTIMIZERS
from ipuc.ops.state import read, read_const
from ipuc.text import limits, syntax
from ipuc.text.sources import Declarations
from ipuc.text.spelling import CONSTANTS
from ipuc.text.values import tensors_of


class Program(Protocol):
    """The module around a scope."""

    declarations: Declarations

    def resolve(self, declaration: syntax.Resolvable) -> Any:
        """A param's value, a `Variable`, a `Stream` or a `HostFunction`."""

    def replicas(self) -> int: ...

    def residents(self, buffer: RemoteBuffer) -> dict[int, Variable]:
        """The variables that live in a buffer, by their offsets."""

    def call(self, caller: Scope, graph: syntax.Callee, call: syntax.Call) -> Any:
        """Add a call of a graph or a host function, and give what it returns."""


class Scope:
    """The locals of one graph, in front of the module's declarations."""

    def __init__(self, program: Program, builder: Builder) -> None:
        self.program = program
        self.builder = builder
        self.locals: dict[str, Any] = {}
        self.overwritten: Collection[str] = ()
        """The names that the innermost body overwrites. Those that it introduces are tensors."""
        self.stored: set[str] = set()
        """The locals that have been overwritten so far."""
        self.takes_gradients = False
        """Whether the graph calls `grad`, which can tell a copy of a value from the value."""
        self.prefix = ""
        """Of name hints, from `name_scope`."""
        self._introduced: dict[str, Span] = {}
        self._ended: dict[str, Span] = {}
        self._depth = 0

    def find(self, name: syntax.Name) -> Any:
        """What a name stands for. A variable is not read."""
        if name.text in self.locals:
            return self.locals[name.text]
        declarations = self.program.declarations
        declared = declarations.values.get(name.text)
        # A declaration of `inf` in backticks leaves the bare word its usual meaning.
        is_constant = name.text in CONSTANTS and not name.quoted
        if is_constant and (declared is None or declared.name.quoted):
            return CONSTANTS[name.text]
        if declared is not None:
            return self.program.resolve(declared)
        if name.text in self._ended:
            hint = "introduce it before the block, and overwrite it inside with `<-`"
            error = Error(f"`{name.text}` ended with its block", name.span, hint=hint)
            raise error.note("it was introduced here", self._ended[name.text])
        if name.text in declarations.streams:
            return self.program.resolve(declarations.streams[name.text])
        raise unknown_name(name, self.locals, declarations)

    def value_of(self, name: syntax.Name) -> Any:
        found = self.find(name)
        if not isinstance(found, Variable) or isinstance(found, RemoteBuffer):
            return found
        with self.builder.at(name.span):
            return (read_const if found.kind == "const" else read).apply(self.builder, found)[0]

    def introduce(self, name: syntax.Name, value: Any, *, may_hide: bool = False) -> None:
        declared = None if may_hide else self.program.declarations.values.get(name.text)
        earlier = declared.name.span if declared else self._introduced.get(name.text)
        if earlier is not None:
            hint = f"to overwrite it, use `<-`: `{name.text} <- ...`"
            if declared and not (
                isinstance(declared, syntax.Variable) and declared.kind != "const"
            ):
                hint = "choose another name: not even `<-` can overwrite this one"
            error = Error(f"`{name.text}` is already defined", name.span, hint=hint)
            raise error.note("it is defined here", earlier)
        self._introduced[name.text] = name.span
        self.bind(name.text, value)

    def bind(self, name: str, value: Any) -> None:
        """Give a local its value, whose tensors take its name unless they have one."""
        self.locals[name] = value
        for tensor in tensors_of(value):
            tensor.value.name = tensor.value.name or self.prefix + name

    @contextmanager
    def block(self, body: syntax.Body) -> Iterator[None]:
        """The names introduced meanwhile end afterwards."""
        if self._depth > limits.NESTING:
            raise Error(f"blocks are nested more than {limits.NESTING} deep")
        outer, count = self.overwritten, len(self._introduced)
        self.overwritten = body.overwritten
        self._depth += 1
        yield
        self._depth -= 1
        self.overwritten = outer
        while len(self._introduced) > count:
            name, span = self._introduced.popitem()
            self._ended[name] = span
            del self.locals[name]


def unknown_name(name: syntax.Name, locals: Mapping[str, Any], declarations: Declarations) -> Error:
    known = [*locals, *declarations.values, *declarations.streams, *CONSTANTS]
    owner = name.text.rpartition(".")[0]
    hint = nearest(name.text, known)
    if name.text in declarations.graphs:
        hint = f"`{name.text}` is a graph: call it, as `{name.text}(...)`"
    elif name.text in (*declarations.functions, *OPTIMIZERS) or (name.text in OPS and not hint):
        hint = f"call it, as `{name.text}(...)`"
    elif owner in known:
        hint = f"values have no attributes: write `shape({owner})`, `transpose({owner})`"
    return Error(f"unknown name `{name.text}`", name.span, hint=hint)
