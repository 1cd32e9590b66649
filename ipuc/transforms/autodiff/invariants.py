"""Takes what no trip changes out of a loop, before the loop is differentiated.

The loop then stashes none of it, and its gradient goes through it once, as a total.
"""

from dataclasses import replace

from ipuc.ir.graph import Node
from ipuc.ops import control
from ipuc.ops.custom import is_custom
from ipuc.ops.definition import Definition
from ipuc.transforms.trivial import unchecked


def with_invariants_first(loop: Node) -> list[Node]:
    """The nodes that can take the place of a `repeat`. Empty if it has no invariants."""
    if loop.op is not control.repeat or loop.attributes["count"] < 2:
        return []
    (body,) = loop.regions
    before, staying, inside = [], [], set(body.parameters)
    for node in body.nodes:
        if inside.isdisjoint(node.inputs) and _may_leave(pure := unchecked(node)):
            before.append(replace(pure, marks=loop.marks))
            if node.effectful:  # It stays for its check alone.
                staying.append(replace(node, outputs=(node.outputs[0].fresh(),)))
        else:
            staying.append(node)
            inside.update(node.outputs)
    return before and [*before, replace(loop, regions=(replace(body, nodes=tuple(staying)),))]


def _may_leave(node: Node) -> bool:
    # A user's gradient rule need not be linear: it may clip, say.
    if not isinstance(node.op, Definition) or is_custom(node.op) or node.effectful or node.marks:
        return False
    if not node.inputs:  # A fill or a range takes no memory, and others may need it.
        return True
    types = [value.type for value in node.outputs]
    grows = any(all(each.size > v.type.size for v in node.inputs) for each in types)
    # In a narrow type, the total could overflow where no trip's gradient does.
    return not grows and all(each.dtype is each.dtype.wide for each in types)
