"""Makes a program stop at the op that makes its first NaN or infinity."""

from collections.abc import Sequence

from ipuc.errors import GradientSpan, Span
from ipuc.ir.graph import Module, Node, Value
from ipuc.ops import state
from ipuc.ops.arithmetic import add
from ipuc.ops.definition import (
    Composite,
    Definition,
    HostCall,
    Primitive,
    composite,
    is_elementwise,
)
from ipuc.ops.logic import demand, isfinite, isinf, isnan
from ipuc.ops.reductions import any_
from ipuc.ops.tensor import Tensor
from ipuc.ops.training import train
from ipuc.transforms.autodiff import autodiff
from ipuc.transforms.rewriter import ThroughCalls, tensors, values_of


def with_traps(module: Module) -> Module:
    """A gradient's rule may use infinities itself, so only what it gives is looked at.

    Under a loss scale, gradients are meant to overflow at times, and are left alone.
    """
    blocks = (node for entry in module.entries for node in entry.body.reach() if node.op is train)
    scaled = {node.span for node in blocks if node.attributes["loss_scale"] is not None}
    guarded = module if scaled else module.map_entries(_Guard().region)
    return autodiff(guarded).map_entries(_Trapper(scaled).region)


@composite(callable=False)
def _guarded(x: Tensor, op: str) -> Tensor:
    return x


@_guarded.differentiates
def _(g: Tensor, y: Tensor, x: Tensor, op: str) -> Tensor:
    demand(isfinite(g), g, f"the gradient of `{op}` made {{}}")
    return g


def _name(node: Node) -> str:
    assert isinstance(node.op, Definition)
    return node.op.symbol or node.op.name


class _Guard(ThroughCalls):
    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if isinstance(node.op, Primitive | Composite):
            operands = tensors(self.builder, inputs)
            inputs = values_of(
                _guarded(x, _name(node)) if x.dtype.has_gradient else x for x in operands
            )
        return super().node(node, inputs)


class _Trapper(ThroughCalls):
    def __init__(self, scaled: set[Span | None]) -> None:
        super().__init__()
        self._scaled = scaled

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is _guarded:
            return inputs[:1]
        outputs = super().node(node, inputs)
        results = [x for x in tensors(self.builder, outputs) if x.dtype.has_gradient]
        if node.op in (state.host_load, state.read):
            source = node.attributes.get("stream") or node.attributes["variable"]
            for x in results:  # An infinity that is given may be a mask.
                demand(~isnan(x), x, f"`{source.name}` holds {{}}")
        elif inputs and (culprit := self._culprit(node)):
            operands = [x for x in tensors(self.builder, inputs) if x.dtype.has_gradient]
            is_pointwise = is_elementwise(node)
            for x in results:
                is_fine = isfinite(x)
                for given in map(isinf, operands):
                    is_fine |= isinf(x) & (given if is_pointwise else any_(given))
                demand(is_fine, x, f"{culprit} made {{}}")
        return outputs

    def _culprit(self, node: Node) -> str | None:
        """What to call a node, if it is looked at."""
        if isinstance(node.span, GradientSpan):
            return "a sum of gradients" if node.op is add and not self._scaled else None
        is_work = isinstance(node.op, Primitive | Composite | HostCall)
        return f"`{_name(node)}`" if is_work and node.span not in self._scaled else None
