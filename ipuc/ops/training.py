"""Gradients and training.

`ipuc.transforms` turns these into ordinary ops.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error
from ipuc.ir.graph import Attributes, Value
from ipuc.ops.arithmetic import clip, to_dtype, where
from ipuc.ops.checks import FLOATS, INTEGERS, require
from ipuc.ops.control import COUNTER, Block, Schedule
from ipuc.ops.definition import composite, split_operands, structural
from ipuc.ops.maths import cos, floor, pow_
from ipuc.ops.optimizers import Optimizer, Selection, Setting, check_setting
from ipuc.ops.parameters import Apart, bind, describe_argument, parameters_of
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


@composite("linear_schedule(i32[9], 6)", "linear_schedule(i32[9], 4, start=1, end=0.25)")
def linear_schedule(step: Tensor, steps: int, start: float = 0, end: float = 1) -> Tensor:
    """An `f32` factor that goes from `start` at step 0 to `end` at step `steps`, and stays."""
    return to_dtype(start + (end - start) * _progress(step, 0, steps), DType.f32)


@composite("cosine_schedule(i32[9], 7)", "cosine_schedule(i32[9], 8, warmup=3, end=0.1)")
def cosine_schedule(step: Tensor, steps: int, warmup: int = 0, end: float = 0) -> Tensor:
    """An `f32` factor that falls along half a cosine, from 1 to `end` at step `steps`, and stays.

    For the first `warmup` of those steps it rises in a line from 0 to 1 instead.
    """
    if warmup < 0 or warmup >= steps > 0:
        raise Error(f"needs a `warmup` from 0 to {steps - 1}, not {warmup}")
    factor = end + (1 - end) / 2 * (1 + cos(math.pi * _progress(step, warmup, steps)))
    if warmup:
        rising = _progress(step, 0, warmup)
        factor = where(rising < 1, rising, factor)
    return to_dtype(factor, DType.f32)


@composite("step_schedule(i32[9], 3, gamma=0.5)")
def step_schedule(step: Tensor, step_size: int, gamma: float = 0.1) -> Tensor:
    """An `f32` factor that starts at 1, and is multiplied by `gamma` every `step_size` steps."""
    if step_size < 1:
        raise Error(f"needs a `step_size` of 1 or more, not {step_size}")
    return to_dtype(pow_(gamma, floor(_exactly(step) / step_size)), DType.f32)


def _exactly(step: Tensor) -> Tensor:
    require(INTEGERS, step, role="step")
    return to_dtype(step, DType.f64)


def _progress(step: Tensor, first: int, last: int) -> Tensor:
    """From 0 at one step to 1 at another."""
    if last <= first:
        raise Error(f"needs 1 or more `steps`, not {last}")
    return clip((_exactly(step) - first) / (last - first), 0, 1)


class Train(Block):
    """One weight update. The inputs before the carried ones are hyperparameters.

    The attributes are those of `train_arguments`, with a pair in `optimizer` for each optimiser:
    its name and its arguments.
    """

    name = "train"
    always_effectful = True

    def check(self, inputs: Sequence[Value], attributes: Attributes) -> None:
        if not 1 <= attributes["micro_batches"] <= COUNTER.dtype.limits[1]:
            raise Error(f"`train` cannot run {attributes['micro_batches']} micro-batches")


train = Train()


def _train_signature(
    optimizer: Any,
    micro_batches: int = 1,
    wrt: Selection = None,
    reduction: Literal["mean", "sum"] = "mean",
    clip_norm: Setting | None = None,
    loss_scale: Literal["auto"] | Setting | None = None,
    growth_interval: int = 2000,
    schedule: Schedule = "grouped",
    shard_state: bool = False,
    remote_state: bool = False,
) -> None: ...


TRAIN_PARAMETERS = parameters_of(_train_signature)


def train_arguments(*positional: Any, **named: Any) -> tuple[list[Value], dict[str, Any]]:
    """The leading inputs and the attributes of a `train` node, from the block's arguments."""
    arguments = bind("train", TRAIN_PARAMETERS, positional, named)
    groups = _groups(arguments["optimizer"])
    scale, interval = arguments["loss_scale"], arguments["growth_interval"]
    if arguments["clip_norm"] is not None:
        check_setting(arguments["clip_norm"], "clip_norm", "train")
    if scale not in (None, "auto"):
        check_setting(scale, "loss_scale", "train")
    if isinstance(scale, int | float) and not 0 < scale < math.inf:
        raise Error(f"`loss_scale` of `train` must be finite and above 0, not {scale}")
    if not 1 <= interval <= COUNTER.dtype.limits[1]:
        raise Error(f"`train` cannot have a `growth_interval` of {interval} steps")
    return split_operands({**arguments, "optimizer": groups})


def _groups(given: Any) -> list[tuple[str, dict[str, Any]]]:
    optimizers = given if type(given) is list and given else [given]
    for each in optimizers:
        if not isinstance(each, Optimizer):
            wanted = f"{Optimizer.noun}, or a list of them"
            raise Error(f"`optimizer` of `train` must be {wanted}, not {describe_argument(each)}")
    if sum(each.settings["wrt"] is None for each in optimizers) > 1:
        hint = "the one without it trains what the others leave"
        raise Error("all but one of the optimisers in a list need a `wrt`", hint=hint)
    return [(each.name, each.settings) for each in optimizers]
