"""A value in the hands of an op's definition, with Python's operators on it."""

from collections.abc import Callable

from ipuc.dtypes import DType, Shape, TensorType
from ipuc.ir.builder import Builder
from ipuc.ir.graph import Value

BINARY: dict[str, Callable[..., Tensor]] = {}
UNARY: dict[str, Callable[..., Tensor]] = {}
"""The op behind each operator, by its symbol. Each op enters itself as it is defined."""


def _binary(symbol: str) -> Callable[[Tensor, Tensor | float], Tensor]:
    return lambda self, other: BINARY[symbol](self, other)


def _reflected(symbol: str) -> Callable[[Tensor, Tensor | float], Tensor]:
    return lambda self, other: BINARY[symbol](other, self)


class Tensor:
    """A value, and the builder that ops on it are added to. `==` is identity: call `equal`."""

    __slots__ = ("builder", "value")

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder = builder
        self.value = value

    @property
    def type(self) -> TensorType:
        return self.value.type

    @property
    def dtype(self) -> DType:
        return self.value.type.dtype

    @property
    def shape(self) -> Shape:
        return self.value.type.shape

    @property
    def rank(self) -> int:
        return self.value.type.rank

    @property
    def size(self) -> int:
        return self.value.type.size

    def __str__(self) -> str:
        return str(self.type)

    def __neg__(self) -> Tensor:
        return UNARY["-"](self)

    def __invert__(self) -> Tensor:
        return UNARY["~"](self)

    __add__, __radd__ = _binary("+"), _reflected("+")
    __sub__, __rsub__ = _binary("-"), _reflected("-")
    __mul__, __rmul__ = _binary("*"), _reflected("*")
    __truediv__, __rtruediv__ = _binary("/"), _reflected("/")
    __pow__, __rpow__ = _binary("**"), _reflected("**")
    __floordiv__, __mod__, __matmul__ = _binary("//"), _binary("%"), _binary("@")
    __and__, __or__, __xor__ = _binary("&"), _binary("|"), _binary("^")
    __lt__, __le__, __gt__, __ge__ = _binary("<"), _binary("<="), _binary(">"), _binary(">=")
