"""The rule for each ONNX op, a family to a file. Importing a family enters its ops in `RULES`."""

from ipuc.onnx.rule import RULES
from ipuc.onnx.rules import (
    control,
    creation,
    elementwise,
    images,
    indexing,
    layers,
    linear,
    quantised,
    recurrent,
    reductions,
    shapes,
    signals,
    windows,
)

FAMILIES = (
    creation,
    elementwise,
    shapes,
    indexing,
    reductions,
    linear,
    windows,
    images,
    layers,
    recurrent,
    signals,
    quantised,
    control,
)

_REASONS = {
    "the shape of its result depends on data": (
        "NonZero",
        "Unique",
        "Compress",
        "NonMax",
        "ImageD",
    ),
    "sequences are not supported": ("Sequence",),
    "strings are not supported": ("String", "Regex"),
    "optional values are not supported": ("Optional",),
}


def why_not(op_type: str) -> str:
    """The reason that an op has no rule."""
    found = (why for why, words in _REASONS.items() if any(word in op_type for word in words))
    return next(found, "this op is not supported")


__all__ = ["FAMILIES", "RULES", "why_not"]
