"""Every op, defined once, a family to a file. Importing a family enters its ops in `OPS`."""

from ipuc.ops import (
    activations,
    arithmetic,
    creation,
    division,
    indexing,
    linear,
    logic,
    maths,
    networks,
    reductions,
    state,
    training,
    views,
)
from ipuc.ops.definition import OPS

FAMILIES = (
    creation,
    arithmetic,
    division,
    logic,
    maths,
    activations,
    reductions,
    views,
    indexing,
    linear,
    networks,
    state,
    training,
)

__all__ = ["FAMILIES", "OPS"]
