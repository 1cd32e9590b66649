"""The blocks that only annotate. Each function gives a block's arguments, and checks them."""

from collections.abc import Callable
from typing import Literal

from ipuc.errors import Error

IN_SEQUENCE, RECOMPUTE, MULTI_CONV = "in_sequence", "recompute", "multi_conv"
AVAILABLE_MEMORY, SERIALIZED = "available_memory", "serialized"
VIRTUAL_GRAPH = "virtual_graph"
MOST_IPUS = 1024
MEMORY_LIMITS = (AVAILABLE_MEMORY, SERIALIZED)
"""These reach into calls and blocks, and hold for gradients too."""

Dimension = Literal["input_channels", "reducing_dim", "output_channels"]
"""PopTorch's names for `m`, `n` and `p` in the product of an `[m, n]` and an `[n, p]` matrix."""


def _in_sequence() -> None:
    """Its ops run in the order written: none is merged with an earlier one, or moved before one."""


def _recompute() -> None:
    """A backward pass computes its values again, and does not keep them."""


def _multi_conv(
    plan_type: Literal["parallel", "serial"] = "parallel",
    available_memory_proportions: float | tuple[float, ...] | None = None,
    partials_types: str | tuple[str, ...] | None = None,
    enable_conv_dithering: bool | tuple[bool, ...] = False,
    per_conv_reserved_tiles: int = 50,
    cycle_back_off: float = 0.1,
) -> None:
    """Its convolutions share one parallel phase. Only `plan_type` acts on a CPU."""
    proportions = available_memory_proportions
    for each in proportions if isinstance(proportions, tuple) else [proportions or 0]:
        if not 0 <= each <= 1:
            raise Error(f"`multi_conv` needs memory proportions from 0 to 1, not {each}")
    for name in partials_types if isinstance(partials_types, tuple) else [partials_types]:
        if name not in (None, "f16", "f32"):
            raise Error(f'`multi_conv` needs partials types "f16" or "f32", not "{name}"')
    if per_conv_reserved_tiles < 0:
        raise Error(f"`multi_conv` cannot reserve {per_conv_reserved_tiles} tiles")
    if not 0 <= cycle_back_off <= 1:
        raise Error(f"`multi_conv` needs a `cycle_back_off` from 0 to 1, not {cycle_back_off}")


def _available_memory(proportion: float) -> None:
    """Its products each work in this share of a core's own cache."""
    if not 0 <= proportion <= 1:
        raise Error(f"`available_memory` needs a proportion from 0 to 1, not {proportion}")


def _serialized(mode: Dimension, factor: int) -> None:
    """Its products each work in `1 / factor` of their usual memory, and cut `mode` first."""
    if factor < 1:
        raise Error(f"`serialized` needs a factor of 1 or more, not {factor}")


def _virtual_graph(ipu: int, stage: int | None = None, backward: bool = False) -> None:
    """Its ops run on this IPU, in this stage of a pipeline, or in that stage's backward pass."""
    if not 0 <= ipu < MOST_IPUS:
        raise Error(f"`virtual_graph` needs an IPU from 0 to {MOST_IPUS - 1}, not {ipu}")
    if stage is not None and stage < 0:
        raise Error(f"`virtual_graph` cannot have the negative stage {stage}")


MARKS: dict[str, Callable[..., None]] = {
    IN_SEQUENCE: _in_sequence,
    RECOMPUTE: _recompute,
    MULTI_CONV: _multi_conv,
    AVAILABLE_MEMORY: _available_memory,
    SERIALIZED: _serialized,
    VIRTUAL_GRAPH: _virtual_graph,
}
