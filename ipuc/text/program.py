"""Turns a program's declarations into a module. Each is resolved when it is first needed."""

from collections.abc import Mapping
from typing import Any

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error, counted, nearest
from ipuc.groups import Grouping, checked_replicas
from ipuc.ir.builder import Builder
from ipuc.ir.declarations import (
    Drawn,
    HostFunction,
    Initial,
    RemoteBuffer,
    Stored,
    Stream,
    Variable,
)
from ipuc.ir.graph import Graph, Module, Value
from ipuc.ops.parameters import describe_argument
from ipuc.ops.remote import out_of_range
from ipuc.ops.tensor import Tensor
from ipuc.text import syntax
from ipuc.text.assignments import evaluate_type
from ipuc.text.callees import check_calls, check_names
from ipuc.text.expressions import bind_arguments, evaluate
from ipuc.text.graphs import Specialiser
from ipuc.text.initial import FindStored, evaluate_initial
from ipuc.text.scope import Scope
from ipuc.text.sources import Declarations
from ipuc.text.values import as_integer, make_type, mismatch, tensors_of


class Elaborator:
    """The `Program` that scopes see."""

    def __init__(
        self,
        declarations: Declarations,
        params: Mapping[str, Any],
        stored: FindStored | None,
        replicas: int | None = None,
    ) -> None:
        self.declarations = declarations
        self._params = params
        self._stored = stored
        self._asked, self._is_counting = replicas, False
        self._replicas: int | None = None
        self._is_fixed = bool(declarations.replicas and declarations.replicas.is_fixed)
        self._specialiser = Specialiser(self)
        self._resolved: dict[int, Any] = {}
        self._resolving: dict[int, syntax.Name] = {}

    def module(self) -> Module:
        declarations = self.declarations
        self._check_params()
        check_calls(declarations)
        values = [self.resolve(declaration) for declaration in declarations.values.values()]
        streams = [self.resolve(declaration) for declaration in declarations.streams.values()]
        functions = tuple(map(self.resolve, declarations.functions.values()))
        for buffer in (value for value in values if isinstance(value, RemoteBuffer)):
            self.residents(buffer)  # Two in one entry show now.
        graphs = declarations.graphs.values()
        entries = tuple(self._entry(graph) for graph in graphs if graph.is_entry)
        self._check_uncalled()
        unreached = declarations.included_streams - _streams_reached(entries)
        return Module(
            tuple(stream for stream in streams if stream.name not in unreached),
            tuple(value for value in values if isinstance(value, Variable)),
            entries,
            tuple(dict.fromkeys(declarations.files)),
            functions,
            self._number_of_replicas(),
            self._is_fixed,
        )

    def call(self, caller: Scope, graph: syntax.Callee, call: syntax.Call) -> Any:
        return self._specialiser.call(caller, graph, call)

    def replicas(self) -> int:
        self._is_fixed = True  # Whoever asks builds the number in.
        return self._number_of_replicas()

    def _number_of_replicas(self) -> int:
        if self._replicas is None:
            declared = self.declarations.replicas
            own = self._count_replicas(declared) if declared else 1
            self._replicas = self._asked or own
            if declared and declared.is_fixed and self._replicas != own:
                message = (
                    f"this text is right only for {counted(own, 'replica')}, not {self._asked}"
                )
                hint = "give `--replicas` with the program that it was printed from"
                raise Error(message, declared.span, hint=hint)
        return self._replicas

    def residents(self, buffer: RemoteBuffer) -> dict[int, Variable]:
        found: dict[int, Variable] = {}
        for each in self.declarations.values.values():
            if (
                isinstance(each, syntax.Variable)
                and each.buffer
                and each.buffer.text == buffer.name
            ):
                variable = self.resolve(each)
                _, offset = variable.home
                if (other := found.setdefault(offset, variable)) is not variable:
                    message = f"`{other.name}` lives at offset {offset} of `{buffer.name}` already"
                    raise Error(message, variable.span).note("it is declared here", other.span)
        return found

    def resolve(self, declaration: syntax.Resolvable) -> Any:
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

    def _declared(self, scope: Scope, declaration: syntax.Resolvable) -> Any:
        match declaration:
            case syntax.Param():
                return self._param(scope, declaration)
            case syntax.Stream(kind, name, type, overlap):
                return Stream(name.text, evaluate_type(scope, type), kind, name.span, overlap)
            case syntax.Variable():
                return self._variable(scope, declaration)
            case syntax.RemoteBuffer():
                return self._buffer(scope, declaration)
            case syntax.HostFunction():
                return _host_function(scope, declaration)

    def _param(self, scope: Scope, param: syntax.Param) -> Any:
        name, default = param.name.text, evaluate(scope, param.value)
        if tensors_of(default) or isinstance(default, RemoteBuffer):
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
        kind, name, type_expression, expression, *_ = declaration
        type = evaluate_type(scope, type_expression)
        initial, home = (
            self._initial(scope, name, expression, type),
            _home(scope, declaration, type),
        )
        grouping = _grouping(scope, declaration)
        groups = self.replicas() // grouping.size if grouping else 1
        return _checked(Variable(name.text, type, kind, initial, name.span, home, grouping, groups))

    def _buffer(self, scope: Scope, declaration: syntax.RemoteBuffer) -> Variable:
        name, type_expression, count, expression = declaration
        entry = evaluate_type(scope, type_expression)
        with scope.builder.at(count.span if count else None):
            entries = as_integer(evaluate(scope, count), "the number of entries") if count else 1
            if entries < 1:
                raise Error(f"a remote buffer needs at least 1 entry, not {entries}")
        type = make_type(entry.dtype, [entries, *entry.shape])
        initial = self._initial(scope, name, expression or syntax.Constant(0, name.span), type)
        return _checked(RemoteBuffer(name.text, type, "remote_buffer", initial, name.span))

    def _initial(
        self, scope: Scope, name: syntax.Name, expression: syntax.Expression, type: TensorType
    ) -> Initial:
        directory = self.declarations.directories[name.text]

        def in_file(path: str, key: str | None) -> Initial:
            file = directory.absolute() / path
            self.declarations.files.append(file)
            return Stored(file, key)

        with scope.builder.at(expression.span):
            return evaluate_initial(scope, name.text, expression, type, self._stored or in_file)

    def _check_params(self) -> None:
        values = self.declarations.values
        known = [name for name, value in values.items() if isinstance(value, syntax.Param)]
        for name in self._params:
            if name not in known:
                listed = f"its params are {', '.join(known)}" if known else None
                raise Error(
                    f"the program has no param `{name}`", hint=nearest(name, known) or listed
                )

    def _count_replicas(self, replicas: syntax.Replicas) -> int:
        if self._is_counting:
            raise Error("the number of replicas is defined in terms of itself", replicas.span)
        scope, self._is_counting = Scope(self, Builder()), True
        with scope.builder.at(replicas.span):
            number = as_integer(evaluate(scope, replicas.number), "the number of replicas")
            return checked_replicas(number)

    def _entry(self, graph: syntax.Graph) -> Graph:
        if parameters := graph.signature.parameters:
            hint = "an entry gets its data from streams, with `host_load`"
            message = f"the entry `{graph.name.text}` cannot have parameters"
            raise Error(message, parameters[0].name.span, hint=hint)
        if gradient := graph.signature.gradient:
            raise Error(f"the entry `{graph.name.text}` cannot have a gradient", gradient.span)
        return self._specialiser.alone(graph)

    def _check_uncalled(self) -> None:
        for function in self.declarations.functions.values():
            if function.signature.gradient:
                self._specialiser.alone(function)
        for name, graph in self.declarations.graphs.items():
            if name in self._specialiser.specialised:
                continue
            if all(each.type or each.default for each in graph.signature.parameters):
                self._specialiser.alone(graph)
            else:
                check_names(self.declarations, graph)


def _checked(variable: Variable) -> Variable:
    if not isinstance(variable.initial, Drawn):
        variable.initial_value()  # A wrong shape or a missing file shows now.
    return variable


def _grouping(scope: Scope, variable: syntax.Variable) -> Grouping | None:
    def signature(group_size: int | None = None, stride: int = 1) -> None: ...

    if not (call := variable.grouping):
        return None
    with scope.builder.at(call.span):
        if variable.kind == "const":
            raise Error("a `const` is the same on all replicas", hint="make it a `frozen var`")
        size, stride = bind_arguments(scope, call.callee, call.arguments, signature).values()
        return Grouping.among(scope.program.replicas(), size, stride)


def _home(
    scope: Scope, variable: syntax.Variable, type: TensorType
) -> tuple[RemoteBuffer, int] | None:
    if variable.buffer is None or variable.offset is None:
        return None
    name = variable.name.text
    with scope.builder.at(variable.buffer.span):
        if not isinstance(buffer := scope.find(variable.buffer), RemoteBuffer):
            raise mismatch(f"what `{name}` lives in", "a remote buffer", buffer)
        if variable.kind == "const":
            raise Error(f"the const `{name}` cannot live in a remote buffer")
        if type != buffer.entry:
            raise Error(
                f"`{name}` is {type}, but the entries of `{buffer.name}` are {buffer.entry}"
            )
    with scope.builder.at(variable.offset.span):
        offset = as_integer(evaluate(scope, variable.offset), "an offset")
        if not -buffer.entries <= offset < buffer.entries:
            raise Error(out_of_range(buffer).replace("{}", str(offset), 1))
    return buffer, offset % buffer.entries


def _host_function(scope: Scope, declaration: syntax.HostFunction) -> HostFunction:
    name, signature = declaration
    parameters = {}
    for parameter, type, _ in signature.parameters:
        if type is None:
            message = f"the parameter `{parameter.text}` of a host function needs a type"
            raise Error(message, parameter.span, hint=f"write `{parameter.text}: f32[4]`")
        parameters[parameter.text] = evaluate_type(scope, type)
        scope.locals[parameter.text] = Tensor(scope.builder, Value(parameters[parameter.text]))
    results = tuple(evaluate_type(scope, type) for type in signature.results or ())
    return HostFunction(name.text, parameters, results, name.span)


def _streams_reached(entries: tuple[Graph, ...]) -> set[str]:
    nodes = (node for entry in entries for node in entry.body.reach() if node.effectful)
    attributes = (attribute for node in nodes for attribute in node.attributes.values())
    return {attribute.name for attribute in attributes if isinstance(attribute, Stream)}
