"""Calls, and the blocks that hold regions.

All blocks have one shape. The last inputs are the first values of what the block *carries*: the
names that it overwrites. Each region takes those as its last parameters and gives their next
values as its results, and the node's outputs are their last values.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error
from ipuc.ir.builder import Builder
from ipuc.ir.graph import Attributes, Graph, Inferred, Node, Op, Region, Value
from ipuc.ops.tensor import Tensor

CONDITION = TensorType(DType.bool)
COUNTER = TensorType(DType.i32)
TRIP = "trip"
"""The name of a counter that the compiler made, and that says nothing."""

Schedule = Literal["grouped", "1f1b", "sharded"]


def _types(values: Iterable[Value]) -> tuple[TensorType, ...]:
    return tuple(value.type for value in values)


class Call(Op):
    """Runs the attribute `graph` on the inputs."""

    name = "call"

    def infer(
        self, inputs: Sequence[Value], attributes: Attributes, regions: Sequence[Region]
    ) -> Inferred:
        graph: Graph = attributes["graph"]
        if _types(inputs) != _types(graph.body.parameters):
            raise Error(f"`{graph.name}` takes {graph.body.parameters}, not {inputs}")
        return Inferred(_types(graph.body.results), attributes, graph.body.effectful)


class Block(Op):
    counter: tuple[TensorType, ...] = ()
    """The types of the parameters that come before the carried ones."""
    always_effectful = False

    def infer(
        self, inputs: Sequence[Value], attributes: Attributes, regions: Sequence[Region]
    ) -> Inferred:
        types = _types(regions[0].results)
        fits = _types(inputs[len(inputs) - len(types) :]) == types and all(
            _types(region.parameters) == self.counter + types and _types(region.results) == types
            for region in regions
        )
        if not fits:
            raise Error(f"`{self.name}` changes the type of a value that it carries")
        self.check(inputs, attributes)
        effectful = self.always_effectful or any(region.effectful for region in regions)
        return Inferred(types, attributes, effectful)

    def check(self, inputs: Sequence[Value], attributes: Attributes) -> None:
        """By default, the first input is a condition."""
        if inputs[0].type != CONDITION:
            hint = "use `any` or `all`" if inputs[0].type.dtype is DType.bool else "compare it"
            message = f"the condition of `{self.name}` must be {CONDITION}, not {inputs[0].type}"
            raise Error(message, hint=hint)


class Repeat(Block):
    """Runs its region `count` times. The first parameter counts the trips from 0.

    One with a `schedule` is a `pipeline`, whose trips may overlap.
    """

    name = "repeat"
    counter = (COUNTER,)

    def check(self, inputs: Sequence[Value], attributes: Attributes) -> None:
        most = COUNTER.dtype.limits[1]
        if not 0 <= attributes["count"] <= most:
            name = "pipeline" if "schedule" in attributes else "repeat"
            raise Error(f"`{name}` needs a count from 0 to {most}, not {attributes['count']}")


class While(Block):
    """Runs its region for as long as the first carried value is true."""

    name = "while"


class If(Block):
    """Runs its first region if its first input is true, and its second otherwise."""

    name = "if"


call, repeat, while_, if_ = Call(), Repeat(), While(), If()


def carried(values: Sequence[Value], node: Node) -> tuple[Value, ...]:
    """The part of a block's inputs, or of one of its regions' parameters, that it carries."""
    return tuple(values[len(values) - len(node.outputs) :])


def build_repeat(
    builder: Builder,
    count: int,
    firsts: Sequence[Tensor],
    body: Callable[[Tensor, list[Tensor]], Sequence[Tensor]],
    **attributes: Schedule,
) -> list[Tensor]:
    """Add a loop whose body is a function of the trip's number and the carried values."""
    counter = Tensor(builder, Value(COUNTER, TRIP))
    region = build_region(builder, firsts, lambda state: body(counter, state), counter)
    return add_block(builder, repeat, firsts, {"count": count, **attributes}, region)


def build_while(
    builder: Builder,
    condition: Tensor,
    firsts: Sequence[Tensor],
    body: Callable[[list[Tensor]], Sequence[Tensor]],
) -> list[Tensor]:
    """Add a loop whose body gives the next condition, and then the next carried values."""
    inputs = [condition, *firsts]
    region = build_region(builder, inputs, lambda state: body(state[1:]))
    return add_block(builder, while_, inputs, {}, region)[1:]


def build_region(
    builder: Builder,
    firsts: Sequence[Tensor],
    body: Callable[[list[Tensor]], Sequence[Tensor]],
    *leading: Tensor,
) -> Region:
    """A block's region, from a function of the carried values."""
    state = [Tensor(builder, first.value.fresh()) for first in firsts]
    parameters = [tensor.value for tensor in (*leading, *state)]
    return builder.region(parameters, lambda: [tensor.value for tensor in body(state)])


def add_block(
    builder: Builder, op: Block, inputs: Sequence[Tensor], attributes: Attributes, *regions: Region
) -> list[Tensor]:
    outputs = builder.add(op, [tensor.value for tensor in inputs], attributes, regions)
    return [Tensor(builder, output) for output in outputs]
