"""Putting elements into bins."""

import itertools
import math

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error
from ipuc.ops.arithmetic import abs_, nop, to_dtype, where, widen
from ipuc.ops.checks import FLOATS, axis_of, require
from ipuc.ops.creation import counting, filled
from ipuc.ops.definition import as_tensor, composite
from ipuc.ops.indexing import check_indices, from_start, in_blocks
from ipuc.ops.logic import equal
from ipuc.ops.parameters import Apart
from ipuc.ops.reductions import sum_
from ipuc.ops.scattering import put_elements
from ipuc.ops.sorting import searchsorted
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import flatten, reshaped, slice_

_BLOCK = 1 << 13
"""Each block of elements is counted by itself, so that workers can share them."""


@composite("onehot([2, 0, -1], 4, f32[2])", "onehot([[2, 0], [1, 1]], 3, axis=0)")
def onehot(
    indices: Apart, num_classes: int, values: Tensor | None = None, axis: int = -1
) -> Tensor:
    """A new axis with `values[1]` at each index and `values[0]` elsewhere: by default 1.0 and 0.0.

    A negative index counts from the end, and one that is out of range stops the run.
    """
    axis = axis_of(indices, axis, indices.rank + 1)
    if not 0 <= num_classes <= DType.i32.limits[1]:
        raise Error(f"cannot have {num_classes} classes")
    values = as_tensor(indices.builder, [0.0, 1.0]) if values is None else values
    if values.shape != (2,):
        raise Error(f"needs two values, for off and for on, but was given {values}")
    check_indices(indices, num_classes)
    before, after = indices.shape[:axis], indices.shape[axis:]
    chosen = reshaped(to_dtype(from_start(indices, num_classes), DType.i32), (*before, 1, *after))
    classes = reshaped(counting(indices, num_classes), (num_classes,) + (1,) * len(after))
    return where(equal(chosen, classes), slice_(values, 1), slice_(values, 0, 1))


@composite("histogram(f32[5, 11], [-1, 0, 0.5])", "histogram(f32[9], [1], absolute_of_input=true)")
def histogram(x: Tensor, levels: tuple[float, ...], absolute_of_input: bool = False) -> Tensor:
    """The `u32` counts of the elements below the first level, and from each level up to the next.

    The last count is of all the rest, NaN among them.
    """
    require(FLOATS, x)
    if any(map(math.isnan, levels)) or any(a > b for a, b in itertools.pairwise(levels)):
        raise Error(f"needs levels in rising order, but was given {list(levels)}")
    values = widen(flatten(abs_(x) if absolute_of_input else x))
    # Counting goes one element at a time. Kept apart from that, the search fills the lanes.
    bins = nop(searchsorted(as_tensor(x.builder, list(levels), values.dtype), values, "right"))
    whole, rest = in_blocks(bins, 0, max(_BLOCK, 16 * len(levels)))
    counts = filled(x, 0, TensorType(DType.u32, (whole.shape[0], len(levels) + 1)))
    return _counted(sum_(_counted(counts, whole), 0), rest)


def _counted(counts: Tensor, bins: Tensor) -> Tensor:
    return put_elements(counts, bins, filled(bins, 1, TensorType(DType.u32, bins.shape)), -1, "sum")
