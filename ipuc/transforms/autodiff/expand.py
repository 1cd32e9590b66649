"""Replaces each `grad` node by a backward sweep over the nodes that come before it."""

from collections.abc import Sequence
from typing import NamedTuple

from ipuc.errors import Error, Span
from ipuc.ir.graph import Graph, Module, Node, Value
from ipuc.ops import control
from ipuc.ops.creation import filled
from ipuc.ops.training import grad
from ipuc.transforms.autodiff.regions import RegionRules
from ipuc.transforms.autodiff.sweep import Sweep
from ipuc.transforms.rewriter import Rewriter, tensors
from ipuc.transforms.spreading import spread_marks


def expand_gradients(module: Module) -> Module:
    return spread_marks(module).map_entries(_Expander().region)


class _Taken(NamedTuple):
    """A gradient that was taken inside a loop."""

    wrt: set[Value]
    reached: set[Value]
    span: Span | None


class _Expander(Rewriter):
    def __init__(self, rules: RegionRules | None = None) -> None:
        super().__init__()
        self._rules = rules or RegionRules()
        self._dependence = self._rules.dependence
        self._enclosing: list[list[Node]] = []
        """The nodes so far of each region around the open one."""
        self._taken: list[_Taken] = []
        self._graphs: dict[Graph, Graph] = {}

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is grad:
            with self.builder.at(node.span):
                return self._differentiate(node, inputs)
        if node.callee:
            return self.builder.add(node.op, inputs, {"graph": self._expanded(node.callee)})
        if not node.regions:
            return super().node(node, inputs)
        earlier = len(self._taken)
        self._enclosing.append(self.builder.nodes)
        regions = self.open_regions(node, inputs)
        self._enclosing.pop()
        outputs = self.builder.add(node.op, inputs, node.attributes, regions)
        if node.op is not control.if_:
            for taken in self._taken[earlier:]:
                self._refuse_history(self.builder.nodes[-1], taken)
        return outputs

    def _expanded(self, graph: Graph) -> Graph:
        if graph not in self._graphs:
            inner = _Expander(self._rules)
            inner._graphs = self._graphs
            self._graphs[graph] = inner.graph(graph)
        return self._graphs[graph]

    def _tape(self) -> list[Node]:
        return [node for nodes in (*self._enclosing, self.builder.nodes) for node in nodes]

    def _differentiate(self, node: Node, inputs: list[Value]) -> list[Value]:
        y, wrt, seed, allow_unused = node.arguments(tensors(self.builder, inputs)).values()
        wrt = [each.value for each in (wrt if isinstance(wrt, tuple) else (wrt,))]
        tape = self._tape()
        if self._enclosing:
            reached = self._dependence.upstream(tape, [y.value])
            self._taken.append(_Taken(set(wrt), reached, node.span))
        sweep = Sweep(self.builder, self._rules, self._dependence.downstream(tape, wrt))

        def fill() -> list[Value]:
            sweep.add(y.value, seed or filled(y, 1))
            sweep.run(tape)
            return [sweep.gradient(value).value for value in wrt]

        backward = sweep.backward(tape, (), fill)
        for nodes in (*self._enclosing, self.builder.nodes):
            nodes[:] = sweep.forward(nodes)
        for position, value in enumerate(wrt):
            if value not in sweep.gradients and value.type.size and not allow_unused:
                name = f"`{value.name}`" if value.name else f"item {position} of `wrt`"
                hint = "`wrt` means the value that a name has now; allow_unused=true gives zeros"
                raise Error(
                    f"no gradient reaches {name}: the result does not depend on it", hint=hint
                )
        self.builder.nodes += backward.nodes
        return list(backward.results)

    def _refuse_history(self, loop: Node, taken: _Taken) -> None:
        """A sweep inside a loop ends at the start of its trip. Nothing may be lost by that."""
        tape = self._tape()[:-1]
        varied = self._dependence.downstream(tape, taken.wrt)
        parameters = control.carried(loop.regions[0].parameters, loop)
        for parameter, sources in zip(
            parameters, self._dependence.sources(loop).of_outputs, strict=True
        ):
            if parameter not in taken.reached:
                continue
            if not varied.isdisjoint(sources):
                name = parameter.name or "x"
                message = (
                    f"this gradient would go back through `{name}` into earlier trips of a loop"
                )
                hint = f"take it after the loop, or use detach({name})"
                raise Error(message, taken.span, hint=hint).note("the loop is here", loop.span)
            taken.reached.update(self._dependence.upstream(tape, sources))
