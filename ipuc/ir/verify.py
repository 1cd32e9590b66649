"""The invariants that every module keeps.

The builder refuses what users can get wrong, so a failure here is a bug in a pass.
"""

from ipuc.errors import Error
from ipuc.ir.declarations import HostFunction, Stream, Variable
from ipuc.ir.graph import Module, Node, Region, Value

_Declared = Stream | Variable | HostFunction


class InvalidModule(Exception):
    """A module breaks an invariant of the IR."""


def verify(module: Module) -> None:
    declared: set[_Declared] = {*module.streams, *module.variables, *module.functions}
    for names in (module.streams, module.variables, module.functions, module.entries):
        if len({item.name for item in names}) != len(names):
            raise InvalidModule("a name is declared twice")
    for entry in module.entries:
        if entry.body.parameters or entry.body.results:
            raise InvalidModule(f"the entry `{entry.name}` has parameters or results")
    for graph in (*module.subgraphs, *module.entries):
        _verify_region(graph.body, visible=set(), declared=declared)


def _verify_region(region: Region, visible: set[Value], declared: set[_Declared]) -> None:
    _define(region.parameters, visible)
    for node in region.nodes:
        _require_visible(node.inputs, visible, f"`{node.op}` at {node.span}")
        for inner in node.regions:
            _verify_region(inner, visible, declared)
        _verify_node(node, declared)
        _define(node.outputs, visible)
    _require_visible(region.results, visible, "a region's result")
    visible -= region.defined


def _verify_node(node: Node, declared: set[_Declared]) -> None:
    where = f"`{node.op}` at {node.span}"
    try:
        inferred = node.op.infer(node.inputs, node.attributes, node.regions)
    except Error as error:
        raise InvalidModule(f"{where}: {error.message}") from error
    if inferred.types != tuple(output.type for output in node.outputs):
        raise InvalidModule(f"{where} has outputs {node.outputs}, not {inferred.types}")
    if inferred.effectful != node.effectful:
        raise InvalidModule(f"{where} is wrong about its effects")
    for attribute in node.attributes.values():
        if isinstance(attribute, _Declared) and attribute not in declared:
            raise InvalidModule(f"{where} uses `{attribute.name}`, which is not declared")


def _define(values: tuple[Value, ...], visible: set[Value]) -> None:
    for value in values:
        if value in visible:
            raise InvalidModule(f"{value} is defined twice")
        visible.add(value)


def _require_visible(values: tuple[Value, ...], visible: set[Value], user: str) -> None:
    for value in values:
        if value not in visible:
            raise InvalidModule(f"{user} uses {value}, which is not defined there")
