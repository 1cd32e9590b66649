"""What is asked of a graph that another names as its gradient."""

from collections.abc import Iterable

from ipuc.dtypes import TensorType
from ipuc.errors import Error, counted
from ipuc.ir.graph import Graph, Value
from ipuc.ops import state
from ipuc.ops.training import identity_loss
from ipuc.text import syntax


def with_gradients(values: Iterable[Value]) -> list[TensorType]:
    return [value.type for value in values if value.type.dtype.has_gradient]


def check_arity(gradient: syntax.Callee, owner: Graph, wanted: int) -> None:
    if (found := len(gradient.signature.parameters)) != wanted:
        name, taken = gradient.name.text, counted(wanted, "parameter")
        message = f"as the gradient of `{owner.name}`, `{name}` needs {taken}, but has {found}"
        hint = (
            f"it takes the arguments of `{owner.name}`, and then a gradient for each float result"
        )
        raise Error(message, gradient.name.span, hint=hint)


def check_gradient(gradient: Graph, owner: Graph) -> None:
    role = f"as the gradient of `{owner.name}`, `{gradient.name}` must"
    taken = [value.type for value in owner.body.parameters] + with_gradients(owner.body.results)
    if (found := [value.type for value in gradient.body.parameters]) != taken:
        raise Error(f"{role} take the tensors {_listed(taken)}, but takes {_listed(found)}")
    wanted = with_gradients(owner.body.parameters)
    if (found := [value.type for value in gradient.body.results]) != wanted:
        hint = "return a gradient for each float tensor among the arguments, in order"
        raise Error(f"{role} return {_listed(wanted)}, but returns {_listed(found)}", hint=hint)
    for graph in (owner, gradient):
        for node in graph.body.reach():
            if node.op in (state.read, state.write):
                used = f"the variable `{node.attributes['variable'].name}`"
                message = f"`{owner.name}` names its gradient, so `{graph.name}` cannot use {used}"
                raise Error(message, node.span, hint="pass it as an argument")
            if node.op is identity_loss:
                message = f"`{owner.name}` names its gradient, so `{graph.name}` cannot mark a loss"
                raise Error(message, node.span, hint="mark its result")


def _listed(types: list[TensorType]) -> str:
    return f"({', '.join(map(str, types))})"
