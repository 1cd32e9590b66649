"""Expands `train` blocks into `grad` and the optimiser's arithmetic."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error, nearest
from ipuc.ir.builder import Builder
from ipuc.ir.declarations import Given, Variable
from ipuc.ir.graph import Graph, Module, Node, Op, Region, Value
from ipuc.ops import control, state
from ipuc.ops.arithmetic import detach, to_dtype, widen
from ipuc.ops.creation import zeros
from ipuc.ops.optimizers import OPTIMIZERS, Setting
from ipuc.ops.tensor import Tensor
from ipuc.ops.training import grad, identity_loss, train
from ipuc.transforms.dependence import Dependence
from ipuc.transforms.rewriter import Rewriter, tensors, values_of
from ipuc.transforms.variables import Lifter, variables_under


def expand_training(module: Module) -> Module:
    expander = _Expander(module.variables)
    expanded = module.map_entries(expander.region)
    return replace(expanded, variables=tuple(expander.variables.values()))


def _holds(graph: Graph, op: Op) -> bool:
    return any(node.op is op for node in graph.body.reach())


class _Expander(Rewriter):
    def __init__(self, variables: Sequence[Variable]) -> None:
        super().__init__()
        self.variables = {variable.name: variable for variable in variables}

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        # The loss may depend on variables through the arguments, which only the caller can see.
        if node.callee and _holds(node.callee, train):
            return self.inline(node.callee.body, inputs)
        if node.op is not train:
            return super().node(node, inputs)
        body = _MarkFinder(self.builder, self.values).region(node.regions[0])
        with self.builder.at(node.span):
            arguments = node.arguments(tensors(self.builder, inputs))
            firsts = tensors(self.builder, control.carried(inputs, node))
            step = _Step(self.builder, self.variables, _with_loss(body), arguments)
            return values_of(step.build(firsts))


class _MarkFinder(Rewriter):
    """Brings each `identity_loss` out of the calls that hold it."""

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is train:
            raise Error("a `train` block cannot be inside another", node.span)
        if node.callee and (_holds(node.callee, identity_loss) or _holds(node.callee, train)):
            return self.inline(node.callee.body, inputs)
        return super().node(node, inputs)


def _with_loss(body: Region) -> Region:
    """The body, with its loss as a last result."""
    marks = [node for node in body.nodes if node.op is identity_loss]
    if not marks:
        hint = "mark it with identity_loss(loss), outside any inner block"
        raise Error("this `train` block has no loss", hint=hint)
    (loss,) = marks[-1].outputs
    if loss.type.size != 1:
        message = f"the last `identity_loss` must give one number, but gives {loss.type}"
        raise Error(message, marks[-1].span, hint='use reduction="mean" or "sum"')
    leading = Dependence(gradients=True).upstream(body.nodes, [loss])
    for node in body.nodes:
        inner = (each for region in node.regions for each in region.walk())
        mark = next((each for each in (node, *inner) if each.op is identity_loss), None)
        if mark and leading.isdisjoint(node.outputs):
            hint = "add the losses up, and mark their sum"
            error = Error("this loss does not lead into the last one", mark.span, hint=hint)
            raise error.note("only this one would be trained on", marks[-1].span)
    return replace(body, results=(*body.results, loss))


class _Step:
    """One `train` block's expansion."""

    def __init__(
        self,
        builder: Builder,
        variables: dict[str, Variable],
        body: Region,
        arguments: dict[str, Any],
    ) -> None:
        self.builder, self.variables, self.body, self.arguments = (
            builder,
            variables,
            body,
            arguments,
        )
        self.read = [each for each in variables_under(body, state.read) if each.type.dtype.is_float]
        inside, self.outside = self._reached_variables()
        self.trained = self._choose(inside | self.outside)

    def _reached_variables(self) -> tuple[set[Variable], set[Variable]]:
        """Those that the loss depends on through the body, and through values from before it."""
        dependence = Dependence(gradients=True)
        lifted = Lifter().entry(self.body)
        reached = dependence.upstream(lifted.nodes, lifted.results[-1:])
        reads = [node for node in lifted.nodes if node.op is state.read]
        inside = {node.attributes["variable"] for node in reads if node.outputs[0] in reached}
        captured = [value for value in self.body.captures if value in reached]
        if not captured:
            return inside, set()
        scratch, earlier = Builder(), Region((), tuple(self.builder.nodes), ())
        candidates = variables_under(earlier, state.read)
        now = values_of(state.read.apply(scratch, variable)[0] for variable in candidates)
        lifted = Lifter().entry(Region((), (*earlier.nodes, *scratch.nodes), (*now, *captured)))
        leaves = lifted.results[: len(now)]
        reached = dependence.upstream(lifted.nodes, lifted.results[len(now) :], set(leaves))
        return inside, {
            each for each, leaf in zip(candidates, leaves, strict=True) if leaf in reached
        }

    def _choose(self, reached: set[Variable]) -> list[Variable]:
        free = [each for each in self.variables.values() if each.kind == "var"]
        free = [each for each in free if each.type.dtype.is_float]
        chosen = set(free if self.arguments["wrt"] is None else ())
        for item in self.arguments["wrt"] or ():
            name = item.name if isinstance(item, Variable) else item
            matches = [each for each in free if each.name == name]
            if isinstance(item, str):
                matches = matches or [each for each in free if fnmatchcase(each.name, item)]
            if not matches:
                hint = None if name in self.variables else nearest(name, [v.name for v in free])
                raise Error(f"`{name}` in `wrt` is no float `var` that can be trained", hint=hint)
            chosen.update(matches)
        chosen = (chosen & reached) - set(variables_under(self.body, state.write))
        if not chosen:
            hint = "it trains float variables that are not frozen, and that it does not overwrite"
            raise Error("the loss depends on no variable that this block can train", hint=hint)
        return [each for each in free if each in chosen]

    def build(self, firsts: list[Tensor]) -> list[Tensor]:
        name, count = self.arguments["optimizer"], self.arguments["micro_batches"]
        updates = [
            OPTIMIZERS[name](_State(self, variable, name), **self.arguments["settings"])
            for variable in self.trained
        ]
        before = {each: self.value_of(each) for each in self.trained if each in self.outside}
        if count == 1:
            lasts, gradients = self._micro_batch(firsts, before)
        else:
            lasts, gradients = self._accumulated(count, firsts, before)
        for variable, update, gradient in zip(self.trained, updates, gradients, strict=True):
            if count > 1 and self.arguments["reduction"] == "mean":
                gradient = gradient / count
            weight = update(widen(self.value_of(variable)), gradient)
            self.assign(variable, to_dtype(weight, variable.type.dtype))
        return lasts

    def _accumulated(
        self, count: int, firsts: list[Tensor], before: dict[Variable, Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        own = len(firsts)
        totals = []
        for variable in self.trained:
            totals += zeros.apply(
                self.builder, variable.type._replace(dtype=variable.type.dtype.wide)
            )
            totals[-1].value.name = f"{variable.name}.total"

        def trip(_: Tensor, carried: list[Tensor]) -> list[Tensor]:
            lasts, gradients = self._micro_batch(carried[:own], before)
            return lasts + [a + b for a, b in zip(carried[own:], gradients, strict=True)]

        outputs = control.build_repeat(self.builder, count, firsts + totals, trip)
        return outputs[:own], outputs[own:]

    def _micro_batch(
        self, carried: list[Tensor], before: dict[Variable, Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The body's results and the gradients, which reach no further back than its start."""
        for variable in self.read:
            self.assign(variable, self.value_of(variable))
        carried = [detach(each) if each.dtype.is_float else each for each in carried]
        wrt = [*map(self.value_of, self.trained), *before.values()]
        results = Rewriter(self.builder).inline(self.body, values_of(carried))
        *lasts, loss = tensors(self.builder, results)
        found = grad.apply(self.builder, loss, wrt, allow_unused=True)
        gradients = dict(zip(self.trained, found, strict=False))
        for variable, more in zip(before, found[len(self.trained) :], strict=True):
            gradients[variable] += more
        return lasts, [widen(gradient) for gradient in gradients.values()]

    def value_of(self, variable: Variable) -> Tensor:
        return state.read.apply(self.builder, variable)[0]

    def assign(self, variable: Variable, value: Tensor) -> Tensor:
        """Set a variable to a value that no later gradient looks behind."""
        value = detach(value) if value.dtype.is_float else value
        value.value.name = variable.name
        state.write.apply(self.builder, variable, value)
        return value


class _State:
    """An optimiser's state for one variable: frozen variables named `VARIABLE.OPTIMISER.PART`."""

    def __init__(self, step: _Step, variable: Variable, optimizer: str) -> None:
        self._step, self._variable, self._prefix = step, variable, f"{variable.name}.{optimizer}."
        self.dtype = variable.type.dtype.wide

    def read(self, part: str, type: TensorType | None = None) -> Tensor:
        name, type = self._prefix + part, type or TensorType(self.dtype, self._variable.type.shape)
        zero = Given(np.zeros((), type.dtype.numpy))
        fresh = Variable(name, type, "frozen var", zero, self._step.builder.span)
        variable = self._step.variables.setdefault(name, fresh)
        if (variable.type, variable.kind) != (type, "frozen var"):
            message = f"the optimiser needs the name `{name}` for a frozen var of type {type}"
            raise Error(message).note("it is declared here", variable.span)
        return self._step.value_of(variable)

    def write(self, part: str, value: Tensor) -> Tensor:
        return self._step.assign(self._step.variables[self._prefix + part], value)

    def scalar(self, setting: Setting, dtype: DType | None = None) -> Any:
        return to_dtype(setting, dtype or self.dtype) if isinstance(setting, Tensor) else setting
