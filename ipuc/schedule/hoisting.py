"""Moves work to where it is done least often: out of loops, and out of runs.

What follows from nothing but the variables that an entry leaves alone is kept in hidden variables.
A second entry computes those, and the runtime runs it when the variables have changed.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ipuc.ir.builder import Builder
from ipuc.ir.declarations import Given, Variable
from ipuc.ir.graph import Node, Operand, Region, Value, innermost
from ipuc.ops import control, state
from ipuc.ops.arithmetic import nop
from ipuc.ops.creation import constant
from ipuc.ops.definition import Primitive, attribute_key
from ipuc.ops.lowering import Element
from ipuc.ops.marks import IN_SEQUENCE, MEMORY_LIMITS
from ipuc.schedule.elements import lowering_of
from ipuc.transforms.prune import prune
from ipuc.transforms.rewriter import Rewriter

_STEADY, _RUN = -1, 0
"""The levels of what lasts from run to run, and for one. Each loop's body is one more."""
_MOST_GROWTH = 4
_FEWEST_TRIPS = 4


class Levels:
    """The outermost level at which each value could be computed, and where each node is."""

    def __init__(self, entry: Region) -> None:
        self._written = {n.attributes["variable"] for n in entry.nodes if n.op is state.write}
        self.of: dict[Value, int] = {}
        self.at: dict[Node, int] = {}
        self._sources: dict[Value, int] = {}
        """The size of the largest tensor in memory that a value is made from."""
        self._visit(entry, _RUN)

    def outlasts(self, value: Value, user: Node) -> bool:
        return (
            self.of[value] < self.at[user]
            and self._sources[value] * _MOST_GROWTH >= value.type.size
        )

    def _visit(self, region: Region, depth: int) -> None:
        self._define(region.parameters, depth)
        for node in region.nodes:
            self.at[node] = depth
            for inner in node.regions:
                self._visit(inner, depth + is_long_loop(node))
            if node.op in (state.read, state.read_const, constant):
                is_written = node.attributes.get("variable") in self._written
                self._define(node.outputs, _RUN if is_written else _STEADY)
            elif self._may_move(node):
                level = max((self.of[value] for value in node.inputs), default=_STEADY)
                self._define(node.outputs, level, self._largest_source(node))
            else:
                self._define(node.outputs, depth)

    def _define(self, values: Sequence[Value], level: int, source: int | None = None) -> None:
        for value in values:
            self.of[value] = level
            self._sources[value] = value.type.size if source is None else source

    def _largest_source(self, node: Node) -> int:
        return max((self._sources[value] for value in node.inputs), default=0)

    def _may_move(self, node: Node) -> bool:
        """What grows, as a mask does from two ranges, is better computed where it is used."""
        if (
            not isinstance(node.op, Primitive)
            or node.effectful
            or innermost(node.marks, IN_SEQUENCE)
        ):
            return False
        size = sum(output.type.size for output in node.outputs)
        return is_free(node) or size <= _MOST_GROWTH**2 * self._largest_source(node)


def is_long_loop(node: Node) -> bool:
    return node.op is control.while_ or node.attributes.get("count", 0) >= _FEWEST_TRIPS


def is_held(node: Node) -> bool:
    """Whether its marks keep it in its place, or forbid it to take more memory."""
    return any(mark.kind in (IN_SEQUENCE, *MEMORY_LIMITS) for mark in node.marks)


def is_free(node: Node) -> bool:
    """Whether it takes no work: a view, a fill, or the name of something in memory."""
    lowering = lowering_of(node)
    if isinstance(lowering, Element):
        return not lowering.cost and node.op is not nop
    return node.op in (state.read, state.read_const, constant)


def views_in(entry: Region) -> dict[Value, Node]:
    """The values that are sure to be computed where they are used."""
    nodes = (node for node in entry.walk() if isinstance(lowering_of(node), Element))
    return {node.outputs[0]: node for node in nodes if is_free(node)}


def out_of_loops(entry: Region) -> Region:
    levels = Levels(entry)

    def visit(region: Region) -> Region:
        nodes: list[Node] = []
        for node in region.nodes:
            bodies = [*map(visit, node.regions)]
            if is_long_loop(node):
                staying, inside = [], set(bodies[0].parameters)
                for each in bodies[0].nodes:
                    is_lower = each.outputs and levels.of[each.outputs[0]] <= levels.at[node]
                    if is_lower and inside.isdisjoint(each.inputs):
                        nodes.append(replace(each, marks=node.marks + each.marks))
                    else:
                        staying.append(each)
                        inside.update(each.outputs)
                bodies = [replace(bodies[0], nodes=tuple(staying))]
            nodes.append(replace(node, regions=tuple(bodies)) if bodies else node)
        return replace(region, nodes=tuple(nodes))

    return visit(entry)


class Split(NamedTuple):
    entry: Region
    deriving: Region
    """Writes the hidden variables that the entry reads."""


class Deriver:
    """For all of a module's entries, which share the hidden variables that are equal."""

    def __init__(self) -> None:
        self.variables: dict[Hashable, Variable] = {}
        self._numbers: dict[Hashable, int] = {}

    def split(self, entry: Region) -> Split:
        levels, keys, makers = Levels(entry), dict[Value, Hashable](), dict[Value, Node]()
        for node in entry.walk():
            if node.outputs and levels.of[node.outputs[0]] == _STEADY:
                key = (
                    node.op,
                    tuple(keys[value] for value in node.inputs),
                    attribute_key(node.attributes),
                )
                number = self._numbers.setdefault(key, len(self._numbers))
                keys.update({value: (number, place) for place, value in enumerate(node.outputs)})
                makers.update(dict.fromkeys(node.outputs, node))
        kept: dict[Value, Variable] = {}

        def keep(value: Value) -> None:
            if not is_free(makers[value]):
                kept[value] = self._variable(keys[value], value)
            else:
                for source in makers[value].inputs:
                    keep(source)

        # What only goes to the host or into a variable is the entry's own work.
        for node in entry.walk():
            if isinstance(node.op, Primitive) and makers.keys().isdisjoint(node.outputs):
                for value in (each for each in node.inputs if each in makers):
                    keep(value)
        steady = tuple(dict.fromkeys(makers.values()))
        return (
            Split(_reading(entry, kept), prune(_writing(steady, kept)))
            if kept
            else Split(entry, _NOTHING)
        )

    def _variable(self, key: Hashable, value: Value) -> Variable:
        zero = Given(np.zeros((), value.type.dtype.numpy))
        name = f"derived/{len(self.variables)}"
        return self.variables.setdefault(key, Variable(name, value.type, "frozen var", zero))


_NOTHING = Region((), (), ())


def _writing(steady: tuple[Node, ...], kept: dict[Value, Variable]) -> Region:
    builder = Builder()
    for variable, value in {variable: value for value, variable in kept.items()}.items():
        builder.add(state.write, [value], {"variable": variable, "x": Operand(0)})
    return Region((), (*steady, *builder.nodes), ())


def _reading(entry: Region, kept: dict[Value, Variable]) -> Region:
    reader = _Reader()

    def fill() -> list[Value]:
        reads = {
            v: state.read.apply(reader.builder, v)[0].value for v in dict.fromkeys(kept.values())
        }
        reader.kept = {value: reads[variable] for value, variable in kept.items()}
        return reader.inline(entry, ())

    return prune(reader.builder.region((), fill))


class _Reader(Rewriter):
    kept: dict[Value, Value]

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        pairs = zip(node.outputs, super().node(node, inputs), strict=True)
        return [self.kept.get(old, new) for old, new in pairs]
