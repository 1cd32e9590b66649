"""Turns a program's declarations into a module. Each is resolved when it is first needed."""

from collections.abc import Mapping
from typing import Any

from ipuc.dtypes import DType
from ipuc.errors import Error, nearest
from ipuc.ir.builder import Builder
from ipuc.ir.declarations import Drawn, Initial, Stored, Stream, Variable
from ipuc.ir.graph import Graph, Module
from ipuc.ops.parameters import describe_argument
from ipuc.text import syntax
from ipuc.text.assignments import evaluate_type
from ipuc.text.callees import check_calls, check_names
from ipuc.text.expressions import evaluate
from ipuc.text.graphs import Specialiser
from ipuc.text.initial import FindStored, evaluate_initial
from ipuc.text.scope import Scope
from ipuc.text.sources import Declarations, unsupported
from ipuc.text.values import as_integer, mismatch, tensors_of

_Resolvable = syntax.Param | syntax.Variable | syntax.Stream


class Elaborator:
    """The `Program` that scopes see."""

    def __init__(
        self, declarations: Declarations, params: Mapping[str, Any], stored: FindStored | None
    ) -> None:
        self.declarations = declarations
        self._params = params
        self._stored = stored
        self._specialiser = Specialiser(self)
        self._resolved: dict[int, Any] = {}
        self._resolving: dict[int, syntax.Name] = {}

    def module(self) -> Module:
        declarations = self.declarations
        self._check_params()
        check_calls(declarations)
        values = [self.resolve(declaration) for declaration in declarations.values.values()]
        streams = [self.resolve(declaration) for declaration in declarations.streams.values()]
        if declarations.replicas:
            self._check_replicas(declarations.replicas)
        graphs = declarations.graphs.values()
        entries = tuple(self._entry(graph) for graph in graphs if graph.is_entry)
        self._check_uncalled()
        unreached = declarations.included_streams - _streams_reached(entries)
        return Module(
            tuple(stream for stream in streams if stream.name not in unreached),
            tuple(value for value in values if isinstance(value, Variable)),
            entries,
            tuple(dict.fromkeys(declarations.files)),
        )

    def call(self, caller: Scope, graph: syntax.Graph, call: syntax.Call) -> Any:
        return self._specialiser.call(caller, graph, call)

    def resolve(self, declaration: _Resolvable) -> Any:
        key, name = id(declaration), declaration.name
        if key in self._resolved:
            return self._resolved[key]
        if key in self._resolving:
            chain = [each.text for each in self._resolving.values()]
            cycle = [*chain[list(self._resolving).index(key) :], name.text]
            raise Error(f"`{name.text}` is defined in terms of itself: {' -> '.join(cycle)}")
        self._resolving[key] = name
        scope = Scope(self, Builder())
        with scope.builder.at(name.span):
            try:
                self._resolved[key] = self._declared(scope, declaration)
            except RecursionError:
                raise Error("this is nested too deeply", hint="split it up") from None
            if any(node.effectful for node in scope.builder.nodes):
                raise Error(f"`{name.text}` must be known at compile time, but it needs a run")
        del self._resolving[key]
        return self._resolved[key]

    def _declared(self, scope: Scope, declaration: _Resolvable) -> Any:
        match declaration:
            case syntax.Param():
                return self._param(scope, declaration)
            case syntax.Stream(kind, name, type, overlap):
                return Stream(name.text, evaluate_type(scope, type), kind, name.span, overlap)
            case syntax.Variable():
                return self._variable(scope, declaration)

    def _param(self, scope: Scope, param: syntax.Param) -> Any:
        name, default = param.name.text, evaluate(scope, param.value)
        if tensors_of(default):
            raise mismatch(f"the param `{name}`", "known at compile time", default)
        value = self._params.get(name, default)
        if isinstance(value, str) and isinstance(default, DType) and value in DType.__members__:
            return DType[value]
        if isinstance(value, str) and not isinstance(default, str | None):
            raise mismatch(
                f"the param `{name}`", f"a value like {describe_argument(default)}", value
            )
        return value

    def _variable(self, scope: Scope, declaration: syntax.Variable) -> Variable:
        kind, name, type_expression, expression = declaration
        directory = self.declarations.directories[name.text]

        def in_file(path: str, key: str | None) -> Initial:
            file = directory.absolute() / path
            self.declarations.files.append(file)
            return Stored(file, key)

        type = evaluate_type(scope, type_expression)
        with scope.builder.at(expression.span):
            initial = evaluate_initial(scope, declaration, type, self._stored or in_file)
        variable = Variable(name.text, type, kind, initial, name.span)
        if not isinstance(initial, Drawn):
            variable.initial_value()  # A wrong shape or a missing file shows now.
        return variable

    def _check_params(self) -> None:
        values = self.declarations.values
        known = [name for name, value in values.items() if isinstance(value, syntax.Param)]
        for name in self._params:
            if name not in known:
                listed = f"its params are {', '.join(known)}" if known else None
                raise Error(
                    f"the program has no param `{name}`", hint=nearest(name, known) or listed
                )

    def _check_replicas(self, replicas: syntax.Replicas) -> None:
        scope = Scope(self, Builder())
        with scope.builder.at(replicas.span):
            number = as_integer(evaluate(scope, replicas.number), "the number of replicas")
            if number < 1:
                raise Error(f"a program needs at least 1 replica, not {number}")
        if number > 1:
            raise unsupported("more than one replica", replicas.span)

    def _entry(self, graph: syntax.Graph) -> Graph:
        if parameters := graph.signature.parameters:
            hint = "an entry gets its data from streams, with `host_load`"
            message = f"the entry `{graph.name.text}` cannot have parameters"
            raise Error(message, parameters[0].name.span, hint=hint)
        return self._specialiser.alone(graph)

    def _check_uncalled(self) -> None:
        for name, graph in self.declarations.graphs.items():
            if name in self._specialiser.specialised:
                continue
            if all(each.type or each.default for each in graph.signature.parameters):
                self._specialiser.alone(graph)
            else:
                check_names(self.declarations, graph)


def _streams_reached(entries: tuple[Graph, ...]) -> set[str]:
    nodes = (node for entry in entries for node in entry.body.reach() if node.effectful)
    attributes = (attribute for node in nodes for attribute in node.attributes.values())
    return {attribute.name for attribute in attributes if isinstance(attribute, Stream)}
