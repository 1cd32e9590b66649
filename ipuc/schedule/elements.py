"""Fusion is substitution: an element of a value is a load, or the code that defines it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ipuc.dtypes import TensorType
from ipuc.errors import Error
from ipuc.ir.graph import Node, Value
from ipuc.loops.code import Code
from ipuc.loops.halves import rounded
from ipuc.loops.index import Index, Indices, flatten
from ipuc.loops.instructions import Expr
from ipuc.ops.definition import Primitive
from ipuc.ops.lowering import Element, Lowering

Load = Callable[[Value, Index], Expr]


@dataclass(frozen=True, slots=True)
class _Source:
    value: Value
    elements: Elements | None

    @property
    def type(self) -> TensorType:
        return self.value.type

    def __getitem__(self, position: Indices) -> Expr:
        assert self.elements
        return self.elements.at(self.value, position)


def lowering_of(node: Node, elements: Elements | None = None) -> Lowering | None:
    """A primitive's lowering. Without `elements`, it can be looked at but not run."""
    if not isinstance(node.op, Primitive):
        return None
    arguments = node.arguments([_Source(value, elements) for value in node.inputs])
    return node.op.lower(node.outputs[0].type if node.outputs else None, *arguments.values())


class Elements:
    """Builds the code for elements of values, within one trip of a loop."""

    def __init__(self, code: Code, inlined: Mapping[Value, Node], load: Load) -> None:
        self.code, self._inlined, self._load = code, inlined, load
        self._built: dict[tuple[Value, Indices], Expr] = {}
        self.at_hand: dict[Value, Expr] = {}
        """The values that the nest has computed on this trip, and reads only in step."""

    def at(self, value: Value, position: Indices) -> Expr:
        if value in self.at_hand:
            return self.at_hand[value]
        if not value.type.size:
            return self.code.constant(0, value.type.dtype.wide)
        if value not in self._inlined:
            return self._load(value, flatten(position, value.type.shape))
        built = self._built.get((value, position))
        if built is None or not built.home.is_open:
            built = self._built[value, position] = self.compute(self._inlined[value], position)
        return built

    def compute(self, node: Node, position: Indices) -> Expr:
        """An element of the output of an elementwise node or a view."""
        lowering = lowering_of(node, self)
        assert isinstance(lowering, Element)
        element = lowering.at(self.code, position)
        if element.dtype is not (dtype := node.outputs[0].type.dtype).wide:
            message = f"the lowering of `{node.op}` gives {element.dtype}, and not {dtype.wide}"
            raise Error(message, node.span, hint="convert it with `.to(dtype)`")
        return rounded(element, dtype) if lowering.cost else element
