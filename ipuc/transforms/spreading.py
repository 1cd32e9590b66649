"""Takes the marks that save memory to each node that they are about.

A mark lies only on the nodes of its own region, and not on what those call or hold.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ipuc.ir.graph import Graph, Mark, Module, Node, Region, Value, innermost
from ipuc.ops.arithmetic import identity
from ipuc.ops.linear import batch_matmul
from ipuc.ops.marks import AVAILABLE_MEMORY, MEMORY_LIMITS, RECOMPUTE
from ipuc.ops.memory import recomputation_checkpoint, set_available_memory
from ipuc.ops.tensor import Tensor
from ipuc.ops.training import grad
from ipuc.transforms.copies import watched_values
from ipuc.transforms.effects import parts_of
from ipuc.transforms.rewriter import Rewriter

_SPREAD = (RECOMPUTE, *MEMORY_LIMITS)
_MOST_BETWEEN = 2
"""The ops that may lie between a product and its `set_available_memory`."""


def spread_marks(module: Module) -> Module:
    nodes = [node for entry in module.entries for node in entry.body.reach()]
    if not any(node.op is set_available_memory or _spreading(node.marks) for node in nodes):
        return module
    return module.map_entries(_Spreader(watched_values(nodes)).region)


def _spreading(marks: Sequence[Mark]) -> tuple[Mark, ...]:
    return tuple(mark for mark in marks if mark.kind in _SPREAD)


class _Spreader(Rewriter):
    def __init__(self, watched: set[Value]) -> None:
        super().__init__()
        self._watched = watched
        self._graphs: dict[Graph, Graph] = {}

    def inline(self, region: Region, arguments: Iterable[Value]) -> list[Value]:
        return super().inline(_with_limits(region), arguments)

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        marks = _spreading(self.builder.marks)
        outputs = self._spread(node, inputs, marks)
        for old, new in zip(node.outputs, outputs, strict=True):
            # A later gradient with respect to a value would miss the uses of a second copy of it.
            if old in self._watched and innermost(marks, RECOMPUTE):
                recomputation_checkpoint(Tensor(self.builder, new))
        return outputs

    def _spread(self, node: Node, inputs: list[Value], marks: tuple[Mark, ...]) -> Sequence[Value]:
        if not (callee := node.callee):
            regions = [self.region(_under(marks, region)) for region in node.regions]
            return self.builder.add(node.op, inputs, node.attributes, regions)
        if marks and may_inline(callee):
            results = self.inline(_under((), callee.body), inputs)
            pairs = zip(node.outputs, results, strict=True)
            return [self._own(new) if old in self._watched else new for old, new in pairs]
        if callee not in self._graphs:
            self._graphs[callee] = self.graph(callee)
        return self.builder.add(node.op, inputs, {"graph": self._graphs[callee]})

    def _own(self, result: Value) -> Value:
        """What a call gives is a value of its own, even where it is one of the arguments."""
        return identity(Tensor(self.builder, result)).value


def may_inline(graph: Graph) -> bool:
    """A `grad` looks back only as far as its graph's start, and a named gradient needs the call."""
    return not graph.gradient and not any(node.op is grad for node in graph.body.walk())


def _under(outer: Sequence[Mark], region: Region) -> Region:
    """The region inside these marks. Its own are made anew, so that two calls share none."""
    fresh = {mark: replace(mark) for node in region.nodes for mark in node.marks}
    nodes = (replace(n, marks=(*outer, *(fresh[mark] for mark in n.marks))) for n in region.nodes)
    return replace(region, nodes=tuple(nodes))


def _with_limits(region: Region) -> Region:
    """The region with a mark on each product that a `set_available_memory` is about."""
    makers = region.makers
    limited: dict[Node, Node] = {}
    for node in region.nodes:
        if node.op is set_available_memory:
            proportion = node.attributes["available_memory_proportion"]
            mark = Mark(AVAILABLE_MEMORY, {"proportion": proportion})
            for product in _products_behind(node, makers):
                limited[product] = replace(product, marks=(*product.marks, mark))
    return replace(region, nodes=tuple(limited.get(node, node) for node in region.nodes))


def _products_behind(node: Node, makers: Mapping[Value, Node]) -> list[Node]:
    """The nearest nodes before this one that hold a product."""
    nodes = [node]
    for _ in range(_MOST_BETWEEN + 1):
        nodes = [makers[value] for each in nodes for value in each.inputs if value in makers]
        if products := [*filter(_multiplies, nodes)]:
            return products
    return []


def _multiplies(node: Node) -> bool:
    return node.op is batch_matmul or any(map(_multiplies, parts_of(node)))
