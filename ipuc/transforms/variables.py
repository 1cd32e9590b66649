"""Turns variables into values: an entry reads them first and writes them last.

In between they are arguments of calls and are carried by blocks, like any other value, so no later
pass has to know of them.
"""

from collections.abc import Sequence
from dataclasses import replace

from ipuc.ir.declarations import Variable
from ipuc.ir.graph import Graph, Module, Node, Op, Region, Value
from ipuc.ops import state
from ipuc.ops.tensor import Tensor
from ipuc.transforms.rewriter import Rewriter


def lift_variables(module: Module) -> Module:
    return module.map_entries(Lifter().entry)


def variables_under(region: Region, *ops: Op) -> list[Variable]:
    """The variables that these ops touch in a region, or in what it calls."""
    return list(dict.fromkeys(n.attributes["variable"] for n in region.reach() if n.op in ops))


class Lifter(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._current: dict[Variable, Value] = {}
        self._graphs: dict[Graph, tuple[Graph, list[Variable], list[Variable]]] = {}

    def entry(self, region: Region) -> Region:
        builder = self.builder

        def fill() -> list[Value]:
            for variable in variables_under(region, state.read, state.write):
                with builder.at(variable.span):
                    self._current[variable] = state.read.apply(builder, variable)[0].value
                self._current[variable].name = variable.name
            results = self.inline(region, region.parameters)
            for variable in variables_under(region, state.write):
                with builder.at(variable.span):
                    state.write.apply(builder, variable, Tensor(builder, self._current[variable]))
            return results

        return builder.region(region.parameters, fill)

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is state.read:
            return [self._current[node.attributes["variable"]]]
        if node.op is state.write:
            self._current[node.attributes["variable"]] = inputs[0]
            return []
        if node.callee:
            graph, given, written = self._lifted(node.callee)
            attributes, regions = {"graph": graph}, []
        elif node.regions:
            found = (variables_under(region, state.write) for region in node.regions)
            given = written = list(dict.fromkeys(each for some in found for each in some))
            attributes = dict(node.attributes)
            regions = [self._passing(region, given, written) for region in node.regions]
        else:
            return super().node(node, inputs)
        inputs += [self._current[variable] for variable in given]
        outputs = self.builder.add(node.op, inputs, attributes, regions)
        for variable, value in zip(written, outputs[len(node.outputs) :], strict=True):
            self._current[variable], value.name = value, variable.name
        return outputs[: len(node.outputs)]

    def _lifted(self, graph: Graph) -> tuple[Graph, list[Variable], list[Variable]]:
        if graph not in self._graphs:
            given = variables_under(graph.body, state.read, state.write)
            written = variables_under(graph.body, state.write)
            lifted = replace(graph, body=self._passing(graph.body, given, written))
            self._graphs[graph] = lifted, given, written
        return self._graphs[graph]

    def _passing(self, region: Region, given: list[Variable], written: list[Variable]) -> Region:
        """The region with a parameter for each given variable, and a result for each written."""
        own = [value.fresh() for value in region.parameters]
        added = {variable: Value(variable.type, variable.name) for variable in given}
        outer, self._current = self._current, self._current | added

        def fill() -> list[Value]:
            results = self.inline(region, own)
            return results + [self._current[variable] for variable in written]

        lifted = self.builder.region([*own, *added.values()], fill)
        self._current = outer
        return lifted
