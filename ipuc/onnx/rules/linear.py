"""Matrix products and `Einsum`."""

from ipuc.dtypes import DType
from ipuc.onnx.rule import rule
from ipuc.ops import ops
from ipuc.ops.arithmetic import to_dtype
from ipuc.ops.einsum import contracted
from ipuc.ops.tensor import Tensor


@rule("MatMul")
def _(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def _times(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return x * factor if x.dtype.is_float else to_dtype(ops.cast(x, DType.f64) * factor, x.dtype)


@rule("Gemm")
def _(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = _times(
        (ops.swapaxes(a, -1, -2) if transA else a) @ (ops.swapaxes(b, -1, -2) if transB else b),
        alpha,
    )
    return y + _times(c, beta) if c and beta else y


@rule("Einsum")
def _(*operands: Tensor, equation: str) -> Tensor:
    return contracted(equation, operands)
