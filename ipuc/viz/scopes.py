"""Which `name_scope` each node is in. The IR keeps those only as the prefixes of values' names."""

from ipuc.ir.graph import Node, Region, Value

Scope = tuple[str, ...]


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
    return scopes


def _scope_of(name: str, names: set[str | None]) -> Scope:
    """`w.grad` is named after the value `w`, which is no scope."""
    parts = name.split(".")[:-1]
    ends = (end for end in range(len(parts)) if ".".join(parts[: end + 1]) in names)
    return tuple(parts[: next(ends, len(parts))])
