"""A plugin with two ops: `ipurun custom_op.ipuir custom_op.yaml --plugin custom_op.py`."""

import numpy as np

from ipuc.extend import FLOATS, Domain, Element, Error, Tensor, TensorType, ops, require

example = Domain("com.example", version=1)


@example.primitive
def shrink(x: Tensor, by: float = 0.5) -> TensorType:
    """Each element, moved toward zero and no further."""
    require(FLOATS, x)
    if by < 0:
        raise Error(f"cannot shrink by {by}")
    return x.type


@shrink.evaluates
def _(x, by):
    return x - np.clip(x, -by, by)


@shrink.lowers
def _(_, x, by):
    return Element(lambda _, at: x[at] - x[at].at_least(-by).at_most(by), cost=3)


@shrink.differentiates
def _(gradient, y, x, by):
    return ops.where(ops.abs(x) > by, gradient, 0)


@example.composite
def energy(x: Tensor, by: float = 0.5) -> Tensor:
    """Built from other ops, it needs no rules of its own."""
    y = shrink(x, by)
    return ops.sum(y * y)
