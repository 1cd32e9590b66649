"""The heading of a `train` block, read and written."""

from typing import Any

from ipuc.ir.graph import Attributes, Node, Value
from ipuc.ops.optimizers import optimizer_parameters
from ipuc.ops.training import TRAIN_PARAMETERS, train_arguments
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
    optimizers = [
        Spelled(spell_call(name, optimizer_parameters(name), settings))
        for name, settings in arguments["optimizer"]
    ]
    arguments["optimizer"] = optimizers if len(optimizers) > 1 else optimizers[0]
    return spell_call("train", TRAIN_PARAMETERS, arguments)
