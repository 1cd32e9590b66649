"""Reduces each entry to few primitives: no calls, no composites, nothing done twice or in vain."""

from collections.abc import Sequence

from ipuc.ir.graph import Module, Node, Region, Value
from ipuc.ops import control
from ipuc.transforms.prune import prune
from ipuc.transforms.rewriter import Rewriter
from ipuc.transforms.simplify.folder import Folder


def simplify(module: Module) -> Module:
    """The module must have been through `autodiff`."""
    return module.map_entries(_simplify_entry)


def _simplify_entry(body: Region) -> Region:
    body = prune(_Simplifier().region(body))
    # Only now can one see which carried values never change.
    while any(_unchanged_slots(node) for node in body.walk() if node.regions):
        body = prune(_Simplifier().region(body))
    return body


def _unchanged_slots(node: Node) -> set[int]:
    slots = set(range(node.op is control.while_, len(node.outputs)))
    for region in node.regions:
        parameters = control.carried(region.parameters, node)
        slots = {slot for slot in slots if region.results[slot] is parameters[slot]}
    return slots


class _Simplifier(Rewriter):
    builder: Folder

    def __init__(self) -> None:
        super().__init__(Folder())

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.callee:
            return self.inline(node.callee.body, inputs)
        if not node.regions:
            return super().node(node, inputs)
        count = node.attributes.get("count")
        condition = None if node.op is control.repeat else self.builder.uniform(inputs[0])
        if count == 0 or (node.op is control.while_ and condition is False):
            return inputs
        if count == 1:
            return self.inline(node.regions[0], [self.builder.fill(control.COUNTER, 0), *inputs])
        if node.op is control.if_ and condition is not None:
            return self.inline(node.regions[0 if condition else 1], inputs[1:])
        return self._block(node, inputs)

    def _block(self, node: Node, inputs: list[Value]) -> list[Value]:
        """The block, without the carried values that it never changes."""
        firsts, unchanged = list(control.carried(inputs, node)), _unchanged_slots(node)
        slots = [slot for slot in range(len(firsts)) if slot not in unchanged]
        regions = [self._region(node, region, firsts, slots) for region in node.regions]
        operands = inputs[: len(inputs) - len(firsts)] + [firsts[slot] for slot in slots]
        outputs = self.builder.add(node.op, operands, node.attributes, regions)
        return _replaced(firsts, slots, outputs)

    def _region(self, node: Node, region: Region, firsts: list[Value], slots: list[int]) -> Region:
        counter = [region.parameters[0].fresh()] if node.op is control.repeat else []
        if counter:
            self.builder.counts(counter[0], node.attributes["count"])
        parameters = control.carried(region.parameters, node)
        own = [parameters[slot].fresh() for slot in slots]

        def fill() -> list[Value]:
            results = self.inline(region, counter + _replaced(firsts, slots, own))
            return [results[slot] for slot in slots]

        return self.builder.region(counter + own, fill)


def _replaced(values: list[Value], slots: list[int], others: Sequence[Value]) -> list[Value]:
    chosen = dict(zip(slots, others, strict=True))
    return [chosen.get(slot, value) for slot, value in enumerate(values)]
