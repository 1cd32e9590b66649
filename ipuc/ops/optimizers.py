"""The optimisers, with PyTorch's arguments, defaults and formulas.

An optimiser is a function of one variable's `State` and of its settings. It first does the
arithmetic that is the same for every element, and returns the update, which takes the gradient.
In that order, the update can be fused into the kernel that computes the gradient.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error
from ipuc.ops.arithmetic import maximum, to_dtype, where
from ipuc.ops.definition import as_tensor
from ipuc.ops.logic import equal
from ipuc.ops.maths import pow_, sqrt
from ipuc.ops.parameters import Pending, bind, describe_argument, parameters_of
from ipuc.ops.tensor import Tensor

Setting = float | Tensor
Update = Callable[[Tensor, Tensor], Tensor]
"""From a weight and its gradient to the next weight."""


class State(Protocol):
    """What an optimiser keeps for one variable. Each part starts as zeros."""

    @property
    def dtype(self) -> DType:
        """The type that the update is computed in."""

    def read(self, part: str, type: TensorType | None = None) -> Tensor:
        """A part, which by default has the variable's shape."""

    def write(self, part: str, value: Tensor) -> Tensor: ...

    def scalar(self, setting: Setting, dtype: DType | None = None) -> Setting:
        """A number as it is, or a tensor as a scalar of `dtype`, by default the update's."""


def _count_step(state: State) -> Tensor:
    return state.write("step", state.read("step", TensorType(DType.i64)) + 1)


def _is_set(setting: Setting) -> bool:
    return isinstance(setting, Tensor) or setting != 0


def _direction(state: State, w: Tensor, g: Tensor, weight_decay: Setting, maximize: bool) -> Tensor:
    g = -g if maximize else g
    return g + w * state.scalar(weight_decay) if _is_set(weight_decay) else g


def sgd(
    state: State,
    lr: Setting = 1e-3,
    momentum: Setting = 0,
    dampening: Setting = 0,
    weight_decay: Setting = 0,
    nesterov: bool = False,
    maximize: bool = False,
) -> Update:
    """Stochastic gradient descent.

    With momentum it keeps `momentum_buffer`, and with dampening too, `step`.
    """
    if nesterov and (not _is_set(momentum) or _is_set(dampening)):
        raise Error("`sgd` with `nesterov` needs a momentum and no dampening")
    share = 1 - state.scalar(dampening)
    if _is_set(momentum) and _is_set(dampening):
        whole = equal(_count_step(state), 1)  # The first gradient is not dampened.
        if isinstance(momentum, Tensor):
            whole |= equal(momentum, 0)
        share = where(whole, as_tensor(whole.builder, 1, state.dtype), share)

    def update(w: Tensor, g: Tensor) -> Tensor:
        g = _direction(state, w, g, weight_decay, maximize)
        if _is_set(momentum):
            kept = state.read("momentum_buffer") * state.scalar(momentum)
            velocity = state.write("momentum_buffer", kept + g * share)
            g = g + velocity * state.scalar(momentum) if nesterov else velocity
        return w - g * state.scalar(lr)

    return update


def adam(
    state: State,
    lr: Setting = 1e-3,
    betas: tuple[Setting, Setting] = (0.9, 0.999),
    eps: Setting = 1e-8,
    weight_decay: Setting = 0,
    amsgrad: bool = False,
    maximize: bool = False,
) -> Update:
    """Adam. It keeps `step`, `exp_avg` and `exp_avg_sq`, and with `amsgrad`, `max_exp_avg_sq`."""
    for beta in betas:
        if not isinstance(beta, Tensor) and beta >= 1:
            raise Error(f"`betas` of `adam` must be less than 1, not {beta}")
    step = to_dtype(_count_step(state), DType.f64)
    beta1, beta2 = (state.scalar(beta, DType.f64) for beta in betas)
    root = sqrt(1 - pow_(beta2, step))
    # Both bias corrections move into these two scalars, which saves each element a division.
    rate = state.scalar(state.scalar(lr, DType.f64) * root / (1 - pow_(beta1, step)))
    floor = state.scalar(state.scalar(eps, DType.f64) * root)

    def average(part: str, beta: Setting, sample: Tensor) -> Tensor:
        kept = state.read(part) * state.scalar(beta)
        return state.write(part, kept + sample * state.scalar(1 - beta))

    def update(w: Tensor, g: Tensor) -> Tensor:
        g = _direction(state, w, g, weight_decay, maximize)
        first, second = average("exp_avg", beta1, g), average("exp_avg_sq", beta2, g * g)
        if amsgrad:
            second = state.write("max_exp_avg_sq", maximum(state.read("max_exp_avg_sq"), second))
        return w - first * rate / (sqrt(second) + floor)

    return update


OPTIMIZERS: dict[str, Callable[..., Update]] = {"sgd": sgd, "adam": adam}


@dataclass(frozen=True)
class Optimizer:
    """An optimiser with its arguments: the compile-time value of `adam(lr=0.01)`."""

    name: str
    settings: dict[str, Any]
    noun: ClassVar[str] = "an optimiser such as `adam(lr=0.01)`"

    def __str__(self) -> str:
        return f"the optimiser `{self.name}`"

    @classmethod
    def configure(cls, name: str, /, *positional: Any, **named: Any) -> "Optimizer":
        settings = bind(name, parameters_of(OPTIMIZERS[name])[1:], positional, named)
        for key, setting in settings.items():
            for each in setting if type(setting) is tuple else (setting,):
                if isinstance(each, Tensor):
                    valid = each.rank == 0 and each.dtype.is_float
                else:
                    valid = isinstance(each, int | float) and each >= 0
                if not valid:
                    wanted = "a number that is not negative, or a float scalar"
                    found = describe_argument(each.values if isinstance(each, Pending) else each)
                    raise Error(f"`{key}` of `{name}` must be {wanted}, not {found}")
        return cls(name, settings)
