"""`=` and `<-`."""

from typing import Any

from ipuc.dtypes import TensorType
from ipuc.errors import Error, counted
from ipuc.ops.parameters import describe_argument
from ipuc.ops.subscripts import overwritten
from ipuc.ops.tensor import Tensor
from ipuc.text import syntax
from ipuc.text.expressions import evaluate, evaluate_items
from ipuc.text.places import place, store
from ipuc.text.scope import Scope
from ipuc.text.values import NOTHING, as_type, to_tensor, to_typed


def define(scope: Scope, definition: syntax.Definition) -> None:
    for binding, value in zip(definition.targets, _right_side(scope, definition), strict=True):
        with scope.builder.at(binding.name.span):
            value = settle(scope, binding, value, is_tensor=binding.name.text in scope.overwritten)
        scope.introduce(binding.name, value)


def settle(scope: Scope, binding: syntax.Binding, value: Any, *, is_tensor: bool) -> Any:
    """The value that a new name gets: a tensor, if the name has a type or is overwritten."""
    name = f"`{binding.name.text}`"
    if binding.type is not None:
        return to_typed(scope.builder, value, evaluate_type(scope, binding.type), name)
    if is_tensor:
        return to_tensor(scope.builder, value, f"{name} is overwritten, so it")
    return value


def evaluate_type(scope: Scope, expression: syntax.Expression) -> TensorType:
    with scope.builder.at(expression.span):
        return as_type(evaluate(scope, expression), "this")


def overwrite(scope: Scope, statement: syntax.Overwrite) -> None:
    for target, value in zip(statement.targets, _right_side(scope, statement), strict=True):
        name = syntax.name_under(target)
        with scope.builder.at(name.span):
            place(scope, name)
            if isinstance(target, syntax.Subscript):
                value = _with_part(scope, target, value)
            store(scope, name, value)


def _with_part(scope: Scope, target: syntax.Subscript, value: Any) -> Tensor:
    """The whole of `x`, once `x[i][j]` is `value`."""
    levels = [target]
    while isinstance(levels[0].base, syntax.Subscript):
        levels.insert(0, levels[0].base)
    indices = [evaluate_items(scope, level.items) for level in levels]
    whole = scope.value_of(syntax.name_under(target))
    part = to_tensor(scope.builder, value, "the right side", whole.dtype)
    return overwritten(whole, indices, part)


def _right_side(scope: Scope, statement: syntax.Definition | syntax.Overwrite) -> list[Any]:
    """One value for each target."""
    targets, unpacks, expression, _ = statement
    value = evaluate(scope, expression)
    if value is NOTHING and isinstance(expression, syntax.Call):
        raise Error(f"`{expression.callee}` gives no result", expression.span)
    values = value if unpacks and type(value) is list else [value]
    if len(values) != len(targets):
        found = counted(len(values), "value") if values is value else describe_argument(value)
        raise Error(f"the left side has {counted(len(targets), 'name')}, but the right is {found}")
    return values
