"""Makes a program stop at the op that makes its first NaN or infinity."""

from collections.abc import Sequence

from ipuc.errors import GradientSpan
from ipuc.ir.graph import Module, Node, Value
from ipuc.ops import state
from ipuc.ops.definition import Composite, Definition, HostCall, Primitive, composite
from ipuc.ops.logic import demand, isfinite, isinf, isnan
from ipuc.ops.reductions import any_
from ipuc.ops.tensor import Tensor
from ipuc.transforms.autodiff import autodiff
from ipuc.transforms.rewriter import ThroughCalls, tensors, values_of


def with_traps(module: Module) -> Module:
    """A gradient's rule may use infinities itself, so only what it gives is looked at."""
    return autodiff(module.map_entries(_Guard().region)).map_entries(_Trapper().region)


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


def _computes(node: Node) -> bool:
    is_forward = not isinstance(node.span, GradientSpan)
    return is_forward and isinstance(node.op, Primitive | Composite | HostCall)


class _Trapper(ThroughCalls):
    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is _guarded:
            return inputs[:1]
        outputs = super().node(node, inputs)
        results = [x for x in tensors(self.builder, outputs) if x.dtype.has_gradient]
        if node.op in (state.host_load, state.read):
            source = node.attributes.get("stream") or node.attributes["variable"]
            for x in results:  # An infinity that is given may be a mask.
                demand(~isnan(x), x, f"`{source.name}` holds {{}}")
        elif inputs and _computes(node):
            self._check(node, results, tensors(self.builder, inputs))
        return outputs

    def _check(self, node: Node, results: list[Tensor], operands: list[Tensor]) -> None:
        for x in results:
            is_fine = isfinite(x)
            for operand in (each for each in operands if each.dtype.has_gradient):
                is_fine |= isinf(x) & any_(isinf(operand))
            demand(is_fine, x, f"`{_name(node)}` made {{}}")
