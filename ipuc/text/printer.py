"""A module as text that parses to the same program."""

from pathlib import Path

from ipuc.arrays import convert
from ipuc.errors import Span
from ipuc.ir.declarations import Drawn, Given, HostFunction, RemoteBuffer, Stored, Stream, Variable
from ipuc.ir.graph import Graph, Module
from ipuc.ops.definition import Definition
from ipuc.ops.optimizers import OPTIMIZERS
from ipuc.ops.parameters import parameters_of
from ipuc.text import limits
from ipuc.text.attributes import spell_call
from ipuc.text.graph_printer import GraphPrinter, Line
from ipuc.text.initial import DISTRIBUTIONS
from ipuc.text.naming import Names
from ipuc.text.spelling import quote, spell_array, spell_name
from ipuc.text.syntax import VERSION


def print_module(module: Module, directory: Path | None = None) -> str:
    return print_with_origins(module, directory)[0]


def print_with_origins(
    module: Module, directory: Path | None = None
) -> tuple[str, dict[int, Span]]:
    """The text, and for each of its lines the place in the user's program that it came from.

    Files under `directory`, where the text will be saved, are named relative to it.
    """
    limits.allow_nesting()
    streams = [_stream(stream) for stream in module.streams]
    variables = [_declaration(variable, directory) for variable in module.variables]
    lines = [Line(f"ipuir {VERSION}", None)]
    functions = [_function(function) for function in module.functions]
    for paragraph in (_replicas(module), streams, variables, functions, *_graphs(module)):
        if paragraph:
            lines += [Line("", None), *paragraph]
    origins = {number: line.span for number, line in enumerate(lines, 1) if line.span}
    return "".join(f"{line.text}\n" for line in lines), origins


def _replicas(module: Module) -> list[Line]:
    if module.has_fixed_replicas:
        return [Line(f"replicas {module.replicas} fixed", None)]
    return [Line(f"replicas {module.replicas}", None)] * (module.replicas > 1)


def _graphs(module: Module) -> list[list[Line]]:
    subgraphs = module.subgraphs
    nodes = (node for graph in (*subgraphs, *module.entries) for node in graph.body.walk())
    ops = {node.op.name for node in nodes if isinstance(node.op, Definition)}
    ops |= {function.name for function in module.functions}
    names = Names({"main", *ops, *OPTIMIZERS, *(entry.name for entry in module.entries)})
    callees = {graph: names.claim(graph.name) for graph in subgraphs}
    variables = {variable.name for variable in module.variables}

    def printed(graph: Graph, heading: str) -> list[Line]:
        return GraphPrinter(graph, callees, Names(variables)).print(heading)

    paragraphs = [printed(graph, f"graph {name}") for graph, name in callees.items()]
    for entry in module.entries:
        heading = "graph main" if entry.name == "main" else f"entry graph {spell_name(entry.name)}"
        paragraphs.append(printed(entry, heading))
    return paragraphs


def _stream(stream: Stream) -> Line:
    attribute = " overlap" if stream.overlap else ""
    return Line(f"{stream.kind} {spell_name(stream.name)}: {stream.type}{attribute}", stream.span)


def _declaration(variable: Variable, directory: Path | None) -> Line:
    type, initial = str(variable.type), _initial(variable, directory)
    if isinstance(variable, RemoteBuffer):
        type = f"{variable.entry} entries {variable.entries}"
    home = f" in {spell_name(variable.home[0].name)}[{variable.home[1]}]" if variable.home else ""
    text = f"{variable.kind} {spell_name(variable.name)}: {type} = {initial}{home}"
    if variable.grouping:
        text += " grouped(group_size={}, stride={})".format(*variable.grouping)
    return Line(text, variable.span)


def _function(function: HostFunction) -> Line:
    parameters = [f"{spell_name(name)}: {type}" for name, type in function.parameters.items()]
    results = f" -> {', '.join(map(str, function.results))}" if function.results else ""
    text = f"host_function {spell_name(function.name)}({', '.join(parameters)}){results}"
    return Line(text, function.span)


def _initial(variable: Variable, directory: Path | None) -> str:
    match variable.initial:
        case Given(values) if values.size:
            return spell_array(convert(values, variable.type.dtype, f"`{variable.name}`"))
        case Given():
            return "0"
        case Drawn(distribution, numbers, seed):
            parameters = parameters_of(DISTRIBUTIONS[distribution])
            names = [parameter.name for parameter in parameters]
            arguments = dict(zip(names, (*map(float, numbers), seed), strict=True))
            return spell_call(distribution, parameters, arguments)
        case Stored(path, key):
            if directory is not None and path.is_relative_to(directory.absolute()):
                path = path.relative_to(directory.absolute())
            texts = [str(path)] if key is None else [str(path), key]
            return f"file({', '.join(map(quote, texts))})"
