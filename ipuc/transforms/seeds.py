"""Gives each draw of random numbers an explicit seed, so that all of them are pure functions.

Draws are numbered in the order of the program, from run to run. A draw's seed is its number plus
a hash of `random.seed`, as 64 bits. That number is arithmetic on the counters of the loops around
it, so no draw waits for another, and one that is repeated or moved stays the same.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error
from ipuc.ir.builder import Builder
from ipuc.ir.declarations import Given, Variable
from ipuc.ir.graph import Graph, Module, Node, Region, Value
from ipuc.ops import control, state
from ipuc.ops.arithmetic import cast
from ipuc.ops.collectives import replica_index
from ipuc.ops.definition import Composite
from ipuc.ops.logic import bitcast
from ipuc.ops.random import SEED, random_bits, random_seed
from ipuc.ops.tensor import Tensor
from ipuc.transforms.rewriter import Rewriter

_NUMBER = TensorType(DType.u64)
_REPLICAS_APART = 0x9E3779B97F4A7C15
"""2**64 over the golden ratio, whose multiples stay as far apart as any can."""


def assign_seeds(module: Module) -> Module:
    """The module without `random_seed`. Its `train` blocks must have been expanded."""
    census = _Census()
    for graph in module.subgraphs:
        if graph.gradient and (
            census.of_region(graph.body) or census.of_region(graph.gradient.body)
        ):
            message = f"`{graph.name}` names its gradient, so neither can draw without a seed"
            raise Error(message, graph.span, hint="pass `random_seed()` to it as an argument")
    if not any(census.of_region(entry.body) for entry in module.entries):
        return module
    variables = {variable.name: variable for variable in module.variables}
    seed = _state(variables, "random.seed", SEED)
    draws = _state(variables, "random.draws", _NUMBER)
    seeded = module.map_entries(_Seeder(census, seed, draws, module.replicas).entry)
    return replace(seeded, variables=tuple(variables.values()), has_fixed_replicas=True)


def _state(variables: dict[str, Variable], name: str, type: TensorType) -> Variable:
    """The variable of this name, which a program may declare itself to give it a value."""
    zero = Given(np.zeros((), type.dtype.numpy))
    variable = variables.setdefault(name, Variable(name, type, "frozen var", zero))
    if (variable.type, variable.kind) != (type, "frozen var"):
        message = f"random ops need the name `{name}` for a frozen var of type {type}"
        raise Error(message, variable.span)
    return variable


class _Census:
    """How many numbers each part of a program takes for its draws."""

    def __init__(self) -> None:
        self._counts: dict[Region, int] = {}
        self._parts: dict[Node, Region] = {}

    def of_region(self, region: Region) -> int:
        if region not in self._counts:
            self._counts[region] = sum(map(self.of_node, region.nodes))
        return self._counts[region]

    def of_node(self, node: Node) -> int:
        if not node.effectful:
            return 0
        if node.op is random_seed:
            return 1
        if node.callee:
            return self.of_region(node.callee.body)
        if isinstance(node.op, Composite):
            return self.of_region(self.parts(node, node.op))
        most = max(map(self.of_region, node.regions), default=0)
        if node.op is control.while_:
            return min(most, 1)
        # Even a loop of no trips has draws to replace.
        return most * max(node.attributes["count"], 1) if node.op is control.repeat else most

    def parts(self, node: Node, op: Composite) -> Region:
        if node not in self._parts:
            builder, inputs = Builder(), [value.fresh() for value in node.inputs]
            self._parts[node] = builder.region(
                inputs, lambda: op.expand_node(builder, node, inputs)
            )
        return self._parts[node]


class _Seeder(Rewriter):
    def __init__(self, census: _Census, seed: Variable, draws: Variable, replicas: int) -> None:
        super().__init__()
        self._replicas = replicas
        self._census, self._seed, self._draws = census, seed, draws
        self._graphs: dict[Graph, Graph] = {}
        self._firsts: list[tuple[Tensor, int]] = []
        """For each open region, its first draw's seed and how many numbers it has taken since."""

    def entry(self, region: Region) -> Region:
        builder, count = self.builder, self._census.of_region(region)

        def fill() -> list[Value]:
            seed, draws = (state.read.apply(builder, each)[0] for each in (self._seed, self._draws))
            state.write.apply(builder, self._draws, _plus(draws, count))
            first = _hashed(seed) + draws
            if self._replicas > 1:
                (replica,) = replica_index.apply(builder)
                first += cast(replica, DType.u64) * _REPLICAS_APART
            return self._from(first, region, ())

        return builder.region((), fill) if count else region

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        count = self._census.of_node(node)
        if not count:
            return super().node(node, inputs)
        if isinstance(node.op, Composite):
            return self.inline(self._census.parts(node, node.op), inputs)
        start, taken = self._firsts.pop()
        self._firsts.append((start, taken + count))
        first = _plus(start, taken)
        if node.op is random_seed:
            return [_as_seed(first).value]
        if node.callee:
            graph = self._seeded(node.callee)
            return self.builder.add(node.op, [*inputs, first.value], {"graph": graph})
        if node.op is control.while_:
            return self._while(node, inputs, first)
        regions = [self._block(node, region, first) for region in node.regions]
        return self.builder.add(node.op, inputs, node.attributes, regions)

    def _from(self, first: Tensor, region: Region, arguments: Sequence[Value]) -> list[Value]:
        """Rewrite a region's nodes, with seeds that count from `first`."""
        first.value.name = first.value.name or "draw"
        self._firsts.append((first, 0))
        results = self.inline(region, arguments)
        self._firsts.pop()
        return results

    def _seeded(self, graph: Graph) -> Graph:
        """The graph with one more parameter, for its first draw."""
        if graph not in self._graphs:
            own, first = [value.fresh() for value in graph.body.parameters], Value(_NUMBER)
            body = self.builder.region(
                [*own, first], lambda: self._from(Tensor(self.builder, first), graph.body, own)
            )
            self._graphs[graph] = replace(graph, body=body)
        return self._graphs[graph]

    def _block(self, node: Node, region: Region, first: Tensor) -> Region:
        own = [value.fresh() for value in region.parameters]

        def fill() -> list[Value]:
            if node.op is not control.repeat:
                return self._from(first, region, own)
            trip = cast(Tensor(self.builder, own[0]), DType.u64)
            return self._from(first + trip * (self._census.of_region(region) % 2**64), region, own)

        return self.builder.region(own, fill)

    def _while(self, node: Node, inputs: list[Value], first: Tensor) -> Sequence[Value]:
        """Its trips cannot be counted beforehand, so it hashes one number and counts from there."""
        (region,), current = node.regions, Tensor(self.builder, Value(_NUMBER))
        own = [value.fresh() for value in region.parameters]

        def fill() -> list[Value]:
            results = self._from(current, region, own)
            return [*results, _plus(current, self._census.of_region(region)).value]

        inputs = [*inputs, _hashed(_as_seed(first)).value]
        body = self.builder.region([*own, current.value], fill)
        return self.builder.add(node.op, inputs, node.attributes, [body])[:-1]


def _plus(number: Tensor, count: int) -> Tensor:
    return number + count % 2**64 if count else number


def _as_seed(number: Tensor) -> Tensor:
    seed = bitcast(number, SEED.dtype)
    seed.value.name = "seed"
    return seed


def _hashed(seed: Tensor) -> Tensor:
    """A number that is far from those of similar seeds, so that their draws never meet."""
    return bitcast(random_bits(SEED, seed), DType.u64)
