"""Every op, defined once, a family to a file. Importing a family enters its ops in `OPS`."""

from ipuc.errors import nearest
from ipuc.ops import (
    activations,
    arithmetic,
    attention,
    binning,
    boxes,
    checkpoints,
    collectives,
    convolution,
    creation,
    decoding,
    division,
    dynamic,
    einsum,
    float8,
    host,
    images,
    indexing,
    linear,
    logic,
    losses,
    maths,
    memory,
    networks,
    norms,
    padding,
    placement,
    points,
    pooling,
    random,
    reductions,
    remote,
    scans,
    scattering,
    sorting,
    state,
    training,
    views,
    windows,
)
from ipuc.ops.definition import OPS, Definition

FAMILIES = (
    creation,
    logic,
    arithmetic,
    maths,
    division,
    activations,
    views,
    indexing,
    padding,
    reductions,
    dynamic,
    scattering,
    scans,
    sorting,
    binning,
    linear,
    einsum,
    windows,
    convolution,
    pooling,
    networks,
    attention,
    norms,
    losses,
    images,
    boxes,
    random,
    points,
    decoding,
    float8,
    memory,
    placement,
    collectives,
    state,
    remote,
    host,
    checkpoints,
    training,
)
"""In the order of the manual. Each comes after those that it imports from."""


class _Ops:
    """The built-in ops, by the names that programs call them by: `ops.exp(x)`."""

    def __getattr__(self, name: str) -> Definition:
        if name not in OPS:
            raise AttributeError(f"there is no op `{name}`; {nearest(name, OPS) or 'see ops.md'}")
        return OPS[name]


ops = _Ops()

__all__ = ["FAMILIES", "OPS", "ops"]
