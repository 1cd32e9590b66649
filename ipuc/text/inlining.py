"""Finds the values that the printer can spell at each use, so that they need no line and no name.

They are scalar literals, and the reads of variables. Each must parse back to what it was.
"""

from collections.abc import Container, Iterable

from ipuc.ir.declarations import Variable
from ipuc.ir.graph import Node, Operand, Region, Value
from ipuc.ops.control import Block, call, carried
from ipuc.ops.creation import full
from ipuc.ops.definition import Definition, natural_dtype
from ipuc.ops.parameters import Exact
from ipuc.ops.state import host_store, read, read_const, write
from ipuc.ops.tensor import Tensor
from ipuc.ops.training import grad


def find_inlined(body: Region) -> dict[Value, Node]:
    """Each such value of a graph, with the node that makes it."""
    finder = _Finder()
    finder.visit(body, literal_results=False)  # `return 1` would be a compile-time value.
    return {value: finder.makers[value] for value in finder.used - finder.named}


class _Finder:
    def __init__(self) -> None:
        self.makers: dict[Value, Node] = {}
        self.used: set[Value] = set()
        self.named: set[Value] = set()

    def visit(self, region: Region, *, literal_results: bool) -> None:
        # The reads in this region that no write can have followed yet.
        fresh: dict[Variable, set[Value]] = {}
        for node in region.nodes:
            self._use(node.inputs, fresh, self._literal_operands(node))
            if isinstance(node.op, Block):
                self.named.update(carried(node.inputs, node))
            if node.op is grad:  # Each mention of a `const` would be another value.
                self.named.update(filter(self._is_const, node.inputs))
            for inner in node.regions:
                self.visit(inner, literal_results=True)
            if node.op is read:
                fresh.setdefault(node.attributes["variable"], set()).update(node.outputs)
            elif node.op is write:
                fresh.pop(node.attributes["variable"], None)
            elif node.effectful and not isinstance(node.op, Definition):
                fresh.clear()
            if node.op in (read, read_const) or (node.op is full and not node.outputs[0].type.rank):
                self.makers[node.outputs[0]] = node
        self._use(region.results, fresh, range(len(region.results) if literal_results else 0))

    def _use(
        self, values: Iterable[Value], fresh: dict[Variable, set[Value]], literals: Container[int]
    ) -> None:
        for position, value in enumerate(values):
            if maker := self.makers.get(value):
                self.used.add(value)
                if maker.op is full and position not in literals:
                    self.named.add(value)
                if maker.op is read and value not in fresh.get(maker.attributes["variable"], ()):
                    self.named.add(value)

    def _is_const(self, value: Value) -> bool:
        return value in self.makers and self.makers[value].op is read_const

    def _is_literal(self, value: Value) -> bool:
        return value in self.makers and self.makers[value].op is full

    def _literal_operands(self, node: Node) -> Container[int]:
        """The positions of the inputs at which a literal would get its present type."""
        if node.op in (call, write, host_store):
            return range(len(node.inputs))
        literals = [self._is_literal(value) for value in node.inputs]
        if not isinstance(node.op, Definition) or node.op is grad or not any(literals):
            return ()
        if all(literals):  # It might be worked out at compile time.
            return ()
        kinds = {}
        for parameter in node.op.parameters:
            attribute = node.attributes[parameter.name]
            if type(attribute) is Operand and not {bool, int, float} & {*parameter.kinds()}:
                kinds[attribute.position] = parameter.operand
        peers = [position for position, kind in kinds.items() if kind is Tensor]
        if len(kinds) < len(node.inputs) or len({node.inputs[at].type.dtype for at in peers}) > 1:
            return ()
        has_typed_peer = not all(literals[position] for position in peers)

        def keeps_type(position: int) -> bool:
            value, kind = node.inputs[position], kinds[position]
            alone = natural_dtype(self.makers[value].attributes["value"], kind is Exact)
            return (kind is Tensor and has_typed_peer) or alone is value.type.dtype

        return [position for position in kinds if literals[position] and keeps_type(position)]
