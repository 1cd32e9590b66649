"""A builder that works out what is known at compile time, as shape arithmetic is."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from ipuc.dtypes import Array
from ipuc.errors import Error
from ipuc.ir.graph import Attributes, Node, Op, Region, Value
from ipuc.ops.creation import constant, full
from ipuc.ops.definition import Definition, as_tensor
from ipuc.ops.state import read_const
from ipuc.ops.tensor import Tensor
from ipuc.reference.evaluator import Evaluator
from ipuc.transforms.effects import first_effect
from ipuc.transforms.simplify.algebra import InformedBuilder

MOST_SPELLED = 64
"""Elements. A larger constant is stored with the weights, or stays the ops that give it."""
_MOST_FOLDED = 1 << 16
_NO_HOST: Any = None


class FoldingBuilder(InformedBuilder):
    def __init__(self) -> None:
        super().__init__()
        self.constants: dict[Value, Array] = {}
        self.on_demand: dict[Value, Callable[[], Array]] = {}
        """Values that are fixed only if a shape needs them: weights, and what follows from them."""

    def add(
        self,
        op: Op,
        inputs: Iterable[Value],
        attributes: Attributes,
        regions: Sequence[Region] = (),
    ) -> tuple[Value, ...]:
        outputs = super().add(op, inputs, attributes, regions)
        node = self.nodes[-1]
        is_known = all(each in self.constants or each in self.on_demand for each in node.inputs)
        if not is_known or not isinstance(op, Definition) or op is read_const or first_effect(node):
            return outputs
        size = sum(output.type.size for output in outputs)
        if size <= _MOST_FOLDED and all(each in self.constants for each in node.inputs):
            try:
                arrays = self._evaluate(node)
            except Error:  # It may be in a branch that never runs.
                return outputs
            if size <= MOST_SPELLED and op not in (constant, full):
                self.nodes.pop()
                pairs = zip(arrays, outputs, strict=True)
                return tuple(as_tensor(self, a, output.type.dtype).value for a, output in pairs)
            self.constants.update(zip(outputs, arrays, strict=True))
        else:
            for number, output in enumerate(outputs):
                self.on_demand[output] = partial(self._output, node, number)
        return outputs

    def _output(self, node: Node, number: int) -> Array:
        return self._evaluate(node)[number]

    def _evaluate(self, node: Node) -> list[Array]:
        arrays = [self.demand(Tensor(self, value)) for value in node.inputs]
        return Evaluator(_NO_HOST).run(Region(node.inputs, (node,), node.outputs), arrays)

    def can_know(self, tensor: Tensor) -> bool:
        return tensor.value in self.constants or tensor.value in self.on_demand

    def demand(self, tensor: Tensor) -> Array:
        """The values of a tensor that a shape depends on."""
        if not self.can_know(tensor):
            name = f"`{tensor.value.name}`" if tensor.value.name else "a value"
            raise Error(f"it needs {name} at compile time, and that depends on data")
        if tensor.value in self.constants:
            return self.constants[tensor.value]
        array = self.on_demand[tensor.value]()
        self.on_demand[tensor.value] = lambda: array
        return array

    def scalar(self, value: Value) -> float | None:
        """The one number in a constant, if that is what this is."""
        array = self.constants.get(value)
        if array is None or array.size != 1:
            return None
        return float(str(array.flat[0]) if array.dtype == "float32" else array.item())
