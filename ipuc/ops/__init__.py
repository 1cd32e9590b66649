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
    logic,
    arithmetic,
    maths,
    division,
    activations,
    views,
    indexing,
    reductions,
    linear,
    networks,
    state,
    training,
)
"""In the order of the manual. Each comes after those that it imports from."""

__all__ = ["FAMILIES", "OPS"]
