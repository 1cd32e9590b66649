"""The gradients of calls and blocks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ipuc.dtypes import TensorType
from ipuc.errors import Error
from ipuc.ir.builder import Builder
from ipuc.ir.graph import Graph, Node, Region, Value
from ipuc.ops import control, state
from ipuc.ops.arithmetic import to_dtype, widen
from ipuc.ops.control import add_block, build_repeat, carried
from ipuc.ops.creation import zeros
from ipuc.ops.indexing import put, take
from ipuc.ops.tensor import Tensor
from ipuc.transforms.autodiff.retracing import TRIPS, retrace
from ipuc.transforms.autodiff.split import Halves, split
from ipuc.transforms.autodiff.sweep import Sweep
from ipuc.transforms.dependence import GradientPaths
from ipuc.transforms.effects import first_effect
from ipuc.transforms.rewriter import Rewriter, tensors, values_of


class _Pair(NamedTuple):
    forward: Graph
    """Gives the graph's results, and then what it keeps."""
    backward: Graph
    """Takes the seeds, and then `needs`."""
    needs: tuple[int, ...]
    """Positions among the forward call's inputs and then its outputs."""


class _Flow(NamedTuple):
    """Where gradients pass through a block."""

    slots: list[int]
    """The positions of the carried values that have one."""
    captures: list[Value]
    """The outer values that get one."""

    def start(self, sweep: Sweep, node: Node) -> list[Tensor]:
        """What the backward block carries at first."""
        seeds = [sweep.gradient(node.outputs[slot]) for slot in self.slots]
        return seeds + [widen(sweep.gradient(value)) for value in self.captures]

    def finish(self, sweep: Sweep, node: Node, outputs: Sequence[Tensor]) -> None:
        """Hand on what the backward block carries at last."""
        for value, total in zip(self.captures, outputs[len(self.slots) :], strict=True):
            sweep.gradients[value] = to_dtype(total, value.type.dtype)
        for slot, gradient in zip(self.slots, outputs, strict=False):
            sweep.add(carried(node.inputs, node)[slot], gradient)


class RegionRules:
    def __init__(self) -> None:
        self.dependence = GradientPaths()
        self._pairs: dict[tuple[Graph, tuple[int, ...], tuple[int, ...]], _Pair] = {}

    def differentiate(self, sweep: Sweep, node: Node) -> Sequence[Node]:
        seeded = [slot for slot, output in enumerate(node.outputs) if output in sweep.gradients]
        sources = self.dependence.sources(node).of_outputs
        reached = {value for slot in seeded for value in sources[slot]} & sweep.varied
        before = Builder(node.span)
        before.marks = node.marks
        if not reached:
            return [node]
        if node.callee and node.callee.gradient:
            _call_named_gradient(sweep, node, node.callee.gradient)
            return [node]
        if node.callee:
            wanted = [place for place, value in enumerate(node.inputs) if value in reached]
            return [self._call(sweep, node, tuple(seeded), tuple(wanted))]
        inputs = carried(node.inputs, node)
        slots = self.dependence.needed_slots(node, seeded)
        slots = [
            s for s in slots if inputs[s] in reached or not sweep.varied.isdisjoint(sources[s])
        ]
        captured = dict.fromkeys(value for region in node.regions for value in region.captures)
        flow = _Flow(slots, [value for value in captured if value in reached])
        rule = {control.repeat: self._repeat, control.if_: self._if, control.while_: self._while}
        forward = rule[node.op](sweep, node, flow, before)  # type: ignore[index]
        return [*before.nodes, forward]

    def _call(
        self, sweep: Sweep, node: Node, seeded: tuple[int, ...], wanted: tuple[int, ...]
    ) -> Node:
        """As in PopXL: a forward graph with extra outputs, and a backward graph that takes them."""
        key = node.attributes["graph"], seeded, wanted
        if key not in self._pairs:
            self._pairs[key] = self._split_graph(*key)
        forward, backward, needs = self._pairs[key]
        kept = [value.fresh() for value in forward.body.results[len(node.outputs) :]]
        at_hand = (*node.inputs, *node.outputs, *kept)
        seeds = [sweep.gradients[node.outputs[slot]].value for slot in seeded]
        arguments = [*seeds, *(at_hand[position] for position in needs)]
        found = sweep.builder.add(control.call, arguments, {"graph": backward})
        for position, gradient in zip(wanted, found, strict=True):
            sweep.add(node.inputs[position], Tensor(sweep.builder, gradient))
        return replace(node, attributes={"graph": forward}, outputs=(*node.outputs, *kept))

    def _split_graph(self, graph: Graph, seeded: tuple[int, ...], wanted: tuple[int, ...]) -> _Pair:
        body = graph.body
        parameters = [body.parameters[position] for position in wanted]
        forward, backward, residuals = split(
            self, body, seeded=seeded, wanted=parameters, varied=parameters, known=body.parameters
        )
        extra = [value for value in residuals if value not in body.results]
        forward = replace(forward, results=(*body.results, *extra))
        at_hand = (*forward.parameters, *forward.results)
        closed = replace(backward, parameters=(*backward.parameters, *backward.captures))
        return _Pair(
            Graph(f"{graph.name}.forward", Rewriter().region(forward), graph.span),
            Graph(f"{graph.name}.backward", Rewriter().region(closed), graph.span),
            tuple(map(at_hand.index, backward.captures)),
        )

    def _split_block(
        self, node: Node, region: Region, flow: _Flow, known: Sequence[Value]
    ) -> Halves:
        parameters = [carried(region.parameters, node)[slot] for slot in flow.slots]
        return split(
            self,
            region,
            seeded=flow.slots,
            wanted=parameters,
            totals=flow.captures,
            varied=[*parameters, *flow.captures],
            known=known,
            is_repeated=node.op is control.repeat,
        )

    def _repeat(self, sweep: Sweep, node: Node, flow: _Flow, before: Builder) -> Node:
        """The loop stashes what it keeps at each trip, and a second loop reads that backward."""
        (region,), count, builder = node.regions, node.attributes["count"], sweep.builder
        counter = region.parameters[0]
        forward, backward, residuals = self._split_block(node, region, flow, known=[counter])
        stashes = [
            Value(TensorType(v.type.dtype, (count, *v.type.shape)), f"{v.name or 'kept'}.stash")
            for v in residuals
        ]
        stashing, parameters = Builder(node.span), [stash.fresh() for stash in stashes]
        filled = [
            put(*tensors(stashing, (stash, counter, value))).value
            for stash, value in zip(parameters, residuals, strict=True)
        ]
        body = _extended(forward, parameters, stashing.nodes, filled)

        def trip_back(trip: Tensor, gradients: list[Tensor]) -> list[Tensor]:
            turn = count - 1 - trip
            kept = values_of(take(stash, turn) for stash in tensors(builder, stashes))
            values = {counter: turn.value, **dict(zip(residuals, kept, strict=True))}
            return tensors(
                builder, Rewriter(builder, values).inline(backward, values_of(gradients))
            )

        flow.finish(sweep, node, build_repeat(builder, count, flow.start(sweep, node), trip_back))
        return _carrying(node, before, stashes, [body])

    def _if(self, sweep: Sweep, node: Node, flow: _Flow, before: Builder) -> Node:
        """Each branch hands out what it keeps, and passes the other's zeros through."""
        builder, inputs = sweep.builder, carried(node.inputs, node)
        halves = [self._split_block(node, each, flow, each.parameters) for each in node.regions]
        kept = {value: value.fresh() for half in halves for value in half.residuals}
        forwards, backwards = [], []
        for forward, backward, residuals in halves:
            passed = {value: value.fresh() for value in kept}
            results = [value if value in residuals else passed[value] for value in kept]
            forwards.append(_extended(forward, list(passed.values()), [], results))
            values = kept | dict(zip(forward.parameters, inputs, strict=True))
            backwards.append(Rewriter(builder, values).region(backward))
        operands = [Tensor(builder, node.inputs[0]), *flow.start(sweep, node)]
        flow.finish(sweep, node, add_block(builder, control.if_, operands, {}, *backwards))
        return _carrying(node, before, list(kept.values()), forwards)

    def _while(self, sweep: Sweep, node: Node, flow: _Flow, before: Builder) -> Node:
        """The loop counts its trips, and each is then reached anew."""
        (region,), builder = node.regions, sweep.builder
        if effect := first_effect(node):
            is_transfer = effect.op in (state.host_load, state.host_store)
            culprit = "a transfer" if is_transfer else f"`{effect.op}`"
            message = f"a gradient through `while` runs its body again, which {culprit} forbids"
            error = Error(message, effect.span, hint="use `repeat`, with an `if` inside it")
            raise error.note("the loop is here", node.span)
        forward, backward, _ = self._split_block(node, region, flow, known=())
        counting, so_far, trips = Builder(node.span), Value(TRIPS, "trips"), Value(TRIPS, "trips")
        one_more = (Tensor(counting, so_far) + 1).value

        def trip(current: list[Tensor]) -> list[Tensor]:
            return tensors(builder, Rewriter(builder).inline(region, values_of(current)))

        def trip_back(reached: list[Tensor], gradients: list[Tensor]) -> list[Tensor]:
            rewriter = Rewriter(builder)
            rewriter.inline(forward, values_of(reached))
            return tensors(builder, rewriter.inline(backward, values_of(gradients)))

        count, *firsts = tensors(builder, (trips, *node.inputs))
        gradients = retrace(count, firsts, trip, flow.start(sweep, node), trip_back)
        flow.finish(sweep, node, gradients)
        body = _extended(region, [so_far], counting.nodes, [one_more])
        return _carrying(node, before, [trips], [body])


def _call_named_gradient(sweep: Sweep, node: Node, gradient: Graph) -> None:
    seeds = [sweep.gradient(each).value for each in node.outputs if each.type.dtype.has_gradient]
    found = sweep.builder.add(control.call, [*node.inputs, *seeds], {"graph": gradient})
    floats = [each for each in node.inputs if each.type.dtype.has_gradient]
    for value, each in zip(floats, tensors(sweep.builder, found), strict=True):
        sweep.add(value, each)


def _extended(
    region: Region, parameters: list[Value], nodes: list[Node], results: list[Value]
) -> Region:
    return Region(
        (*region.parameters, *parameters), (*region.nodes, *nodes), (*region.results, *results)
    )


def _carrying(node: Node, before: Builder, outputs: list[Value], regions: list[Region]) -> Node:
    """A block that carries more values. They start as zeros, which `before` builds."""
    firsts = [zeros.apply(before, output.type)[0].value for output in outputs]
    inputs = (*node.inputs, *firsts)
    return replace(node, inputs=inputs, outputs=(*node.outputs, *outputs), regions=tuple(regions))
