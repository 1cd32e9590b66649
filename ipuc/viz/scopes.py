"""Which `name_scope` each node is in. The IR keeps those only as the prefixes of values' names."""

import itertools
from collections import defaultdict

from ipuc.errors import GradientSpan, Span
from ipuc.ir.graph import Node, Region, Value
from ipuc.ops.arithmetic import detach

Scope = tuple[str, ...]

_EXPANSION = 8
"""So many nodes from one place in the text are a scope, such as an optimiser's."""


def scopes_in(region: Region) -> dict[Node, Scope]:
    """A node without a name is part of an expression, and goes with the first node that uses it."""
    names = {value.name for value in (*region.defined, *region.captures)}
    of_user: dict[Value, Scope] = {}
    scopes = {}
    for node in reversed(region.nodes):
        name = next((value.name for value in node.outputs if value.name), None)
        if name is None:
            scopes[node] = next((of_user[value] for value in node.outputs if value in of_user), ())
        else:
            scopes[node] = _scope_of(name, names)
        of_user |= dict.fromkeys(node.uses(), scopes[node])
    return scopes | _expansions(scopes)


def _expansions(scopes: dict[Node, Scope]) -> dict[Node, Scope]:
    by_place: defaultdict[tuple[Span, bool], list[Node]] = defaultdict(list)
    needs = {value: node.span for node in scopes for value in node.uses()}
    for node in scopes:
        is_handed_on = node.op is detach and needs.get(node.outputs[0]) != node.span
        is_work = node.inputs and not (node.regions or node.callee or is_handed_on)
        if is_work and node.span and node.span.text:
            by_place[node.span, isinstance(node.span, GradientSpan)].append(node)
    found: dict[Node, Scope] = {}
    for (span, is_gradient), nodes in by_place.items():
        if len(nodes) >= _EXPANSION:
            word = span.text[span.column - 1 :][: span.width].split("(")[0]
            title = f"{'gradient of ' * is_gradient}{word}, line {span.line}"
            levels = map(set, zip(*(scopes[node] for node in nodes), strict=False))
            shared = itertools.takewhile(lambda parts: len(parts) == 1, levels)
            found |= dict.fromkeys(nodes, (*itertools.chain(*shared), title))
    return found


def _scope_of(name: str, names: set[str | None]) -> Scope:
    """`w.grad` is named after the value `w`, which is no scope."""
    parts = name.removesuffix(".grad").split(".")[:-1]
    ends = (end for end in range(len(parts)) if ".".join(parts[: end + 1]) in names)
    return tuple(parts[: next(ends, len(parts))])
