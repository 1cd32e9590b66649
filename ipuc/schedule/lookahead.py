"""Makes a loop's checks in a loop of their own beforehand, if all are of indices that it is given.

They fail in the same order. What is left cannot stop, so its workers need not keep in step.
"""

from collections.abc import Sequence
from dataclasses import replace

from ipuc.ir.graph import Node, Region, Value
from ipuc.ops import control
from ipuc.ops.logic import check
from ipuc.schedule.hoisting import is_long_loop
from ipuc.transforms.prune import prune
from ipuc.transforms.rewriter import Rewriter

_MOST_ELEMENTS = 1 << 10
"""Of a value that is then computed twice."""


def with_checks_first(entry: Region) -> Region:
    found = {loop: checks for loop in entry.walk() if (checks := _checks_of(loop))}
    return prune(_Parter(found).region(entry)) if found else entry


def _checks_of(loop: Node) -> Region | None:
    """The body of a loop that makes only those."""
    if loop.op is not control.repeat or not (
        loop.effectful and loop.outputs and is_long_loop(loop)
    ):
        return None
    (body,) = loop.regions
    if any(node.effectful and node.op is not check for node in body.nodes):
        return None
    counter, *carried = body.parameters
    checks = prune(Region((counter,), body.nodes, ()))
    types = (value.type for node in checks.nodes for value in node.outputs)
    is_slight = all(not each.dtype.is_float and each.size <= _MOST_ELEMENTS for each in types)
    is_plain = not any(node.regions for node in checks.nodes)
    return checks if is_slight and is_plain and {*carried}.isdisjoint(checks.captures) else None


class _Parter(Rewriter):
    def __init__(self, found: dict[Node, Region]) -> None:
        super().__init__()
        self._found = found

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if checks := self._found.get(node):
            self.builder.add(node.op, [], node.attributes, [self.region(checks)])
            (body,) = node.regions
            rest = replace(body, nodes=tuple(each for each in body.nodes if not each.effectful))
            node = replace(node, regions=(rest,))
        return super().node(node, inputs)
