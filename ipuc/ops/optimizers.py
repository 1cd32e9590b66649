"""The optimisers, with PyTorch's arguments, defaults and formulas. Each also takes `wrt=` and
`clip_norm=`, for its group of variables; see [training.md](training.md#groups).

An optimiser is a function of one variable's `State` and of its settings. It first does the
arithmetic that is the same for every element, and returns the update, which takes the gradient.
In that order, the update can be fused into the kernel that computes the gradient.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error
from ipuc.ir.declarations import Variable
from ipuc.ops.arithmetic import abs_, maximum, minimum, square, to_dtype, where
from ipuc.ops.creation import filled
from ipuc.ops.definition import as_tensor
from ipuc.ops.logic import equal
from ipuc.ops.maths import pow_, sqrt
from ipuc.ops.parameters import Parameter, Pending, bind, describe_argument, parameters_of
from ipuc.ops.tensor import Tensor

Setting = float | Tensor
Betas = tuple[Setting, Setting]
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

    def norm(self, x: Tensor) -> Tensor:
        """The Euclidean norm of the whole of a tensor, where replicas each update a piece."""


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


def _average(state: State, part: str, beta: Setting, sample: Tensor) -> Tensor:
    """Move a running average toward a sample."""
    beta = state.scalar(beta, DType.f64)
    kept = state.read(part) * state.scalar(beta)
    return state.write(part, kept + sample * state.scalar(1 - beta))


def _corrections(state: State, betas: Betas, wanted: bool = True) -> list[Tensor]:
    """Count a step, and give the share of each running average that is not its start at 0."""
    step = to_dtype(_count_step(state), DType.f64)
    return [
        1 - pow_(state.scalar(b, DType.f64), step) if wanted else filled(step, 1) for b in betas
    ]


def adam(
    state: State,
    lr: Setting = 1e-3,
    betas: Betas = (0.9, 0.999),
    eps: Setting = 1e-8,
    weight_decay: Setting = 0,
    amsgrad: bool = False,
    maximize: bool = False,
    decoupled_weight_decay: bool = False,
    bias_correction: bool = True,
) -> Update:
    """Adam. It keeps `step`, `exp_avg` and `exp_avg_sq`, and with `amsgrad`, `max_exp_avg_sq`.

    With `decoupled_weight_decay` it is `adamw`.
    """
    if decoupled_weight_decay:
        return adamw(state, lr, betas, eps, weight_decay, amsgrad, maximize, bias_correction)
    of_first, of_second = _corrections(state, betas, bias_correction)
    root = sqrt(of_second)
    # Both bias corrections move into these two scalars, which saves each element a division.
    rate = state.scalar(state.scalar(lr, DType.f64) * root / of_first)
    floor = state.scalar(state.scalar(eps, DType.f64) * root)

    def update(w: Tensor, g: Tensor) -> Tensor:
        g = _direction(state, w, g, weight_decay, maximize)
        first = _average(state, "exp_avg", betas[0], g)
        second = _average(state, "exp_avg_sq", betas[1], g * g)
        if amsgrad:
            second = state.write("max_exp_avg_sq", maximum(state.read("max_exp_avg_sq"), second))
        return w - first * rate / (sqrt(second) + floor)

    return update


def adamw(
    state: State,
    lr: Setting = 1e-3,
    betas: Betas = (0.9, 0.999),
    eps: Setting = 1e-8,
    weight_decay: Setting = 1e-2,
    amsgrad: bool = False,
    maximize: bool = False,
    bias_correction: bool = True,
) -> Update:
    """Adam, with a decay that shrinks the weights directly. It keeps what `adam` does."""
    update = adam(state, lr, betas, eps, 0, amsgrad, maximize, bias_correction=bias_correction)
    kept = 1 - state.scalar(lr) * state.scalar(weight_decay)
    return lambda w, g: update(w * kept, g)


def adamax(
    state: State,
    lr: Setting = 2e-3,
    betas: Betas = (0.9, 0.999),
    eps: Setting = 1e-8,
    weight_decay: Setting = 0,
    maximize: bool = False,
) -> Update:
    """Adam under the infinity norm. It keeps `step`, `exp_avg` and `exp_inf`."""
    rate = state.scalar(state.scalar(lr, DType.f64) / _corrections(state, betas)[0])

    def update(w: Tensor, g: Tensor) -> Tensor:
        g = _direction(state, w, g, weight_decay, maximize)
        first = _average(state, "exp_avg", betas[0], g)
        peak = maximum(state.read("exp_inf") * state.scalar(betas[1]), abs_(g) + state.scalar(eps))
        return w - first * rate / state.write("exp_inf", peak)

    return update


def lamb(
    state: State,
    lr: Setting = 1e-3,
    betas: Betas = (0.9, 0.999),
    eps: Setting = 1e-6,
    weight_decay: Setting = 0,
    max_weight_norm: Setting = 10,
    bias_correction: bool = True,
) -> Update:
    """LAMB, with PopART's formula. It keeps `step`, `exp_avg` and `exp_avg_sq`.

    Adam's step, plus the decay, is scaled to the norm of the variable, or to `max_weight_norm` if
    that is less. Where either norm is 0, it is not scaled.
    """
    of_first, of_second = map(state.scalar, _corrections(state, betas, bias_correction))

    def update(w: Tensor, g: Tensor) -> Tensor:
        first = _average(state, "exp_avg", betas[0], g) / of_first
        second = _average(state, "exp_avg_sq", betas[1], g * g) / of_second
        step = _direction(state, w, first / (sqrt(second) + state.scalar(eps)), weight_decay, False)
        reach, length = minimum(state.norm(w), state.scalar(max_weight_norm)), state.norm(step)
        trust = where(equal(reach, 0) | equal(length, 0), 1, reach / length)
        return w - step * (trust * state.scalar(lr))

    return update


def rmsprop(
    state: State,
    lr: Setting = 1e-2,
    alpha: Setting = 0.99,
    eps: Setting = 1e-8,
    weight_decay: Setting = 0,
    momentum: Setting = 0,
    centered: bool = False,
    maximize: bool = False,
) -> Update:
    """RMSprop. It keeps `square_avg`; `grad_avg` if centered; `momentum_buffer` with momentum."""

    def update(w: Tensor, g: Tensor) -> Tensor:
        g = _direction(state, w, g, weight_decay, maximize)
        spread = _average(state, "square_avg", alpha, g * g)
        if centered:
            spread -= square(_average(state, "grad_avg", alpha, g))
        step = g / (sqrt(spread) + state.scalar(eps))
        if _is_set(momentum):
            kept = state.read("momentum_buffer") * state.scalar(momentum)
            step = state.write("momentum_buffer", kept + step)
        return w - step * state.scalar(lr)

    return update


def adagrad(
    state: State,
    lr: Setting = 1e-2,
    lr_decay: Setting = 0,
    weight_decay: Setting = 0,
    initial_accumulator_value: Setting = 0,
    eps: Setting = 1e-10,
    maximize: bool = False,
) -> Update:
    """Adagrad. It keeps `step` and `sum`."""
    earlier = to_dtype(_count_step(state) - 1, state.dtype)
    rate = state.scalar(lr) / (1 + earlier * state.scalar(lr_decay))
    start = where(equal(earlier, 0), state.scalar(initial_accumulator_value), filled(earlier, 0))

    def update(w: Tensor, g: Tensor) -> Tensor:
        g = _direction(state, w, g, weight_decay, maximize)
        total = state.write("sum", state.read("sum") + start + g * g)
        return w - g * rate / (sqrt(total) + state.scalar(eps))

    return update


def adadelta(
    state: State,
    lr: Setting = 1.0,
    rho: Setting = 0.9,
    eps: Setting = 1e-6,
    weight_decay: Setting = 0,
    maximize: bool = False,
) -> Update:
    """Adadelta. It keeps `square_avg` and `acc_delta`."""

    def update(w: Tensor, g: Tensor) -> Tensor:
        g = _direction(state, w, g, weight_decay, maximize)
        spread = _average(state, "square_avg", rho, g * g) + state.scalar(eps)
        step = g * sqrt((state.read("acc_delta") + state.scalar(eps)) / spread)
        _average(state, "acc_delta", rho, step * step)
        return w - step * state.scalar(lr)

    return update


OPTIMIZERS: dict[str, Callable[..., Update]] = {
    each.__name__: each for each in (sgd, adam, adamw, adamax, lamb, rmsprop, adagrad, adadelta)
}


def clipped(gradients: Sequence[Tensor], norm: Tensor, most: Setting) -> list[Tensor]:
    """The gradients, scaled down together to a norm of `most`, as by `clip_grad_norm_`."""
    most = to_dtype(most, norm.dtype) if isinstance(most, Tensor) else most
    factor = minimum(most / (norm + 1e-6), 1)
    return [gradient * to_dtype(factor, gradient.dtype) for gradient in gradients]


def check_setting(setting: Any, key: str, owner: str) -> None:
    if isinstance(setting, Tensor):
        valid = setting.rank == 0 and setting.dtype.is_float
    else:
        valid = isinstance(setting, int | float) and setting >= 0
    if not valid:
        wanted = "a number that is not negative, or a float scalar"
        found = describe_argument(setting.values if isinstance(setting, Pending) else setting)
        raise Error(f"`{key}` of `{owner}` must be {wanted}, not {found}")
    if key == "betas" and not isinstance(setting, Tensor) and setting >= 1:
        raise Error(f"`betas` of `{owner}` must be less than 1, not {setting}")
    if key in ("rho", "alpha") and not isinstance(setting, Tensor) and setting > 1:
        raise Error(f"`{key}` of `{owner}` must be at most 1, not {setting}")


Selection = tuple[Variable | str, ...] | Variable | str | None
"""Variables, and patterns of their names."""


def _group(wrt: Selection = None, clip_norm: Setting | None = None) -> None:
    """The arguments that every optimiser takes after its own."""


def optimizer_parameters(name: str) -> tuple[Parameter, ...]:
    return parameters_of(OPTIMIZERS[name])[1:] + parameters_of(_group)


@dataclass(frozen=True)
class Optimizer:
    """An optimiser with its arguments: the compile-time value of `adam(lr=0.01)`."""

    name: str
    settings: dict[str, Any]
    noun: ClassVar[str] = "an optimiser such as `adam(lr=0.01)`"

    def __str__(self) -> str:
        return f"the optimiser `{self.name}`"

    @classmethod
    def configure(cls, name: str, /, *positional: Any, **named: Any) -> Optimizer:
        settings = bind(name, optimizer_parameters(name), positional, named)
        for key, setting in settings.items():
            if key != "wrt" and setting is not None:
                for each in setting if type(setting) is tuple else (setting,):
                    check_setting(each, key, name)
        return cls(name, settings)
