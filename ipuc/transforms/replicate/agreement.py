"""Proves that all replicas reach the same collectives and transfers, so none waits for ever."""

from collections.abc import Iterable, Sequence

from ipuc.errors import Error
from ipuc.ir.declarations import Variable
from ipuc.ir.graph import Module, Node, Region, Value
from ipuc.ops import control, state
from ipuc.ops.collectives import (
    COLLECTIVES,
    all_gather,
    all_reduce,
    exchange,
    grouping_of,
    reduce_scatter,
    replica_index,
    replicated_slice,
)
from ipuc.ops.host import call_host
from ipuc.ops.remote import remote_load, remote_take

_Causes = frozenset[Variable | Node]
"""What may make a value differ between replicas: the variables behind it, and one node if any."""

_OWN = (state.host_load, replica_index, call_host, remote_load, remote_take)
_PIECES = (reduce_scatter, replicated_slice)


def deciding_variables(module: Module) -> list[str]:
    """The variables that the proof rests on. The host must not set them apart."""
    blocks = [node for entry in module.entries for node in entry.body.reach() if _decides(node)]
    if module.replicas == 1 or not any(map(_meeting_in, blocks)):
        return []
    tracer = _Tracer(module.replicas)
    for entry in module.entries:
        tracer.run(entry.body, ())
    found: set[Variable] = set()
    for block, causes in tracer.conditions.items():
        if meeting := _meeting_in(block):
            found |= _all_agreeing(causes, tracer.written, block, meeting)
    return [each.name for each in module.variables if each in found]


def _decides(node: Node) -> bool:
    return node.op in (control.if_, control.while_)


def _meeting_in(block: Node) -> Node | None:
    def meets(node: Node) -> bool:
        is_collective = node.op in COLLECTIVES and grouping_of(node.attributes).size > 1
        return is_collective or node.op in (state.host_load, state.host_store)

    return next((node for region in block.regions for node in region.reach() if meets(node)), None)


def _all_agreeing(
    causes: _Causes, written: dict[Variable, _Causes], block: Node, meeting: Node
) -> set[Variable]:
    variables, waiting = set(), list(causes)
    while waiting:
        cause = waiting.pop()
        if isinstance(cause, Node) or cause.groups > 1:
            message = f"only some replicas might reach this `{meeting.op}`, and all must"
            hint = 'make them agree on the condition, as with `all_reduce(c, op="or")`'
            error = Error(message, meeting.span, hint=hint).note("this decides", block.span)
            raise error.note(
                "the condition depends on this, which differs between them", cause.span
            )
        if cause not in variables:
            variables.add(cause)
            waiting += written.get(cause, ())
    return variables


def _joined(causes: Iterable[_Causes]) -> _Causes:
    each = list(causes)
    differing = (one for one in each if any(isinstance(cause, Node) for cause in one))
    return next(differing, None) or frozenset().union(*each)


class _Tracer:
    def __init__(self, replicas: int) -> None:
        self._replicas = replicas
        self._causes: dict[Value, _Causes] = {}
        self.conditions: dict[Node, _Causes] = {}
        self.written: dict[Variable, _Causes] = {}

    def run(self, region: Region, arguments: Sequence[_Causes]) -> list[_Causes]:
        self._causes.update(zip(region.parameters, arguments, strict=True))
        for node in region.nodes:
            outputs = self._node(node, [self._causes[value] for value in node.inputs])
            self._causes.update(zip(node.outputs, outputs, strict=True))
        return [self._causes[value] for value in region.results]

    def _node(self, node: Node, inputs: list[_Causes]) -> list[_Causes]:
        if node.callee:
            return self.run(node.callee.body, inputs)
        if node.regions:
            return self._block(node, inputs)
        if node.op is state.write:
            variable = node.attributes["variable"]
            self.written[variable] = _joined([self.written.get(variable, frozenset()), *inputs])
        return [self._of_outputs(node, inputs)] * len(node.outputs)

    def _of_outputs(self, node: Node, inputs: list[_Causes]) -> _Causes:
        if node.op is state.read:
            return frozenset([node.attributes["variable"]])
        if node.op in (all_reduce, all_gather) and node.attributes["group_size"] == self._replicas:
            return frozenset()
        if node.op is exchange and not node.attributes["scatter"]:
            return (
                frozenset() if node.attributes["group_size"] == self._replicas else _joined(inputs)
            )
        return frozenset([node]) if node.op in (*_OWN, *_PIECES, exchange) else _joined(inputs)

    def _block(self, node: Node, inputs: list[_Causes]) -> list[_Causes]:
        counter = [frozenset[Variable | Node]()] * (node.op is control.repeat)
        carried, before = inputs[len(inputs) - len(node.outputs) :], None
        while carried != before:
            before = carried
            condition = (inputs if node.op is control.if_ else carried)[: _decides(node)]
            results = [self.run(region, counter + carried) for region in node.regions]
            if _decides(node):
                self.conditions[node] = _joined(
                    [self.conditions.get(node, frozenset()), *condition]
                )
            if node.op is control.if_:
                return [_joined([*each, *condition]) for each in zip(*results, strict=True)]
            carried = [_joined([*each, *condition]) for each in zip(carried, *results, strict=True)]
        return carried
