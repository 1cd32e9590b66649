"""The initial values of variables."""

import math
from collections.abc import Callable

from ipuc.arrays import convert
from ipuc.dtypes import TensorType
from ipuc.errors import Error, nearest
from ipuc.ir.declarations import Drawn, Given, Initial
from ipuc.text import syntax
from ipuc.text.callees import unknown_callee
from ipuc.text.expressions import bind_arguments, evaluate
from ipuc.text.functions import FOLDED
from ipuc.text.scope import Scope
from ipuc.text.values import is_literal, mismatch

FindStored = Callable[[str, str | None], Initial]
"""From the arguments of `file(...)` to the values that they stand for."""

_WANTED = "a number, a nested list, `normal(...)`, `uniform(...)` or `file(...)`"


def _normal(mean: float = 0.0, std: float = 1.0, seed: int | None = None) -> Drawn:
    if std < 0:
        raise Error(f"`std` of `normal` cannot be negative, but it is {std}")
    return Drawn("normal", (float(mean), abs(float(std))), seed)


def _uniform(low: float = 0.0, high: float = 1.0, seed: int | None = None) -> Drawn:
    if low > high:
        raise Error(f"`low` of `uniform` cannot be above `high`, but they are {low} and {high}")
    return Drawn("uniform", (float(low), float(high)), seed)


DISTRIBUTIONS: dict[str, Callable[..., Drawn]] = {"normal": _normal, "uniform": _uniform}


def evaluate_initial(
    scope: Scope, owner: str, initial: syntax.Expression, type: TensorType, find_stored: FindStored
) -> Initial:
    def stored(path: str, key: str | None = None) -> Initial:
        return find_stored(path, key)

    match initial:
        case syntax.Call("file") as call:
            return stored(**bind_arguments(scope, "file", call.arguments, stored))
        case syntax.Call(name) as call if name in DISTRIBUTIONS:
            distribution = DISTRIBUTIONS[name]
            return _checked(
                distribution(**bind_arguments(scope, name, call.arguments, distribution)), type
            )
        case syntax.Call("zeros" | "ones" as name):
            hint = f"a number fills the tensor: write `= {int(name == 'ones')}`"
            raise Error(f"an initial value must be {_WANTED}", hint=hint)
        case syntax.Call(name) as call if unknown_callee(scope.program.declarations, call):
            message = f"an initial value must be {_WANTED}, and `{name}` is unknown"
            raise Error(message, hint=nearest(name, [*DISTRIBUTIONS, "file", *FOLDED]))
    value = evaluate(scope, initial)
    if not is_literal(value):
        raise mismatch("an initial value", _WANTED, value)
    is_empty = value == [] and type.size == 0  # No list spells the shape [0, 3].
    return Given(convert(0 if is_empty else value, type.dtype, f"`{owner}`"))


def _checked(drawn: Drawn, type: TensorType) -> Drawn:
    name, (first, second) = drawn.distribution, drawn.parameters
    if not type.dtype.is_float:
        raise Error(f"`{name}` draws floats, so it cannot fill {type}")
    if not math.isfinite(second - first):
        raise Error(f"the arguments of `{name}` must be finite, not {first} and {second}")
    if drawn.seed is not None and drawn.seed < 0:
        raise Error(f"`seed` of `{name}` cannot be negative, but it is {drawn.seed}")
    return drawn
