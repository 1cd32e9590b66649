"""The walk that most passes share: build a copy, and change some nodes on the way."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ipuc.ir.builder import Builder
from ipuc.ir.graph import Graph, Node, Region, Value
from ipuc.ops import control
from ipuc.ops.tensor import Tensor


class Rewriter:
    """Copies nodes into a builder. A pass overrides `node`."""

    def __init__(
        self, builder: Builder | None = None, values: Mapping[Value, Value] | None = None
    ) -> None:
        self.builder = builder or Builder()
        self.values = dict(values or {})
        """What each value has become. One that is missing stands for itself."""

    def __getitem__(self, value: Value) -> Value:
        return self.values.get(value, value)

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        """Build what takes the place of `node`, and return what takes that of its outputs."""
        regions = [self.region(region) for region in node.regions]
        return self.builder.add(node.op, inputs, node.attributes, regions)

    def region(self, region: Region) -> Region:
        parameters = [value.fresh() for value in region.parameters]
        return self.builder.region(parameters, lambda: self.inline(region, parameters))

    def open_regions(self, node: Node, inputs: list[Value]) -> list[Region]:
        """A block's regions. Branches read its inputs directly, so that paths can be followed."""

        def branch(region: Region) -> Region:
            unused = [value.fresh() for value in region.parameters]
            return self.builder.region(unused, lambda: self.inline(region, inputs[1:]))

        return [*map(branch if node.op is control.if_ else self.region, node.regions)]

    def graph(self, graph: Graph) -> Graph:
        gradient = graph.gradient and self.graph(graph.gradient)
        return replace(graph, body=self.region(graph.body), gradient=gradient)

    def inline(self, region: Region, arguments: Iterable[Value]) -> list[Value]:
        """Rewrite a region's nodes into the open one, and return its results."""
        self.values.update(zip(region.parameters, arguments, strict=True))
        span, marks = self.builder.span, self.builder.marks
        for node in region.nodes:
            self.builder.span, self.builder.marks = node.span, marks + node.marks
            outputs = self.node(node, [self[value] for value in node.inputs])
            for old, new in zip(node.outputs, outputs, strict=True):
                self.values[old] = new
                new.name = new.name or old.name
        self.builder.span, self.builder.marks = span, marks
        return [self[value] for value in region.results]


class ThroughCalls(Rewriter):
    """Rewrites each graph that is called too, once."""

    def __init__(self) -> None:
        super().__init__()
        self._graphs: dict[Graph, Graph] = {}

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if not node.callee:
            return super().node(node, inputs)
        if node.callee not in self._graphs:
            self._graphs[node.callee] = self.graph(node.callee)
        return self.builder.add(node.op, inputs, {"graph": self._graphs[node.callee]})


def tensors(builder: Builder, values: Iterable[Value]) -> list[Tensor]:
    return [Tensor(builder, value) for value in values]


def values_of(tensors: Iterable[Tensor]) -> list[Value]:
    return [tensor.value for tensor in tensors]
