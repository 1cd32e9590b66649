"""The optimisers, with PyTorch's arguments, defaults and formulas.

An optimiser is a function of one variable's `State` and of its settings. It first does the
arithmetic that is the same for every element, and returns the update, which takes the gradient.
In that order, the update can be fused into the kernel that computes the gradient.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error
from ipuc.ops.arithmetic import maximum, to_dtype, where
from ipuc.ops.definition import as_tensor
from ipuc.ops.logic import equal
from ipuc.ops.maths import pow_, sqrt
from ipuc.ops.parameters import bind, parameters_of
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
    """Stochastic gradient descent. With momentum it keeps `momentum_buffer`, and with dampening
    too, `step`."""
    if nesterov and (not _is_set(momentum) or _is_set(dampening)):
        raise Error("`sgd` with `nesterov` needs a momentum and no dampening")
    share = 1 - state.scalar(dampening)
    if _is_set(momentum) and _is_set(dampening):
        step = _count_step(state)  # The first gradient is taken whole.
        share = where(equal(step, 1), as_tensor(step.builder, 1, state.dtype), share)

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
    if not all(isinstance(beta, Tensor) or beta < 1 for beta in betas):
        raise Error(f"`betas` of `adam` must be less than 1, not {list(betas)}")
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


class Optimizer(NamedTuple):
    """An optimiser with its arguments: the compile-time value of `adam(lr=0.01)`."""

    name: str
    settings: dict[str, Any]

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
                    raise Error(f"`{key}` of `{name}` must be {wanted}, not {each}")
        return cls(name, settings)
