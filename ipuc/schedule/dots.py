"""One row by a transposed matrix, as a new token's query meets the keys, is a sum along rows.

Turning the matrix over for a tile would take longer than all the arithmetic.
"""

from collections.abc import Mapping

from ipuc.ir.graph import Node, Value
from ipuc.ops.arithmetic import to_dtype
from ipuc.ops.linear import flipped
from ipuc.ops.reductions import sum_
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import reshaped, transpose

_SHORTEST = 32
"""Adding up the lanes at the end is most of the work of a shorter sum."""


def is_dot_products(product: Node, makers: Mapping[Value, Node]) -> bool:
    left, right = product.inputs
    (*_, rows, depth), maker = left.type.shape, makers.get(right)
    if rows > 1 or depth < _SHORTEST or not maker or maker.op is not transpose:
        return False
    return bool(maker.attributes["axes"][-2] == right.type.rank - 1)


def dot_products(left: Tensor, right: Tensor) -> Tensor:
    row, columns = (to_dtype(each, left.dtype.wide) for each in (left, flipped(right)))
    dots = to_dtype(sum_(row * columns, -1), left.dtype)
    return reshaped(dots, (*left.shape[:-1], right.shape[-1]))
