"""The chain rule: walks nodes from last to first, and adds the ops that give their gradients."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from ipuc.errors import Error, GradientSpan
from ipuc.ir.builder import Builder
from ipuc.ir.graph import Node, Region, Value
from ipuc.ops.arithmetic import detach
from ipuc.ops.creation import zeros
from ipuc.ops.definition import Composite, Definition
from ipuc.ops.reductions import sum_to
from ipuc.ops.tensor import Tensor
from ipuc.transforms.autodiff.invariants import with_invariants_first
from ipuc.transforms.autodiff.recompute import Recomputation
from ipuc.transforms.dependence import GradientPaths
from ipuc.transforms.prune import prune
from ipuc.transforms.rewriter import tensors


class Rules(Protocol):
    dependence: GradientPaths

    def differentiate(self, sweep: Sweep, node: Node) -> Sequence[Node]:
        """Sweep back through a call or a block, and return the nodes that run in its place."""


class Sweep:
    def __init__(self, builder: Builder, rules: Rules, varied: set[Value]) -> None:
        self.builder, self._rules = builder, rules
        self.varied = varied
        """The values that depend on what the gradient is taken with respect to."""
        self.gradients: dict[Value, Tensor] = {}
        self._replacements: dict[Node, Sequence[Node]] = {}
        self._recomputation = Recomputation()

    def add(self, value: Value, gradient: Tensor) -> None:
        if value in self.varied:
            gradient = sum_to(gradient, value.type.shape)
            assert gradient.type == value.type
            total = self.gradients[value] + gradient if value in self.gradients else gradient
            self.gradients[value] = total
            if value.name and not total.value.name:
                total.value.name = f"{value.name}.grad"

    def gradient(self, value: Value) -> Tensor:
        """The sum so far, which may be zeros."""
        return self.gradients.get(value) or zeros.apply(self.builder, value.type)[0]

    def run(self, nodes: Sequence[Node]) -> None:
        for node in self._reached(nodes):
            if parts := with_invariants_first(node):
                origins = self.varied.intersection(node.uses())
                self.varied |= self._rules.dependence.downstream(parts, origins)
                for part in self._reached(parts):
                    self._visit(part)
                self._replacements[node] = self.forward(parts)
            else:
                self._visit(node)

    def backward(
        self, nodes: Sequence[Node], seeds: Sequence[Value], fill: Callable[[], Iterable[Value]]
    ) -> Region:
        """The backward half of the nodes, from a function that runs the sweep over them."""
        swept = prune(self.builder.region(seeds, fill))
        return self._recomputation.insert(self.forward(nodes), swept)

    def forward(self, nodes: Iterable[Node]) -> list[Node]:
        """The nodes, with calls and blocks that also give what their gradients need."""
        return [each for node in nodes for each in self._replacements.get(node, (node,))]

    def _reached(self, nodes: Sequence[Node]) -> Iterator[Node]:
        """From last to first, each node that a gradient flows through by the time of its turn."""
        for node in reversed(nodes):
            flows = not self.gradients.keys().isdisjoint(node.outputs)
            if flows and node.op is not detach and not self.varied.isdisjoint(node.uses()):
                yield node

    def _visit(self, node: Node) -> None:
        marks = self._recomputation.backward_marks(node)
        span = node.span and GradientSpan(*node.span)
        with self.builder.at(span), self.builder.marked(*marks):
            self._step(node)

    def _step(self, node: Node) -> None:
        if not isinstance(node.op, Definition):
            self._replacements[node] = self._rules.differentiate(self, node)
        elif node.op.gradient:
            # An op with several outputs gets a tuple of gradients, and a tuple of the outputs.
            both = tuple(map(self.gradient, node.outputs)), (*tensors(self.builder, node.outputs),)
            arguments = node.arguments(tensors(self.builder, node.inputs)).values()
            found = node.op.gradient(*(x if len(x) > 1 else x[0] for x in both), *arguments)
            each = [found] if isinstance(found, Tensor) else found or [None] * len(node.inputs)
            if len(each) != len(node.inputs):
                raise Error(f"the gradient rule of `{node.op}` must give one for each operand")
            for value, gradient in zip(node.inputs, each, strict=True):
                if gradient is not None:
                    self.add(value, gradient)
        else:
            self._through_expansion(node)

    def _through_expansion(self, node: Node) -> None:
        """Compute a composite again from its parts, and sweep those. Later, the two merge."""
        op, builder = node.op, self.builder
        if not isinstance(op, Composite):
            raise Error(f"`{op}` has no gradient", hint="make its result a constant with `detach`")
        parts = builder.region(
            (), lambda: op.expand_node(builder, replace(node, span=None), node.inputs)
        )
        with_outputs = tuple(part for part in parts.nodes if part.outputs)  # Not its checks.
        parts = prune(Region((), with_outputs, parts.results))
        for part in parts.nodes:
            builder.append(replace(part, marks=builder.marks + part.marks))
        origins = self.varied.intersection(node.inputs)
        self.varied |= self._rules.dependence.downstream(parts.nodes, origins)
        for output, result in zip(node.outputs, parts.results, strict=True):
            if output in self.gradients:
                self.add(result, self.gradients[output])
        self.run(parts.nodes)
