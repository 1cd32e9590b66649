"""Calls of graphs. Each is specialised once for the types and compile-time values it is given."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ipuc.errors import Error, counted, nearest
from ipuc.ir.builder import Builder
from ipuc.ir.declarations import HostFunction
from ipuc.ir.graph import Graph, Region, Value
from ipuc.ops import control
from ipuc.ops.host import call_host
from ipuc.ops.parameters import REQUIRED, Parameter, bind
from ipuc.ops.tensor import Tensor
from ipuc.text import limits, syntax
from ipuc.text.assignments import evaluate_type, settle
from ipuc.text.expressions import evaluate
from ipuc.text.gradients import check_arity, check_gradient, with_gradients
from ipuc.text.places import references, store
from ipuc.text.scope import Program, Scope
from ipuc.text.statements import Returned, run
from ipuc.text.values import NOTHING, map_tensors, specialisation_key, tensors_of, to_typed


class _Given(NamedTuple):
    argument: syntax.Argument
    value: Any


class Specialisation(NamedTuple):
    graph: Graph
    returned: Any
    """Its tensors are the graph's first results."""
    written_back: list[str]
    """The `ref` parameters that it overwrites. Their last values are its other results."""


class Specialiser:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._made: dict[Hashable, Specialisation] = {}
        self.specialised: set[str] = set()
        """The names of the graphs that have been."""
        self._differentiating: list[str] = []
        """The graphs whose gradients are being built. Those may call them, without the gradient."""

    def call(self, caller: Scope, graph: syntax.Callee, call: syntax.Call) -> Any:
        given = _match_arguments(caller, graph, call)
        places = references(caller, {name: each.argument for name, each in given.items()})
        if places and isinstance(graph, syntax.HostFunction):
            raise Error(f"the host function `{call.callee}` takes no argument by `ref`")
        try:
            arguments = self._settle_arguments(caller.builder, graph, given)
            callee, returned, written_back = self._specialise(graph, arguments, list(places))
        except Error as error:
            raise error.note(f"in this call of `{call.callee}`", call.span) from None
        inputs = [tensor.value for tensor in tensors_of(arguments)]
        if isinstance(graph, syntax.HostFunction) and not callee.gradient:
            (only,) = callee.body.nodes
            values = caller.builder.add(call_host, inputs, only.attributes)
        else:
            values = caller.builder.add(control.call, inputs, {"graph": callee})
        outputs = (Tensor(caller.builder, value) for value in values)
        result = map_tensors(returned, lambda _: next(outputs))
        for parameter in written_back:
            store(caller, places[parameter], next(outputs))
        return result

    def alone(self, graph: syntax.Callee) -> Graph:
        """A graph without a caller. Each of its parameters has a type or a default."""
        arguments = self._settle_arguments(Builder(), graph, {})
        return self._specialise(graph, arguments, []).graph

    def _settle_arguments(
        self, builder: Builder, graph: syntax.Callee, given: dict[str, _Given]
    ) -> list[Any]:
        """Each parameter's value. Its type and its default see the parameters before it."""
        scope = Scope(self._program, builder)
        for parameter in graph.signature.parameters:
            name, _, span = parameter.name
            if name in given:
                value, span = given[name].value, given[name].argument.value.span
            elif parameter.default is not None:
                value = evaluate(scope, parameter.default)
            else:
                assert parameter.type is not None
                value = Tensor(builder, Value(evaluate_type(scope, parameter.type)))
            is_tensor = isinstance(graph, syntax.Graph) and name in graph.body.overwritten
            try:
                with builder.at(span):
                    scope.locals[name] = settle(scope, parameter, value, is_tensor=is_tensor)
            except Error as error:
                raise error.note(f"`{name}` is this parameter", parameter.name.span) from None
        return list(scope.locals.values())

    def _specialise(
        self, graph: syntax.Callee, arguments: list[Any], by_reference: Sequence[str]
    ) -> Specialisation:
        gradient = None if graph.name.text in self._differentiating else graph.signature.gradient
        key = graph.name.text, specialisation_key(arguments), tuple(by_reference), gradient
        if key not in self._made:
            if len(self._made) >= limits.SPECIALISATIONS:
                message = f"graphs are specialised more than {limits.SPECIALISATIONS:,} times"
                hint = "give the parameters that vary a type, so that they are tensors"
                raise Error(message, graph.name.span, hint=hint)
            if isinstance(graph, syntax.Graph):
                made = self._build(graph, arguments, by_reference)
            else:
                made = _calling(self._program.resolve(graph))
            if gradient:
                own = self._gradient(gradient, made.graph, arguments)
                made = made._replace(graph=replace(made.graph, gradient=own))
            self._made[key] = made
            self.specialised.add(graph.name.text)
        return self._made[key]

    def _gradient(self, name: syntax.Name, owner: Graph, arguments: list[Any]) -> Graph:
        """Specialise a named gradient for its owner's arguments, and a seed for each result."""
        declarations, builder = self._program.declarations, Builder(name.span)
        callees: dict[str, syntax.Callee] = {**declarations.graphs, **declarations.functions}
        if name.text not in callees:
            message = f"unknown graph or host function `{name.text}`"
            raise Error(message, name.span, hint=nearest(name.text, callees))
        callee = callees[name.text]
        values = [
            *arguments,
            *(Tensor(builder, Value(t)) for t in with_gradients(owner.body.results)),
        ]
        check_arity(callee, owner, len(values))
        argument, names = (
            syntax.Argument(None, name),
            (p.name.text for p in callee.signature.parameters),
        )
        given = {each: _Given(argument, value) for each, value in zip(names, values, strict=True)}
        self._differentiating.append(owner.name)
        try:
            found = self._specialise(
                callee, self._settle_arguments(builder, callee, given), []
            ).graph
        except Error as error:
            raise error.note(f"in this gradient of `{owner.name}`", name.span) from None
        self._differentiating.pop()
        with builder.at(name.span):
            check_gradient(found, owner)
        return found

    def _build(
        self, graph: syntax.Graph, arguments: list[Any], by_reference: Sequence[str]
    ) -> Specialisation:
        name, _, signature, body = graph
        builder = Builder(name.span)
        scope = Scope(self._program, builder)
        scope.takes_gradients = any(
            type(node) is syntax.Call and node.callee == "grad" for node in syntax.walk(body)
        )
        arguments = map_tensors(arguments, lambda tensor: Tensor(builder, Value(tensor.type)))
        result: Any = NOTHING
        written_back: list[str] = []

        def fill() -> list[Value]:
            nonlocal result
            with scope.block(body):
                for parameter, argument in zip(signature.parameters, arguments, strict=True):
                    scope.introduce(parameter.name, argument, may_hide=True)
                result = _result(scope, graph, run(scope, body))
                written_back.extend(name for name in by_reference if name in scope.stored)
                lasts = [scope.locals[name] for name in written_back]
            return [tensor.value for tensor in tensors_of([result, lasts])]

        region = builder.region([tensor.value for tensor in tensors_of(arguments)], fill)
        return Specialisation(Graph(name.text, region, name.span), result, written_back)


def _calling(function: HostFunction) -> Specialisation:
    """The graph that only calls a host function."""
    builder = Builder(function.span)
    arguments = [Tensor(builder, Value(type, name)) for name, type in function.parameters.items()]
    results = call_host.apply(builder, function, arguments)
    parameters, outputs = (tuple(each.value for each in some) for some in (arguments, results))
    graph = Graph(function.name, Region(parameters, tuple(builder.nodes), outputs), function.span)
    return Specialisation(graph, results[0] if len(results) == 1 else results or NOTHING, [])


def _match_arguments(caller: Scope, graph: syntax.Callee, call: syntax.Call) -> dict[str, _Given]:
    """The arguments that a call gives, in the order of the graph's parameters."""
    given = [_Given(argument, evaluate(caller, argument.value)) for argument in call.arguments]
    positional = [each for each in given if each.argument.keyword is None]
    named = {each.argument.keyword: each for each in given if each.argument.keyword is not None}
    parameters = [
        Parameter(name.text, Any, REQUIRED if default is None else None)
        for name, _, default in graph.signature.parameters
    ]
    try:
        bound = bind(call.callee, parameters, positional, named)
    except Error as error:
        raise error.note(f"`{call.callee}` is defined here", graph.name.span) from None
    return {name: each for name, each in bound.items() if each is not None}


def _result(scope: Scope, graph: syntax.Graph, returned: Returned | None) -> Any:
    """What a call stands for, with the graph's declared types."""
    value, span = returned or Returned(NOTHING, graph.name.span)
    if graph.is_entry and value is not NOTHING:
        hint = "send results to the host with `host_store`"
        raise Error(f"the entry `{graph.name.text}` cannot return a value", span, hint=hint)
    types = graph.signature.results
    if types is None:
        return value
    values = value if type(value) is list and len(types) > 1 else [value] * (value is not NOTHING)
    if len(values) != len(types):
        declared = counted(len(types), "result")
        raise Error(f"`{graph.name.text}` declares {declared}, but returns {len(values)}", span)
    with scope.builder.at(span):
        tensors = [
            to_typed(scope.builder, each, evaluate_type(scope, type), "the result")
            for each, type in zip(values, types, strict=True)
        ]
    return tensors if len(types) > 1 else tensors[0]
