"""Builds regions a node at a time, checking each node as it comes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from ipuc.errors import Error, Span
from ipuc.ir.graph import Attributes, Mark, Node, Op, Region, Value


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
