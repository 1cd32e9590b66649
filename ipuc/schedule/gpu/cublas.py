"""Chooses the products that cuBLAS computes, and finds how their operands lie."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ipuc.dtypes import DType
from ipuc.ir.graph import Node, Region, Value
from ipuc.loops.code import Code
from ipuc.loops.index import Index, Term, unflatten
from ipuc.loops.instructions import Expr
from ipuc.loops.target import ANY_TARGET, Gpu
from ipuc.ops.arithmetic import nop
from ipuc.ops.linear import batch_matmul
from ipuc.ops.tensor import Tensor
from ipuc.schedule.elements import Elements
from ipuc.schedule.hoisting import views_in
from ipuc.transforms.rewriter import Rewriter

LARGE = 1 << 28
"""Multiplications. Below this, cuBLAS gains less than a launch for the epilogue costs."""
LARGE_FOR_TENSOR_CORES = 1 << 24
_THINNEST = 16
_LONGEST = (1 << 31) - 1


class Strided(NamedTuple):
    """Matrices whose rows, or else columns, are evenly spaced runs of a value's elements."""

    value: Value
    start: int
    by_columns: bool
    step: int
    batch_step: int


def goes_to_cublas(product: Node, inlined: Mapping[Value, Node], gpu: Gpu) -> bool:
    return _is_large(product, gpu) and all(strided(each, inlined) for each in product.inputs)


def _is_large(product: Node, gpu: Gpu) -> bool:
    dtype, (*batch, rows, columns) = product.outputs[0].type
    sizes = rows, columns, product.inputs[0].type.shape[-1]
    has_cores = dtype is not dtype.wide or (dtype is DType.f32 and gpu.allows_tf32)
    is_large = math.prod((*batch, *sizes)) >= (LARGE_FOR_TENSOR_CORES if has_cores else LARGE)
    return dtype.is_float and is_large and min(sizes) >= _THINNEST and max(sizes) <= _LONGEST


def strided(operand: Value, inlined: Mapping[Value, Node]) -> Strided | None:
    """None unless the operand is just such a view."""
    code, (*batch, rows, columns) = Code(ANY_TARGET), operand.type.shape
    loads: dict[Expr, tuple[Value, Index]] = {}

    def load(value: Value, offset: Index) -> Expr:
        element = code.effect("load", dtype=value.type.dtype.wide)
        loads[element] = value, offset
        return element

    matrix, row, column = (
        Index.below(extent, code.parameter()) for extent in (math.prod(batch), rows, columns)
    )
    element = Elements(code, inlined, load).at(
        operand, (*unflatten(matrix, (*batch,)), row, column)
    )
    if element not in loads or loads[element][0].type.dtype is not operand.type.dtype:
        return None
    value, offset = loads[element]
    steps: dict[Term, int] = dict(offset.terms)
    batch_step, down, across = (
        sum(steps.pop(term, 0) for term in index.terms) for index in (matrix, row, column)
    )
    if steps or batch_step < 0:
        return None
    if across == 1 and columns <= down <= _LONGEST:
        return Strided(value, offset.constant, False, down, batch_step)
    if down == 1 and rows <= across <= _LONGEST:
        return Strided(value, offset.constant, True, across, batch_step)
    return None


def with_operands_strided(entry: Region, gpu: Gpu) -> Region:
    """Copy each operand of a large product that is any other view, such as a conv's windows."""
    return _Copier(entry, gpu).region(entry)


class _Copier(Rewriter):
    def __init__(self, entry: Region, gpu: Gpu) -> None:
        super().__init__()
        self._gpu, self._views = gpu, views_in(entry)

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is batch_matmul and _is_large(node, self._gpu):
            inputs = [
                new if strided(old, self._views) else nop(Tensor(self.builder, new)).value
                for old, new in zip(node.inputs, inputs, strict=True)
            ]
        return super().node(node, inputs)
