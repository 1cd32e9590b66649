"""Builds regions a node at a time, checking each node as it comes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from ipuc.errors import Error, Span
from ipuc.ir.graph import Attributes, Graph, Mark, Module, Node, Op, Region, Value

MOST_OPS = 500_000


def too_many_ops(span: Span | None) -> Error:
    message = f"this comes to more than {MOST_OPS:,} ops, with its calls and gradients written out"
    return Error(message, span, hint="a `repeat` counts only once")


def require_few_ops(module: Module) -> None:
    """Each call will be inlined, so a few lines can stand for more ops than could ever be made."""
    sizes: dict[Graph, int] = {}
    for graph in (each for entry in module.entries for each in entry.needs):
        callees = (node.callee for node in graph.body.walk())
        sizes[graph] = sum(sizes[callee] if callee else 1 for callee in callees)
        if sizes[graph] > MOST_OPS:
            raise too_many_ops(graph.span)


class Builder:
    """Adds nodes to the innermost open region."""

    def __init__(self, span: Span | None = None) -> None:
        self.nodes: list[Node] = []
        self.span = span
        """The place given to new nodes, and to the errors that they raise."""
        self.marks: tuple[Mark, ...] = ()
        """The marks given to new nodes."""

    def add(
        self,
        op: Op,
        inputs: Iterable[Value],
        attributes: Attributes,
        regions: Sequence[Region] = (),
    ) -> tuple[Value, ...]:
        """Add a node, and return its outputs."""
        inputs = tuple(inputs)
        try:
            types, attributes, effectful = op.infer(inputs, attributes, regions)
        except Error as error:
            raise error.at(self.span) from None
        outputs = tuple([Value(type) for type in types])
        self.append(
            Node(op, inputs, attributes, outputs, tuple(regions), effectful, self.span, self.marks)
        )
        return outputs

    def append(self, node: Node) -> None:
        self.nodes.append(node)
        if len(self.nodes) > MOST_OPS:
            raise too_many_ops(node.span)

    def region(self, parameters: Iterable[Value], fill: Callable[[], Iterable[Value]]) -> Region:
        """The region of the nodes that `fill` adds, and of the results that it returns."""
        outer = self.nodes, self.marks
        self.nodes, self.marks = [], ()
        try:
            results = tuple(fill())
            return Region(tuple(parameters), tuple(self.nodes), results)
        finally:
            self.nodes, self.marks = outer

    @contextmanager
    def marked(self, *marks: Mark) -> Iterator[None]:
        """Put the nodes added meanwhile inside these marks."""
        outer = self.marks
        self.marks += marks
        try:
            yield
        finally:
            self.marks = outer

    @contextmanager
    def at(self, span: Span | None) -> Iterator[None]:
        """Attribute the nodes added meanwhile, and any error without a place, to `span`."""
        outer, self.span = self.span, span or self.span
        try:
            yield
        except Error as error:
            raise error.at(self.span) from None
        finally:
            self.span = outer
