"""`=` and `<-`."""

from typing import Any

from ipuc.dtypes import TensorType
from ipuc.errors import Error, counted
from ipuc.ir.declarations import Stream, Variable
from ipuc.ops.arithmetic import identity
from ipuc.ops.parameters import describe_argument
from ipuc.ops.state import read, write
from ipuc.ops.subscripts import overwritten, subscript
from ipuc.ops.tensor import Tensor
from ipuc.text import syntax
from ipuc.text.expressions import evaluate, evaluate_items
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


def place(scope: Scope, name: syntax.Name) -> Tensor | Variable:
    """What `<-` or `ref` would overwrite under this name."""
    try:
        found = scope.find(name)
    except Error as error:
        error.hint = error.hint or f"introduce it with `{name.text} = ...`"
        raise
    if isinstance(found, Tensor) or (isinstance(found, Variable) and found.kind != "const"):
        return found
    if isinstance(found, Stream):
        hint = f"send a value with `host_store({name.text}, ...)`"
        raise Error(f"the stream `{name.text}` cannot be overwritten", name.span, hint=hint)
    kind = "const" if isinstance(found, Variable) else "compile-time value"
    hint = "only a `var`, a graph's parameter or a local can be"
    raise Error(f"the {kind} `{name.text}` cannot be overwritten", name.span, hint=hint)


def store(scope: Scope, name: syntax.Name, value: Any) -> None:
    old = place(scope, name)
    new = to_typed(scope.builder, value, old.type, f"`{name.text}`")
    if isinstance(old, Variable):
        write.apply(scope.builder, old, new)
    else:
        needs_copy = scope.takes_gradients and new.dtype.is_float and _has_owner(new)
        scope.bind(name.text, identity(new) if needs_copy else new)
        scope.stored.add(name.text)


def _has_owner(tensor: Tensor) -> bool:
    """Whether a local or a variable holds this value already."""
    makers = (node.op for node in reversed(tensor.builder.nodes) if tensor.value in node.outputs)
    return tensor.value.name is not None or next(makers, None) is read


def _with_part(scope: Scope, target: syntax.Subscript, value: Any) -> Tensor:
    """The whole of `x`, once `x[i][j]` is `value`."""
    levels = [target]
    while isinstance(levels[0].base, syntax.Subscript):
        levels.insert(0, levels[0].base)
    indices = [evaluate_items(scope, level.items) for level in levels]
    wholes = [scope.value_of(syntax.name_under(target))]
    for items in indices[:-1]:
        wholes.append(subscript(wholes[-1], items))
    part = to_tensor(scope.builder, value, "the right side", wholes[0].dtype)
    for whole, items in zip(reversed(wholes), reversed(indices), strict=True):
        part = overwritten(whole, items, part)
    return part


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
