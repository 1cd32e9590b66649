"""Opens calls and loops, so that a cut can go between the layers inside them."""

from collections.abc import Callable, Sequence

from ipuc.ir.declarations import Variable
from ipuc.ir.graph import Node, Region, Value
from ipuc.ops import control, state
from ipuc.ops.arithmetic import identity
from ipuc.ops.indexing import gather
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import slice_
from ipuc.transforms.rewriter import Rewriter, tensors, values_of
from ipuc.transforms.spreading import may_inline
from ipuc.transforms.variables import variables_under


class Opener(Rewriter):
    """Puts the bodies of some graphs in the place of their calls."""

    def __init__(self, opens: Callable[[Node], bool]) -> None:
        super().__init__()
        self._opens = opens

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if not (node.callee and may_inline(node.callee) and self._opens(node)):
            return super().node(node, inputs)
        # A gradient may be taken with respect to a result, which must be a value of its own.
        results = tensors(self.builder, self.inline(node.callee.body, inputs))
        return values_of(map(identity, results))


def some_trips(outer: Rewriter, loop: Node, trips: range, firsts: list[Tensor]) -> list[Tensor]:
    """A loop for these trips alone. It sees only their slice of each variable that they index."""
    builder, counter = outer.builder, control.COUNTER
    body = Opener(lambda call: any(v.type == counter for v in call.inputs)).region(loop.regions[0])
    stacked = _stacked_in(body, loop.attributes["count"])
    slices = {
        variable: slice_(state.read.apply(builder, variable)[0], trips.start, trips.stop)
        for variable in dict.fromkeys(stacked.values())
    }

    def trip(number: Tensor, carried: list[Tensor]) -> list[Tensor]:
        slicer = _Slicer(outer, {node: slices[each] for node, each in stacked.items()}, number)
        arguments = values_of([number + trips.start if trips.start else number, *carried])
        return tensors(builder, slicer.inline(body, arguments))

    return control.build_repeat(builder, len(trips), firsts, trip)


def _stacked_in(body: Region, count: int) -> dict[Node, Variable]:
    """The nodes that pick a trip's own layer from a variable that the loop leaves alone."""
    written = variables_under(body, state.write)
    read = {n.outputs[0]: n.attributes["variable"] for n in body.walk() if n.op is state.read}
    return {
        node: variable
        for node in body.walk()
        if node.op is gather and node.inputs[1] is body.parameters[0]
        if (variable := read.get(node.inputs[0])) and variable not in written
        if node.attributes["axis"] == 0 and variable.type.shape[0] >= count
    }


class _Slicer(Rewriter):
    def __init__(self, outer: Rewriter, slices: dict[Node, Tensor], number: Tensor) -> None:
        super().__init__(outer.builder, outer.values)
        self._slices, self._number = slices, number

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node in self._slices:
            return [gather(self._slices[node], self._number).value]
        return super().node(node, inputs)
