"""Expands `train` blocks into `grad` and the optimiser's arithmetic."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ipuc.dtypes import TensorType
from ipuc.errors import Error
from ipuc.ir.declarations import Variable
from ipuc.ir.graph import Graph, Module, Node, Op, Region, Value
from ipuc.ops import control, state
from ipuc.ops.arithmetic import detach, to_dtype, widen
from ipuc.ops.creation import zeros
from ipuc.ops.optimizers import OPTIMIZERS, Setting, Update, clipped
from ipuc.ops.placement import ipu_copy, place_of
from ipuc.ops.tensor import Tensor
from ipuc.ops.training import grad, identity_loss, train
from ipuc.transforms.cuts import Cut, refuse_cut_paths
from ipuc.transforms.loss_scaling import LossScale, all_finite
from ipuc.transforms.rewriter import Rewriter, tensors, values_of
from ipuc.transforms.sharing import Sharing
from ipuc.transforms.trainable import behind_loss, behind_values, grouped, named_in, with_loss
from ipuc.transforms.training_state import OptimizerState, Store
from ipuc.transforms.variables import variables_under


def expand_training(module: Module) -> Module:
    expander = _Expander(module)
    expanded = module.map_entries(expander.region)
    variables = tuple(expander.store.variables.values())
    is_fixed = module.has_fixed_replicas or any(_holds(entry, train) for entry in module.entries)
    return replace(expanded, variables=variables, has_fixed_replicas=is_fixed)


def _holds(graph: Graph, op: Op) -> bool:
    return any(node.op is op for node in graph.body.reach())


class _Expander(Rewriter):
    def __init__(self, module: Module) -> None:
        super().__init__()
        self.store, self._replicas = Store(self.builder, module.variables), module.replicas
        self._around: list[Node] = []
        """The nodes before the open region, as far back as the start of the innermost loop."""
        self._loops: list[tuple[Node, list[Value], list[Node]]] = []
        """Each open loop, with its inputs and the nodes before it. The innermost is first."""

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        # The loss may depend on variables through the arguments, which only the caller can see.
        if node.callee and _holds(node.callee, train):
            for value, parameter in zip(inputs, node.callee.body.parameters, strict=True):
                value.name = value.name or parameter.name
            return self.inline(node.callee.body, inputs)
        if not node.regions:
            return super().node(node, inputs)
        earlier = [*self._around, *self.builder.nodes]
        if node.op is train:
            return self._train(node, inputs, earlier)
        outer = self._around, self._loops
        if node.op is control.if_:
            self._around = earlier
        else:
            self._around, self._loops = [], [(node, inputs, earlier), *self._loops]
        regions = self.open_regions(node, inputs)
        self._around, self._loops = outer
        return self.builder.add(node.op, inputs, node.attributes, regions)

    def _train(self, node: Node, inputs: list[Value], earlier: list[Node]) -> list[Value]:
        body = _MarkFinder(self.builder, self.values).region(node.regions[0])
        with self.builder.at(node.span):
            arguments = node.arguments(tensors(self.builder, inputs))
            firsts = tensors(self.builder, control.carried(inputs, node))
            sharing = Sharing(self._replicas, arguments["shard_state"])
            step = _Step(self.store, sharing, with_loss(body), arguments, firsts)
            step.choose_weights(earlier, [self._cut(*loop) for loop in self._loops])
            return values_of(step.build())

    def _cut(self, loop: Node, inputs: list[Value], earlier: list[Node]) -> Cut:
        parameters = [self[each] for each in control.carried(loop.regions[0].parameters, loop)]
        firsts = dict(zip(parameters, control.carried(inputs, loop), strict=True))
        return Cut(earlier, firsts, "comes from before a loop around this block")


class _MarkFinder(Rewriter):
    """Brings each `identity_loss` out of the calls that hold it."""

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is train:
            raise Error("a `train` block cannot be inside another", node.span)
        if node.callee and (_holds(node.callee, identity_loss) or _holds(node.callee, train)):
            return self.inline(node.callee.body, inputs)
        return super().node(node, inputs)


class _Step:
    """One `train` block's expansion."""

    def __init__(
        self,
        store: Store,
        sharing: Sharing,
        body: Region,
        arguments: dict[str, Any],
        firsts: list[Tensor],
    ) -> None:
        self.store, self.builder, self.sharing = store, store.builder, sharing
        self.body, self.arguments, self.firsts = body, arguments, firsts
        self.count: int = arguments["micro_batches"]
        self.read = [each for each in variables_under(body, state.read) if each.type.dtype.is_float]
        self.written = set(variables_under(body, state.write))
        self.optimizers: Sequence[tuple[str, dict[str, Any]]] = arguments["optimizer"]
        wrts = [settings["wrt"] for _, settings in self.optimizers]
        self.groups = grouped(wrts, [*store.variables.values()])
        scale, interval = arguments["loss_scale"], arguments["growth_interval"]
        self.scale = None if scale is None else LossScale(store, scale, interval)
        self.trained: list[Variable] = []
        self.outside: set[Variable] = set()
        """The variables that the loss depends on through values from before the block."""

    def choose_weights(self, earlier: Sequence[Node], loops: Sequence[Cut]) -> None:
        """`earlier` has the nodes that gradients can reach, inside the innermost of the loops."""
        named = named_in(self.arguments["wrt"], [*self.store.variables.values()])
        weights = [each for each in named if each in self.groups and each not in self.written]
        inside, reached = behind_loss(self.body)
        entering = [value for value in self.body.captures if value in reached]
        pairs = zip(self.body.parameters, self.firsts, strict=True)
        firsts = {parameter: first.value for parameter, first in pairs if parameter in reached}
        if self.count == 1:
            entering += firsts.values()
        else:
            start = Cut(earlier, firsts, "is carried from one micro-batch to the next")
            refuse_cut_paths([start, *loops], list(firsts), weights)
        self.outside, from_before = behind_values(earlier, entering)
        refuse_cut_paths(loops, from_before, weights)
        self.trained = [each for each in weights if each in inside or each in self.outside]
        if not self.trained:
            hint = "it trains float variables that are not frozen, and that it does not overwrite"
            raise Error("the loss depends on no variable that this block can train", hint=hint)

    def build(self) -> list[Tensor]:
        store, count, scale = self.store, self.count, self.scale
        # Prepared first, an update can join the kernel that computes its gradient.
        updates = None if scale else self._updates()
        before = {each: store.read(each) for each in self.trained if each in self.outside}
        changed = self.written.union(self.trained)
        unchanged = {each: store.read(each) for each in self.read if each not in changed}
        if count == 1:
            lasts, gradients = self._micro_batch(self.firsts, before)
        else:
            lasts, gradients = self._accumulated(before)
        for variable, value in unchanged.items():
            state.write.apply(self.builder, variable, value)  # Later gradients may look for it.
        # The last layers' gradients are ready first.
        pairs = reversed([*zip(self.trained, gradients, strict=True)])
        gradients = [self.sharing.summed(*pair) for pair in pairs][::-1]

        def update() -> None:
            self._apply(updates or self._updates(), self._adjusted(gradients))

        if scale:
            scale.unless_overflowed(self.sharing.everywhere(all_finite(gradients)), update)
        else:
            update()
        return lasts

    def _updates(self) -> list[Update]:
        updates = []
        for variable in self.trained:
            name, settings = self.optimizers[self.groups[variable]]
            own = {key: each for key, each in settings.items() if key not in ("wrt", "clip_norm")}
            is_remote = self.arguments["remote_state"]
            kept = OptimizerState(self.store, variable, name, self.sharing, is_remote)
            updates.append(OPTIMIZERS[name](kept, **own))
        return updates

    def _adjusted(self, gradients: list[Tensor]) -> dict[Variable, Tensor]:
        """The gradients as the optimisers take them: unscaled, averaged and clipped."""
        if self.scale:
            gradients = [*map(self.scale.unscaled, gradients)]
        batches = self.count * self.sharing.replicas
        if batches > 1 and self.arguments["reduction"] == "mean":
            gradients = [gradient / batches for gradient in gradients]
        found = dict(zip(self.trained, gradients, strict=True))

        def clip(members: list[Variable], most: Setting | None) -> None:
            if members and most is not None:
                own = {member: found[member] for member in members}
                scaled = clipped([*own.values()], self.sharing.norm(own), most)
                found.update(zip(members, scaled, strict=True))

        for group, (_, settings) in enumerate(self.optimizers):
            clip([each for each in found if self.groups[each] == group], settings["clip_norm"])
        clip(self.trained, self.arguments["clip_norm"])
        return found

    def _apply(self, updates: list[Update], gradients: dict[Variable, Tensor]) -> None:
        for update, (variable, gradient) in zip(updates, gradients.items(), strict=True):
            part = update(widen(self.sharing.part(variable, self.store.read(variable))), gradient)
            weight = self.sharing.whole(variable, to_dtype(part, variable.type.dtype))
            self.store.write(variable, weight)

    def _accumulated(self, before: dict[Variable, Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        own = len(self.firsts)
        totals = []
        for variable in self.trained:
            wide = TensorType(variable.type.dtype.wide, variable.type.shape)
            totals += zeros.apply(self.builder, wide)
            totals[-1].value.name = f"{variable.name}.total"

        def trip(_: Tensor, carried: list[Tensor]) -> list[Tensor]:
            constants = [detach(each) if each.dtype.is_float else each for each in carried[:own]]
            lasts, gradients = self._micro_batch(constants, before)
            return lasts + [a + b for a, b in zip(carried[own:], gradients, strict=True)]

        is_placed = any(place_of(node.marks) or node.op is ipu_copy for node in self.body.reach())
        schedule = {"schedule": self.arguments["schedule"]} if is_placed else {}
        firsts = self.firsts + totals
        outputs = control.build_repeat(self.builder, self.count, firsts, trip, **schedule)
        return outputs[:own], outputs[own:]

    def _micro_batch(
        self, carried: list[Tensor], before: dict[Variable, Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The body's results, and the gradients through it and through values from before it."""
        # Each variable gets a value of its own, so that no path to it is counted twice.
        for variable in dict.fromkeys([*self.read, *self.trained]):
            self.store.write(variable, self.store.read(variable))
        wrt = [*map(self.store.read, self.trained), *before.values()]
        results = Rewriter(self.builder).inline(self.body, values_of(carried))
        *lasts, loss = tensors(self.builder, results)
        seed = self.scale and self.scale.seed(loss)
        found = grad.apply(self.builder, loss, wrt, seed, allow_unused=True)
        gradients = dict(zip(self.trained, found, strict=False))
        for variable, more in zip(before, found[len(self.trained) :], strict=True):
            gradients[variable] += more
        return lasts, [widen(gradient) for gradient in gradients.values()]
