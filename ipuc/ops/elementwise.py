"""The rules that all elementwise primitives share."""

from collections.abc import Callable
from typing import Any

from ipuc.dtypes import Array, DType, TensorType, is_narrow_float
from ipuc.loops.index import Index, Indices
from ipuc.loops.instructions import Expr
from ipuc.ops.checks import Kinds, broadcast, require
from ipuc.ops.definition import Gradients, Primitive
from ipuc.ops.lowering import Element, Source
from ipuc.ops.tensor import Tensor


def stretched(source: Source, position: Indices) -> Expr:
    """The element of an operand that broadcasting puts at a position of the output."""
    shape = source.type.shape
    own = zip(position[len(position) - len(shape) :], shape, strict=True)
    return source[tuple(Index() if extent == 1 else index for index, extent in own)]


def elementwise(
    name: str,
    doc: str,
    kinds: Kinds,
    evaluate: Callable[..., Any],
    compute: Callable[..., Expr],
    gradient: Callable[..., Gradients] | None = None,
    *,
    symbol: str | None = None,
    result: DType | None = None,
    cost: int = 1,
    hint: str = "",
) -> Primitive:
    """Define an op of one or two operands of one element type, which broadcast."""

    def unary(x: Tensor) -> TensorType:
        require(kinds, x, hint=hint)
        return TensorType(result or x.dtype, x.shape)

    def binary(a: Tensor, b: Tensor) -> TensorType:
        require(kinds, a, b, hint=hint)
        return TensorType(result or a.dtype, broadcast([a.shape, b.shape], [a, b]))

    is_unary = compute.__code__.co_argcount == 1
    form = "{name}({dtype}[3, 7])" if is_unary else "{name}({dtype}[3, 7], {dtype}[7])"
    examples = [form.format(name=name, dtype=dtype) for dtype in kinds.examples]
    op = Primitive(unary if is_unary else binary, *examples, name=name, doc=doc, symbol=symbol)
    op.gradient, op.is_elementwise = gradient, True

    @op.evaluates
    def _(*operands: Array) -> Any:
        return evaluate(*map(widened, operands))

    @op.lowers
    def _(_: TensorType, *operands: Source) -> Element:
        return Element(lambda _, at: compute(*(stretched(each, at) for each in operands)), cost)

    return op


def widened(x: Array) -> Array:
    """An array in the type that arithmetic on it is done in."""
    return x.astype("float32") if is_narrow_float(x) else x
