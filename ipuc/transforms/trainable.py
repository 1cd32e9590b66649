"""Which loss a `train` block has, and which variables it trains."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from ipuc.errors import Error, nearest
from ipuc.ir.builder import Builder
from ipuc.ir.declarations import Variable
from ipuc.ir.graph import Node, Region, Value
from ipuc.ops import state
from ipuc.ops.optimizers import Selection
from ipuc.ops.training import identity_loss
from ipuc.transforms.dependence import GradientPaths
from ipuc.transforms.rewriter import values_of
from ipuc.transforms.variables import Lifter, variables_under


def with_loss(body: Region) -> Region:
    """The body, with its loss as a last result."""
    marks = [node for node in body.nodes if node.op is identity_loss]
    if not marks:
        hint = "mark it with identity_loss(loss), outside any inner block"
        raise Error("this `train` block has no loss", hint=hint)
    (loss,) = marks[-1].outputs
    if loss.type.size != 1:
        message = f"the last `identity_loss` must give one number, but gives {loss.type}"
        raise Error(message, marks[-1].span, hint='use reduction="mean" or "sum"')
    leading = GradientPaths().upstream(body.nodes, [loss])
    for node in body.nodes:
        inner = (each for region in node.regions for each in region.walk())
        mark = next((each for each in (node, *inner) if each.op is identity_loss), None)
        if mark and leading.isdisjoint(node.outputs):
            hint = "add the losses up, and mark their sum"
            error = Error("this loss does not lead into the last one", mark.span, hint=hint)
            raise error.note("only this one would be trained on", marks[-1].span)
    return replace(body, results=(*body.results, loss))


def behind_loss(body: Region) -> tuple[set[Variable], set[Value]]:
    """The variables that the loss depends on through the body's reads, and all such values."""
    lifted = Lifter().entry(body)
    reached = GradientPaths().upstream(lifted.nodes, lifted.results[-1:])
    reads = [node for node in lifted.nodes if node.op is state.read]
    return {node.attributes["variable"] for node in reads if node.outputs[0] in reached}, reached


class Origins(NamedTuple):
    """What some nodes computed some values from."""

    variables: set[Variable]
    """Only those that the nodes have not changed since."""
    values: list[Value]
    """Those from before the nodes."""


def behind_values(earlier: Sequence[Node], values: Sequence[Value]) -> Origins:
    if not values:
        return Origins(set(), [])
    scratch = Builder()
    candidates = variables_under(Region((), tuple(earlier), ()), state.read)
    now = values_of(state.read.apply(scratch, variable)[0] for variable in candidates)
    lifted = Lifter().entry(Region((), (*earlier, *scratch.nodes), (*now, *values)))
    leaves, ends = lifted.results[: len(now)], lifted.results[len(now) :]
    reached = GradientPaths().upstream(lifted.nodes, ends, set(leaves))
    variables = {each for each, leaf in zip(candidates, leaves, strict=True) if leaf in reached}
    return Origins(variables, [value for value in lifted.captures if value in reached])


def named_in(wrt: Selection, variables: Sequence[Variable]) -> list[Variable]:
    """The variables that `wrt` lets a block train, in the order of their declarations."""
    free = [each for each in variables if each.kind == "var" and each.type.dtype.has_gradient]
    chosen = set(free if wrt is None else ())
    for item in (wrt,) if isinstance(wrt, Variable | str) else wrt or ():
        name = item.name if isinstance(item, Variable) else item
        matches = [each for each in free if each.name == name]
        if isinstance(item, str):
            matches = matches or [each for each in free if fnmatchcase(each.name, item)]
        if not matches:
            is_known = any(each.name == name for each in variables)
            hint = None if is_known else nearest(name, [each.name for each in free])
            raise Error(f"`{name}` in `wrt` is no float `var` that can be trained", hint=hint)
        chosen.update(matches)
    return [each for each in free if each in chosen]


def grouped(selections: Sequence[Selection], variables: Sequence[Variable]) -> dict[Variable, int]:
    """The position of each variable's optimiser, given their `wrt`s. None means the rest."""
    groups: dict[Variable, int] = {}
    for position, wrt in sorted(enumerate(selections), key=lambda each: each[1] is None):
        for variable in named_in(wrt, variables):
            if groups.setdefault(variable, position) != position and wrt is not None:
                hint = "one optimiser may leave out `wrt`, and then trains what the others leave"
                raise Error(f"two optimisers have `{variable.name}` in their `wrt`", hint=hint)
    return groups
