"""Refuses a `train` block whose loss depends on a weight by a path that no gradient can take.

A step's gradients go back to the start of its micro-batch, or of the trip of the loop around it.
What an earlier one left behind is state, and rightly constant. What enters the very first is not.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ipuc.errors import Error
from ipuc.ir.declarations import Variable
from ipuc.ir.graph import Node, Value
from ipuc.transforms.trainable import behind_values


class Cut(NamedTuple):
    """The start of a loop, or of a block's micro-batches."""

    earlier: Sequence[Node]
    """The nodes before it, as far back as the next cut."""
    firsts: Mapping[Value, Value]
    """The first value of each thing that it carries."""
    reason: str


def refuse_cut_paths(cuts: Sequence[Cut], values: Sequence[Value], weights: list[Variable]) -> None:
    """Follow values that the loss depends on back across the cuts, from the innermost outward."""
    for earlier, firsts, reason in cuts:
        entering = [firsts.get(value, value) for value in values]
        variables, before = behind_values(earlier, entering)
        if weight := next((each for each in weights if each in variables), None):
            culprit = next(
                value
                for value, first in zip(values, entering, strict=True)
                if weight in behind_values(earlier, [first]).variables
            )
            raise _refusal(culprit, weight, reason)
        values = before


def _refusal(value: Value, weight: Variable, reason: str) -> Error:
    name = f"`{value.name}`" if value.name else "a value"
    message = (
        f"the loss depends on the var `{weight.name}` through {name}, which {reason}, "
        f"so no gradient would reach `{weight.name}` that way"
    )
    hint = (
        f"move the use of `{weight.name}` into the `train` block, "
        f"or make {name} a constant with `detach(...)`"
    )
    return Error(message, hint=hint)
