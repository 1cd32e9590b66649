"""Decides what each of a model's tensors becomes: a literal, a `const`, or a variable."""

from typing import Literal

import numpy as np

from ipuc.dtypes import Array, TensorType
from ipuc.ir.declarations import Given, Variable
from ipuc.onnx.folding import MOST_SPELLED, FoldingBuilder
from ipuc.ops import state
from ipuc.ops.definition import as_tensor
from ipuc.ops.tensor import Tensor

Kind = Literal["var", "frozen var", "const"]

_STATISTICS = {
    "BatchNormalization": (3, 4),
    "QuantizeLinear": (1,),
    "DequantizeLinear": (1,),
    "QLinearMatMul": (1, 4, 6),
    "QLinearConv": (1, 4, 6),
    "RotaryEmbedding": (1, 2),
}
"""The inputs that no gradient should change."""


def kind_of(array: Array, op_type: str, position: int) -> Kind:
    """For an initializer, by one use. Exporters also keep scalars and masks among those."""
    if not TensorType.of(array).dtype.has_gradient or not array.ndim or not array.size:
        return "const"
    is_mask = abs(float(array.min())) >= float(np.finfo(np.float16).max)
    return "frozen var" if is_mask or position in _STATISTICS.get(op_type, ()) else "var"


class Weights:
    def __init__(self, builder: FoldingBuilder, prefix: str) -> None:
        self._builder, self._prefix = builder, prefix
        self.variables: dict[str, Variable] = {}

    def declare(self, array: Array, hint: str, kind: Kind = "const") -> Variable | Array:
        """A small constant needs no declaration."""
        if kind == "const" and array.size <= MOST_SPELLED:
            return array
        name, number = self._prefix + hint, 0
        while name in self.variables or name == "__metadata__":  # A name that safetensors keeps.
            number += 1
            name = f"{self._prefix}{hint}_{number}"
        self.variables[name] = Variable(name, TensorType.of(array), kind, Given(array))
        return self.variables[name]

    def use(self, declared: Variable | Array) -> Tensor:
        builder = self._builder
        if not isinstance(declared, Variable):
            return as_tensor(builder, declared, TensorType.of(declared).dtype)
        if declared.kind == "const":
            (tensor,) = state.read_const.apply(builder, declared)
            builder.constants[tensor.value] = declared.initial_value()
        else:
            (tensor,) = state.read.apply(builder, declared)
            builder.on_demand[tensor.value] = declared.initial_value
        return tensor
