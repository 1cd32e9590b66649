"""Gives what is written to a variable a value of its own, for as long as gradients need that.

After `v <- w` the two hold the same numbers, but a gradient with respect to `v` must not count the
uses of `w`.
"""

from collections.abc import Iterable, Iterator, Sequence

from ipuc.ir.graph import Module, Node, Value
from ipuc.ops import control, state
from ipuc.ops.arithmetic import identity
from ipuc.ops.tensor import Tensor
from ipuc.ops.training import grad, train
from ipuc.transforms.rewriter import ThroughCalls


def copy_writes(module: Module) -> Module:
    ops = {node.op for node in _nodes(module)}
    if state.write not in ops or ops.isdisjoint((grad, train)):
        return module
    return module.map_entries(_Copier().region)


def drop_copies(module: Module) -> Module:
    """Remove each `identity` that no `grad` looks at, so that no value is kept or printed twice."""
    nodes = list(_nodes(module))
    watched = watched_values(nodes)
    idle = {node for node in nodes if node.op is identity and node.outputs[0] not in watched}
    return module.map_entries(_Dropper(idle).region) if idle else module


def watched_values(nodes: Iterable[Node]) -> set[Value]:
    """The values that a `grad` among these nodes looks at."""
    return {value for node in nodes if _watches(node) for value in node.inputs}


def _nodes(module: Module) -> Iterator[Node]:
    return (node for entry in module.entries for node in entry.body.reach())


def _watches(node: Node) -> bool:
    """A `grad` in a branch sees the inputs of the `if` in the place of the branch's parameters."""
    if node.op is control.if_:
        return any(inner.op is grad for region in node.regions for inner in region.walk())
    return node.op is grad


class _Copier(ThroughCalls):
    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is state.write and inputs[0].type.dtype.is_float:
            inputs = [identity(Tensor(self.builder, inputs[0])).value]
            inputs[0].name = node.attributes["variable"].name
        return super().node(node, inputs)


class _Dropper(ThroughCalls):
    def __init__(self, idle: set[Node]) -> None:
        super().__init__()
        self._idle = idle

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        return inputs if node in self._idle else super().node(node, inputs)
