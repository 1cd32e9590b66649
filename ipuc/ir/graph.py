"""Values, nodes, regions, graphs and modules. Nothing here changes once it is built."""

import abc
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ipuc.dtypes import TensorType
from ipuc.errors import Remark, Span
from ipuc.ir.declarations import HostFunction, Stream, Variable

Attributes = Mapping[str, Any]


class Value:
    """A tensor that is defined once. Its name is only a hint to the printer."""

    __slots__ = ("name", "type")

    def __init__(self, type: TensorType, name: str | None = None) -> None:
        self.type = type
        self.name = name

    def fresh(self) -> Value:
        """Another value of the same type and name."""
        return Value(self.type, self.name)

    def __repr__(self) -> str:
        return f"<{self.name or 'value'}: {self.type}>"


@dataclass(frozen=True, slots=True)
class Operand:
    """Stands among a node's attributes for the input at this position."""

    position: int


def map_leaves(attribute: Any, change: Callable[[Any], Any]) -> Any:
    """Apply a function to all that an attribute holds, through plain tuples, lists and dicts."""
    if type(attribute) in (tuple, list):
        return tuple([map_leaves(item, change) for item in attribute])
    if type(attribute) is dict:
        return {key: map_leaves(item, change) for key, item in attribute.items()}
    return change(attribute)


class Inferred(NamedTuple):
    """What follows from an op's operands and attributes."""

    types: tuple[TensorType, ...]
    attributes: Attributes
    """In their one standard form: axes not negative, for example."""
    effectful: bool = False


class Op(abc.ABC):
    """A kind of node. This is all that the IR knows of one; `ipuc.ops` has the rest."""

    name: str

    @abc.abstractmethod
    def infer(
        self, inputs: Sequence[Value], attributes: Attributes, regions: Sequence[Region]
    ) -> Inferred:
        """Check one use of the op, and raise `Error` if it is wrong."""

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Mark:
    """One block that only annotates the nodes in it, such as `recompute`."""

    kind: str
    attributes: Attributes


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    op: Op
    inputs: tuple[Value, ...]
    attributes: Attributes
    """The op's arguments by name and in order, with an `Operand` in the place of each tensor."""
    outputs: tuple[Value, ...]
    regions: tuple[Region, ...] = ()
    effectful: bool = False
    """Whether it must run, in its place, even if nothing uses its outputs."""
    span: Span | None = None
    marks: tuple[Mark, ...] = ()
    """Those around it within its own region, the outermost first."""

    def arguments(self, inputs: Sequence[Any]) -> dict[str, Any]:
        """The op's arguments, with these stand-ins for the node's inputs."""
        return with_operands(self.attributes, inputs)

    def uses(self) -> tuple[Value, ...]:
        """The inputs, and the outer values that its regions read."""
        if not self.regions:
            return self.inputs
        return (*self.inputs, *(value for region in self.regions for value in region.captures))

    @property
    def callee(self) -> Graph | None:
        return self.attributes.get("graph")


def innermost(marks: Sequence[Mark], kind: str) -> Mark | None:
    return next((mark for mark in reversed(marks) if mark.kind == kind), None)


def with_operands(attributes: Attributes, inputs: Sequence[Any]) -> dict[str, Any]:
    def fill(leaf: Any) -> Any:
        return inputs[leaf.position] if type(leaf) is Operand else leaf

    return {  # Most attributes are operands, and this is the compiler's most frequent step.
        name: inputs[each.position] if type(each) is Operand else map_leaves(each, fill)
        for name, each in attributes.items()
    }


@dataclass(frozen=True, eq=False)
class Region:
    """Nodes in the order that they run. They may read any value defined before, outside too."""

    parameters: tuple[Value, ...]
    nodes: tuple[Node, ...]
    results: tuple[Value, ...]

    @cached_property
    def defined(self) -> frozenset[Value]:
        outputs = (value for node in self.nodes for value in node.outputs)
        return frozenset((*self.parameters, *outputs))

    @cached_property
    def captures(self) -> tuple[Value, ...]:
        """The outer values that it reads, in the order of their first use."""
        used = [value for node in self.nodes for value in node.uses()] + list(self.results)
        return tuple(value for value in dict.fromkeys(used) if value not in self.defined)

    @cached_property
    def makers(self) -> Mapping[Value, Node]:
        """The node that gives each value, here or in a region inside."""
        return {value: node for node in self.walk() for value in node.outputs}

    def maker_past(self, value: Value, *views: Op) -> Node | None:
        """The node that gives a value, or gives what these ops made it from."""
        while (maker := self.makers.get(value)) and maker.op in views:
            value = maker.inputs[0]
        return maker

    @cached_property
    def use_counts(self) -> Counter[Value]:
        """How often its own nodes and its results read each value."""
        return Counter([*self.results, *(value for node in self.nodes for value in node.uses())])

    @cached_property
    def effectful(self) -> bool:
        return any(node.effectful for node in self.nodes)

    @cached_property
    def callees(self) -> tuple[Graph, ...]:
        """Every graph that it calls, directly or not, and their gradients: each after its own."""
        direct = dict.fromkeys(node.callee for node in self.walk() if node.callee)
        every = (found for graph in direct for found in graph.needs)
        return tuple(dict.fromkeys(every))

    def walk(self) -> Iterator[Node]:
        """Its nodes and those of the regions inside it."""
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()

    def reach(self) -> Iterator[Node]:
        """Its nodes, those of the regions inside it, and those of each graph that it calls."""
        yield from self.walk()
        for graph in self.callees:
            yield from graph.body.walk()


@dataclass(frozen=True, eq=False)
class Graph:
    """An entry, or one specialisation of a subgraph. Several of those may share a name."""

    name: str
    body: Region
    span: Span | None = None
    gradient: Graph | None = None
    """What stands for its derivative: from its arguments and a seed for each float result, to a
    gradient for each float argument. Neither graph touches a variable."""

    @property
    def needs(self) -> tuple[Graph, ...]:
        """Itself, after every graph that it or its gradient calls."""
        return (*(self.gradient.needs if self.gradient else ()), *self.body.callees, self)


@dataclass(frozen=True)
class Module:
    """A whole program. Its subgraphs are those that the entries reach."""

    streams: tuple[Stream, ...]
    variables: tuple[Variable, ...]
    entries: tuple[Graph, ...]
    files: tuple[Path, ...] = ()
    """The absolute paths that it was read from: the program, its includes and its arrays."""
    functions: tuple[HostFunction, ...] = ()
    replicas: int = 1
    has_fixed_replicas: bool = False
    """Whether it would be wrong for another number, as it is once `train` is spelled out."""
    remarks: tuple[Remark, ...] = ()

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return tuple(dict.fromkeys(graph for entry in self.entries for graph in entry.body.callees))

    def map_entries(self, change: Callable[[Region], Region]) -> Module:
        entries = tuple(replace(entry, body=change(entry.body)) for entry in self.entries)
        return replace(self, entries=entries)
