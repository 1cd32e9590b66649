"""A builder that simplifies each node as it is added."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ipuc.dtypes import Array, TensorType
from ipuc.ir.declarations import Given, Variable
from ipuc.ir.graph import Attributes, Mark, Node, Op, Region, Value, innermost, with_operands
from ipuc.ops import state, views
from ipuc.ops.arithmetic import nop
from ipuc.ops.creation import constant, full
from ipuc.ops.definition import Composite, Definition, Primitive, attribute_key
from ipuc.ops.logic import check
from ipuc.ops.marks import IN_SEQUENCE
from ipuc.ops.padding import pad
from ipuc.ops.placement import ipu_of
from ipuc.reference.evaluator import evaluate_primitive
from ipuc.transforms.rewriter import tensors, values_of
from ipuc.transforms.simplify.algebra import InformedBuilder, rewritten
from ipuc.transforms.simplify.channels import done_channels_last, padded_channels_last

_MOST_FOLDED = 1 << 12
"""Elements. Beyond this a constant is computed at run time, and the printed program stays small."""
_MOST_TRIPS = 1 << 20


class _Built(NamedTuple):
    outputs: tuple[Value, ...]
    sequence: Mark | None
    """Inside `in_sequence`, only what that block has built is shared."""


class Folder(InformedBuilder):
    """Expands composites, folds constants, applies identities and shares equal nodes."""

    def __init__(self) -> None:
        super().__init__()
        self._shared: ChainMap[Hashable, _Built] = ChainMap()
        self._by_trip: dict[Value, tuple[Value, Array]] = {}
        """For a scalar that follows from a loop's counter: the counter, and its value each trip."""

    def counts(self, counter: Value, trips: int) -> None:
        """Declare a loop's counter. What holds at every trip, such as `i < n`, is then known."""
        if trips <= _MOST_TRIPS:
            self._by_trip[counter] = counter, np.arange(trips, dtype=np.int32)

    def region(self, parameters: Iterable[Value], fill: Callable[[], Iterable[Value]]) -> Region:
        self._shared = self._shared.new_child()
        region = super().region(parameters, fill)
        self._shared = self._shared.parents
        return region

    def add(
        self,
        op: Op,
        inputs: Iterable[Value],
        attributes: Attributes,
        regions: Sequence[Region] = (),
    ) -> tuple[Value, ...]:
        inputs = tuple(inputs)
        if isinstance(op, Composite):
            arguments = with_operands(attributes, tensors(self, inputs))
            moved = op is pad and padded_channels_last(self, arguments)
            return (moved,) if moved else tuple(values_of(op.expand(self, arguments)))
        if op is state.write and self._was_read_from(inputs[0], attributes["variable"]):
            return ()
        if regions or (isinstance(op, Definition) and op.effectful and op is not check):
            return super().add(op, inputs, attributes, regions)
        attributes = op.infer(inputs, attributes, regions).attributes  # In their standard form.
        key = op, inputs, attribute_key(attributes), ipu_of(self.marks) if inputs else None
        sequence = innermost(self.marks, IN_SEQUENCE)
        if key not in self._shared or sequence not in (None, self._shared[key].sequence):
            outputs = super().add(op, inputs, attributes)
            node = self.nodes.pop()
            simpler = self._simpler(node)
            if simpler is None:
                self.append(node)
            self._shared[key] = _Built(outputs if simpler is None else simpler, sequence)
        return self._shared[key].outputs

    def _was_read_from(self, value: Value, variable: Variable) -> bool:
        node = self.definitions.get(value)
        return (
            node is not None and node.op is state.read and node.attributes["variable"] is variable
        )

    def fill(self, type: TensorType, value: Any) -> Value:
        return full.apply(self, type, value)[0].value

    def _known(self, value: Value) -> Array | None:
        node = self.definitions.get(value)
        if node is None or value.type.size > _MOST_FOLDED:
            return None
        if node.op is constant:
            return np.asarray(node.attributes["values"])
        if node.op is state.read_const:
            return np.asarray(node.attributes["variable"].initial_value())
        return evaluate_primitive(node, [])[0] if node.op is full else None

    def _simpler(self, node: Node) -> tuple[Value, ...] | None:
        """What to use instead of a node's outputs, if anything."""
        if node.op is check:
            valid = self._known(node.inputs[0])
            holds = self.uniform(node.inputs[0]) or not node.inputs[0].type.size
            return () if holds or (valid is not None and valid.all()) else None
        if node.op in (full, nop) or len(node.outputs) > 1:
            return None
        (output,) = node.outputs
        if not output.type.size:
            return (self.fill(output.type, 0),)
        found = self._folded(node) or rewritten(self, node) or done_channels_last(self, node)
        return None if found is None else (found,)

    def _folded(self, node: Node) -> Value | None:
        type = node.outputs[0].type
        if node.op is state.read_const:
            initial = node.attributes["variable"].initial
            if isinstance(initial, Given) and initial.values.size == 1:
                return self.fill(type, node.attributes["variable"].initial_value().flat[0].item())
        if not isinstance(node.op, Primitive) or not node.inputs:
            return None
        numbers = [self.uniform(value) for value in node.inputs]
        if node.op in views.VIEWS and numbers[0] is not None:
            return self.fill(type, numbers[0])
        if node.op.is_elementwise and (found := self._folded_scalars(node, numbers)):
            return found
        if type.size > _MOST_FOLDED or any(v not in self.definitions for v in node.inputs):
            return None
        arrays = []
        for value in node.inputs:
            if (array := self._known(value)) is None:
                return None
            arrays.append(array)
        (result,) = evaluate_primitive(node, arrays)
        return self._if_uniform(type, result) or constant.apply(self, result, type.dtype)[0].value

    def _folded_scalars(self, node: Node, numbers: list[Any]) -> Value | None:
        """Fold operands that are each one number, or follow from one loop's counter."""
        arrays, counters = [], set()
        for value, number in zip(node.inputs, numbers, strict=True):
            if number is not None:
                arrays.append(np.array(number, value.type.dtype.numpy))
            elif value in self._by_trip:
                counters.add(self._by_trip[value][0])
                arrays.append(self._by_trip[value][1])
            else:
                return None
        if len(counters) > 1:
            return None
        (output,), (result,) = node.outputs, evaluate_primitive(node, arrays)
        if counters and not output.type.rank and not output.type.dtype.is_float:
            self._by_trip[output] = counters.pop(), result
        return self._if_uniform(output.type, result)

    def _if_uniform(self, type: TensorType, values: Array) -> Value | None:
        first = values.reshape(-1)[:1]
        if values.tobytes() != first.tobytes() * values.size:
            return None
        return self.fill(type, first.item())
