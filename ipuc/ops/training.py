"""Gradients and training.

`ipuc.transforms` turns these into ordinary ops.
"""

from collections.abc import Sequence
from typing import Any, Literal

from ipuc.dtypes import TensorType
from ipuc.errors import Error
from ipuc.ir.declarations import Variable
from ipuc.ir.graph import Attributes, Value
from ipuc.ops.checks import FLOATS, require
from ipuc.ops.control import COUNTER, Block
from ipuc.ops.definition import composite, split_operands, structural
from ipuc.ops.optimizers import Optimizer, Setting, check_setting
from ipuc.ops.parameters import Apart, bind, parameters_of
from ipuc.ops.reductions import LossReduction, reduce_loss
from ipuc.ops.tensor import Tensor


@structural("grad(f32[], wrt=f32[3], allow_unused=true)")
def grad(
    y: Tensor,
    wrt: tuple[Apart, ...] | Apart,
    seed: Tensor | None = None,
    allow_unused: bool = False,
) -> list[TensorType]:
    """The gradient of `y` with respect to each tensor in `wrt`.

    `seed` is the gradient that flows into `y`; it is needed unless `y` has one element. A tensor
    that `y` doesn't depend on is an error, unless `allow_unused` asks for zeros.
    """
    sources = wrt if isinstance(wrt, tuple) else (wrt,)
    for tensor in (y, *sources):
        require(FLOATS, tensor)
    if not sources:
        raise Error("needs at least one tensor in `wrt`")
    if seed is None and y.size != 1:
        raise Error(f"of {y} needs a `seed`", hint=f"reduce it to a scalar, or add seed=ones({y})")
    if seed is not None and seed.type != y.type:
        raise Error(f"of {y} needs a seed of that type, but was given {seed}")
    return [source.type for source in sources]


@composite("identity_loss(f32[3, 5])", 'identity_loss(f32[7], reduction="sum")')
def identity_loss(x: Tensor, reduction: LossReduction = "mean") -> Tensor:
    """Mark `x`, reduced, as the loss of the enclosing `train` block, and give it."""
    require(FLOATS, x)
    return reduce_loss(x, reduction)


class Train(Block):
    """One weight update. The inputs before the carried ones are hyperparameters.

    The attributes are those of `train_arguments`, with the optimiser's name in `optimizer` and
    its arguments in `settings`.
    """

    name = "train"
    always_effectful = True

    def check(self, inputs: Sequence[Value], attributes: Attributes) -> None:
        if not 1 <= attributes["micro_batches"] <= COUNTER.dtype.limits[1]:
            raise Error(f"`train` cannot run {attributes['micro_batches']} micro-batches")


train = Train()


def _train_signature(
    optimizer: Optimizer,
    micro_batches: int = 1,
    wrt: tuple[Variable | str, ...] | Variable | str | None = None,
    reduction: Literal["mean", "sum"] = "mean",
    clip_norm: Setting | None = None,
) -> None: ...


def train_arguments(*positional: Any, **named: Any) -> tuple[list[Value], dict[str, Any]]:
    """The leading inputs and the attributes of a `train` node, from the block's arguments."""
    arguments = bind("train", parameters_of(_train_signature), positional, named)
    optimizer, wrt = arguments.pop("optimizer"), arguments["wrt"]
    if arguments["clip_norm"] is not None:
        check_setting(arguments["clip_norm"], "clip_norm", "train")
    if isinstance(wrt, Variable | str):
        arguments["wrt"] = (wrt,)
    return split_operands(
        {"optimizer": optimizer.name, "settings": optimizer.settings, **arguments}
    )
