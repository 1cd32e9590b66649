"""The heading of a `train` block, read and written."""

from typing import Any

from ipuc.ir.graph import Attributes, Node, Value
from ipuc.ops.optimizers import OPTIMIZERS, Optimizer
from ipuc.ops.parameters import REQUIRED, Parameter, parameters_of
from ipuc.ops.training import train_arguments
from ipuc.text import syntax
from ipuc.text.attributes import Spelled, spell_call
from ipuc.text.expressions import evaluate, split_arguments
from ipuc.text.scope import Scope


def read_train(scope: Scope, block: syntax.Block) -> tuple[list[Value], Attributes]:
    """The node's leading inputs, and its attributes."""
    values = []
    for position, (keyword, expression, _) in enumerate(block.arguments):
        is_wrt = keyword == "wrt" if keyword else position == 2
        values.append(_unread(scope, expression) if is_wrt else evaluate(scope, expression))
    positional, named = split_arguments(block.arguments, values)
    return train_arguments(*positional, **named)


def _unread(scope: Scope, expression: syntax.Expression) -> Any:
    """In the `wrt` of `train`, a variable's name means the variable, and not its value."""
    match expression:
        case syntax.Name():
            return scope.find(expression)
        case syntax.List(items):
            return [_unread(scope, item) for item in items]
    return evaluate(scope, expression)


def spell_train(node: Node, operands: list[str]) -> str:
    arguments = node.arguments([*map(Spelled, operands)])
    name, settings = arguments["optimizer"], arguments.pop("settings")
    optimizer = Spelled(spell_call(name, parameters_of(OPTIMIZERS[name])[1:], settings))
    defaults = {**train_arguments(Optimizer(name, {}))[1], "optimizer": REQUIRED}
    parameters = [Parameter(key, None, defaults[key]) for key in arguments]
    return spell_call("train", parameters, {**arguments, "optimizer": optimizer})
