"""One graph as text: an op a line.

What a block carries becomes a local that is overwritten once, at the end of each of its regions.
Until then the name means the region's parameter, and after the block it means the node's output.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ipuc.errors import Span
from ipuc.ir.graph import Graph, Mark, Node, Region, Value
from ipuc.ops import control
from ipuc.ops.creation import constant, full
from ipuc.ops.definition import Definition
from ipuc.ops.host import call_host, print_tensor
from ipuc.ops.marks import MARKS
from ipuc.ops.parameters import parameters_of
from ipuc.ops.state import host_load, read, read_const, write
from ipuc.text.attributes import Spelled, spell_call
from ipuc.text.inlining import find_inlined
from ipuc.text.naming import Names
from ipuc.text.spelling import spell_array, spell_name
from ipuc.text.training import spell_train

INDENT = "  "


class Line(NamedTuple):
    text: str
    span: Span | None


class GraphPrinter:
    def __init__(self, graph: Graph, callees: Mapping[Graph, str], names: Names) -> None:
        self._graph = graph
        self._callees = callees
        self._names = names
        self._inlined = find_inlined(graph.body)
        self._texts: dict[Value, str] = {}
        self._lines: list[Line] = []
        self._depth = 0

    def print(self, heading: str) -> list[Line]:
        body, span = self._graph.body, self._graph.span
        parameters = ", ".join(self._introduce(value, value.name) for value in body.parameters)
        heading += f"({parameters})" if parameters else ""
        heading += (
            f" gradient {self._callees[self._graph.gradient]}" if self._graph.gradient else ""
        )
        self._emit(f"{heading} {{", span)
        self._depth += 1
        self._nodes(body)
        if body.results:
            self._emit(f"return {self._listed(body.results)}", span)
        self._depth -= 1
        self._emit("}", None)
        return self._lines

    def _emit(self, text: str, span: Span | None) -> None:
        self._lines.append(Line(INDENT * self._depth + text, span))

    def _introduce(self, value: Value, hint: str | None) -> str:
        self._texts[value] = self._names.claim(hint)
        return f"{self._texts[value]}: {value.type}"

    def _listed(self, values: Sequence[Value]) -> str:
        return ", ".join(self._texts[value] for value in values)

    def _nodes(self, region: Region) -> None:
        last_user: dict[Value, Node | None] = {
            value: node for node in region.nodes for value in node.uses()
        }
        last_user.update(dict.fromkeys(region.results))
        marks: tuple[Mark, ...] = ()
        for node in region.nodes:
            if node.outputs and node.outputs[0] in self._inlined:
                self._texts[node.outputs[0]] = self._expression(node)
                continue
            marks = self._change_marks(marks, node.marks, node.span)
            if node.regions:
                uses = Counter(node.uses())
                ending = {value for value in uses if uses[value] == 1 and last_user[value] is node}
                self._block(node, ending & region.defined)
            else:
                self._statement(node)
        self._change_marks(marks, (), None)

    def _change_marks(
        self, old: tuple[Mark, ...], new: tuple[Mark, ...], span: Span | None
    ) -> tuple[Mark, ...]:
        """Close and open the blocks that annotate, from one node's to the next one's."""
        while old != new[: len(old)]:
            old = old[:-1]
            self._depth -= 1
            self._emit("}", None)
        for mark in new[len(old) :]:
            heading = spell_call(mark.kind, parameters_of(MARKS[mark.kind]), mark.attributes)
            self._emit(f"{heading.removesuffix('()')} {{", span)
            self._depth += 1
        return new

    def _statement(self, node: Node) -> None:
        text = self._expression(node)
        if node.outputs:
            hint = node.attributes["stream"].name if node.op is host_load else None
            targets = [self._introduce(value, value.name or hint) for value in node.outputs]
            is_list = isinstance(node.op, Definition) and node.op.gives_list
            comma = "," if is_list and len(targets) == 1 else ""
            text = f"{', '.join(targets)}{comma} = {text}"
        self._emit(text, node.span)

    def _expression(self, node: Node) -> str:
        op, attributes = node.op, node.attributes
        operands = [self._texts[value] for value in node.inputs]
        if node.callee:
            return f"{self._callees[node.callee]}({', '.join(operands)})"
        if op is call_host:
            return f"{spell_name(attributes['function'].name)}({', '.join(operands)})"
        if op is print_tensor and not attributes["title"]:
            operands[0] += ', ""'  # The operand's new name must not become its title.
        if op is read or op is read_const:
            return spell_name(attributes["variable"].name)
        if op is write:
            return f"{spell_name(attributes['variable'].name)} <- {operands[0]}"
        # The type left of `=` says the rest of these two.
        if op is full:
            return spell_array(np.array(attributes["value"], node.outputs[0].type.dtype.numpy))
        if op is constant and attributes["values"].ndim:
            return spell_array(attributes["values"]) if attributes["values"].size else _zero(node)
        assert isinstance(op, Definition)
        if op.symbol and len(operands) == len(op.parameters):
            return _infix(op.symbol, operands)
        return spell_call(op.name, op.parameters, node.arguments([*map(Spelled, operands)]))

    def _block(self, node: Node, ending: set[Value]) -> None:
        """`ending` has the values whose names the block may take over, since nothing needs them."""
        names = self._carry(node, ending)
        first, *others = node.regions
        self._emit(f"{self._heading(node, names)} {{", node.span)
        self._region(node, first, names, self._untouched(node))
        for region in others:
            if region.nodes or region.results != region.parameters:
                self._emit("} else {", node.span)
                self._region(node, region, names, set())
        self._emit("}", None)
        self._texts.update(zip(node.outputs, names, strict=True))

    def _carry(self, node: Node, ending: set[Value]) -> list[str]:
        """The local for each carried value."""
        names, copies = [], []
        parameters = control.carried(node.regions[0].parameters, node)
        for first, parameter in zip(control.carried(node.inputs, node), parameters, strict=True):
            if first in ending:
                names.append(self._texts[first])
            else:
                names.append(self._names.claim(parameter.name))
                copies.append(f"{names[-1]}: {first.type} = {self._texts[first]}")
        # Sorted, here and in `_region`, since text does not keep the order of what is carried.
        for copy in sorted(copies):
            self._emit(copy, node.span)
        return names

    def _untouched(self, node: Node) -> set[int]:
        """The carried values that no region changes."""
        places = set(range(len(node.outputs)))
        for region in node.regions:
            parameters = control.carried(region.parameters, node)
            places = {place for place in places if region.results[place] is parameters[place]}
        return places

    def _heading(self, node: Node, names: list[str]) -> str:
        match node.op:
            case control.Repeat():
                heading, (body,) = f"repeat({node.attributes['count']})", node.regions
                if schedule := node.attributes.get("schedule"):
                    heading = f'pipeline({node.attributes["count"]}, schedule="{schedule}")'
                counter = body.parameters[0]
                is_used = counter in body.results or any(counter in n.uses() for n in body.nodes)
                if is_used or counter.name not in (None, control.TRIP):
                    self._introduce(counter, counter.name or "i")
                    return f"{heading} as {self._texts[counter]}"
                return heading
            case control.While():
                return f"while ({names[0]})"
            case control.If():
                return f"if ({self._texts[node.inputs[0]]})"
        return spell_train(node, [self._texts[value] for value in node.inputs])

    def _region(self, node: Node, region: Region, names: list[str], untouched: set[int]) -> None:
        self._texts.update(zip(control.carried(region.parameters, node), names, strict=True))
        self._depth += 1
        self._nodes(region)
        results = [self._texts[result] for result in region.results]
        changes = sorted(
            (name, result)
            for place, (name, result) in enumerate(zip(names, results, strict=True))
            if name != result or place in untouched  # Only what is overwritten is carried.
        )
        if changes:
            targets, values = zip(*changes, strict=True)
            self._emit(f"{', '.join(targets)} <- {', '.join(values)}", node.span)
        self._depth -= 1


def _zero(node: Node) -> str:
    """No nested list has the shape [0, 3], but a number fills it."""
    return spell_array(np.zeros((), node.outputs[0].type.dtype.numpy))


def _infix(symbol: str, operands: list[str]) -> str:
    if len(operands) == 1:
        return symbol + operands[0]
    left, right = operands
    if symbol == "**" and left.startswith("-"):
        left = f"({left})"
    return f"{left} {symbol} {right}"
