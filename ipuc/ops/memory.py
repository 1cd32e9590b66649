"""Trading time for memory. [training.md](training.md#saving-memory) shows these in use."""

from contextlib import AbstractContextManager, nullcontext
from typing import Literal

from ipuc.errors import Error
from ipuc.ir.graph import Mark
from ipuc.ops.definition import Gradients, composite
from ipuc.ops.linear import matmul
from ipuc.ops.marks import SERIALIZED, Dimension
from ipuc.ops.tensor import Tensor

Mode = Literal[Dimension, "disabled"]

# Where each dimension of a product is in the products that give its two gradients.
_IN_GRADIENTS: dict[Mode, tuple[Mode, Mode]] = {
    "input_channels": ("input_channels", "reducing_dim"),
    "reducing_dim": ("output_channels", "input_channels"),
    "output_channels": ("reducing_dim", "output_channels"),
    "disabled": ("disabled", "disabled"),
}


@composite("recomputation_checkpoint(f32[3, 7])", "recomputation_checkpoint([f32[3], f32[2, 2]])")
def recomputation_checkpoint(x: Tensor | tuple[Tensor, ...]) -> list[Tensor]:
    """`x`, a tensor or a list of them, which a `recompute` block keeps for the backward pass."""
    return list(x) if isinstance(x, tuple) else [x]


@composite("set_available_memory(f32[3, 7], 0.2)")
def set_available_memory(x: Tensor, available_memory_proportion: float) -> Tensor:
    """`x`. The product or convolution that made it works in this share of a core's own cache.

    So do its gradients. Two other ops, such as a bias and an activation, may lie between.
    """
    if not 0 <= available_memory_proportion <= 1:
        raise Error(f"needs a proportion from 0 to 1, not {available_memory_proportion}")
    return x


@composite(
    'serialized_matmul(f32[6, 5], f32[5, 19], "input_channels", 3)',
    'serialized_matmul(f32[2, 3, 8], f32[8, 4], "reducing_dim", 4, keep_precision=true)',
    'serialized_matmul(f32[2, 3, 5], f32[2, 5, 4], "output_channels", 2)',
)
def serialized_matmul(
    lhs: Tensor, rhs: Tensor, mode: Mode, factor: int = 0, keep_precision: bool = False
) -> Tensor:
    """`lhs @ rhs`, in pieces that need `1 / factor` of the working memory. So are its gradients.

    For `[m, n] @ [n, p]`, the mode `"input_channels"` cuts `m`, `"reducing_dim"` cuts `n`,
    `"output_channels"` cuts `p`, and `"disabled"` cuts nothing. `factor` must divide that size.
    The pieces of a narrow product add up in `f32`, with or without `keep_precision`.
    """
    if min(lhs.rank, rhs.rank) < 2:
        raise Error(f"needs matrices, but was given {lhs} and {rhs}")
    sizes = {
        "input_channels": lhs.shape[-2],
        "reducing_dim": lhs.shape[-1],
        "output_channels": rhs.shape[-1],
    }
    if mode in sizes and (factor < 1 or sizes[mode] % factor):
        raise Error(f'needs a factor that divides {sizes[mode]}, its "{mode}", not {factor}')
    with _serialized(lhs, mode, factor):
        return lhs @ rhs


@serialized_matmul.differentiates
def _(
    g: Tensor, y: Tensor, lhs: Tensor, rhs: Tensor, mode: Mode, factor: int, keep_precision: bool
) -> Gradients:
    assert matmul.gradient
    gradients = []
    for side, own_mode in enumerate(_IN_GRADIENTS[mode]):
        with _serialized(g, own_mode, factor):
            both = matmul.gradient(g, y, lhs, rhs)  # The other one goes unused.
        assert both and not isinstance(both, Tensor)
        gradients.append(both[side])
    return gradients


def _serialized(beside: Tensor, mode: Mode, factor: int) -> AbstractContextManager[None]:
    if mode == "disabled":
        return nullcontext()
    return beside.builder.marked(Mark(SERIALIZED, {"mode": mode, "factor": factor}))
