"""Tells which kernels would get the same code, without building it."""

from collections.abc import Hashable, Mapping

from ipuc.ir.graph import Node, Value
from ipuc.ops.definition import attribute_key
from ipuc.ops.marks import MEMORY_LIMITS
from ipuc.schedule.buffers import Buffer
from ipuc.schedule.steps import Kernel


class Likeness:
    """`key` is equal for such kernels, and then their `parts` correspond one for one."""

    def __init__(
        self, kernel: Kernel, inlined: Mapping[Value, Node], buffers: Mapping[Value, Buffer]
    ) -> None:
        self._inlined, self._buffers = inlined, buffers
        self.parts: dict[Value | Node, int] = {}
        self._facts: list[Hashable] = [kernel.splits, kernel.rows]
        for nest in kernel.nests:
            self._facts += nest.cycles, nest.weights_stay
            for node in nest.nodes:
                self._node(node)
        self.key = (*self._facts, *(self.parts[value] for value in kernel.kept))

    def _node(self, node: Node) -> None:
        inputs = tuple(map(self._value, node.inputs))
        limits = [(m.kind, m.attributes) for m in node.marks if m.kind in MEMORY_LIMITS]
        self._facts.append((node.op, inputs, attribute_key([node.attributes, limits])))
        self.parts[node] = len(self.parts)
        for value in node.outputs:
            self._add(value)

    def _value(self, value: Value) -> int:
        if value not in self.parts:
            if value in self._inlined:
                self._node(self._inlined[value])
            else:
                self._add(value)
        return self.parts[value]

    def _add(self, value: Value) -> None:
        self.parts[value], buffer = len(self.parts), self._buffers.get(value)
        self._facts.append((value.type, value in self._inlined, buffer and (buffer.blocks,)))
