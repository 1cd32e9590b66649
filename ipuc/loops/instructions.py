"""The loop IR's instructions.

A function takes `i64` parameters and returns an `i64`. An address is an `i64` until `pointer`
gives it an element type. Registers never hold a float narrower than `f32`: those are unsigned
integers in memory, and `f32` in arithmetic.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ipuc.dtypes import DType

if TYPE_CHECKING:
    from ipuc.loops.code import Code

# fmt: off
Opcode = Literal[
    # Operands that need no instruction. The detail is the value, or the position.
    "constant", "parameter", "counter",
    # Lane by lane. Integers wrap; `div` and `rem` truncate, and must not overflow or divide by 0.
    "add", "sub", "mul", "div", "rem", "neg", "and", "or", "xor", "shl", "shr",
    "lt", "le", "eq", "ne", "select",
    # Floats only. `fma` rounds once where the processor can, and `round` takes ties to even.
    "fma", "sqrt", "abs", "floor", "ceil", "round", "trunc", "copysign",
    # `fma` twice, on the two `bf16`s that each lane of its factors holds. Subnormals count as 0.
    "dot_pairs",
    # `convert` keeps the value; a float that no integer of the type can hold gives any at all.
    "convert", "bitcast", "from_half", "to_half",
    # Across lanes. The detail of `shuffle` lists the lanes to take from its two operands.
    "splat", "vector", "shuffle", "extract", "any",
    # Memory: (pointer, offset in elements[, value]). A vector of offsets gathers or scatters.
    # The detail of a `load` or a `store` is its alignment in bytes, if that is known.
    "pointer", "load", "store", "prefetch", "reserve", "atomic_load", "atomic_store", "atomic_add",
    # Mutable registers.
    "cell", "get", "set",
    # Changes no value. No vector stays in a register across it, so all are free for what follows.
    "vacate",
    # Control. `call` runs the function that its detail names, or else its first operand's address.
    "for", "unrolled", "forever", "leave", "if", "call", "return", "pause",
    # On a GPU: the thread's number in its block, the block's, and how many blocks there are.
    "thread", "block", "blocks",
    # The address of the block's shared memory, which takes a `pointer` whose detail is "shared".
    "shared_memory",
    # All of a block's threads meet. With an operand, they learn whether it is true in any of them.
    "sync",
    # 32 bits from the thread whose number differs by the bit in the detail, within a warp.
    "swap",
    # There a load acquires, but other atomics order nothing without a `fence`. This is unsigned.
    "atomic_max", "fence", "clock",
]
# fmt: on


class Block:
    """A list of instructions, inside another."""

    __slots__ = ("depth", "floor", "instructions", "is_open")

    def __init__(self, parent: Block | None, surely_runs: bool) -> None:
        self.instructions: list[Expr] = []
        self.is_open = True
        self.depth: int = parent.depth + 1 if parent else 0
        self.floor: Block = parent.floor if parent and surely_runs else self
        """The outermost block that is sure to run this one: nothing is hoisted past it."""

    def walk(self) -> Iterator[Expr]:
        for instruction in self.instructions:
            yield instruction
            for block in instruction.blocks:
                yield from block.walk()


class Function(NamedTuple):
    name: str
    parameters: tuple[Expr, ...]
    body: Block
    exported: bool = False
    occupancy: int = 1
    """For a launch: how many blocks a GPU's processor must hold at once, which share registers."""


class Expr:
    """An instruction, and the value that it gives. `==` is identity: call `eq`."""

    __slots__ = ("blocks", "code", "detail", "dtype", "home", "lanes", "op", "operands")

    def __init__(
        self,
        code: Code,
        op: Opcode,
        operands: tuple[Expr, ...],
        dtype: DType,
        lanes: int,
        detail: Any,
        home: Block,
    ) -> None:
        self.code, self.op, self.operands, self.detail = code, op, operands, detail
        self.dtype, self.lanes = dtype, lanes
        self.home = home
        self.blocks: tuple[Block, ...] = ()

    def __add__(self, other: Operand) -> Expr:
        return self.code.apply("add", self, other)

    def __sub__(self, other: Operand) -> Expr:
        return self.code.apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return self.code.apply("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return self.code.apply("mul", self, other)

    def __truediv__(self, other: Operand) -> Expr:
        return self.code.apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return self.code.apply("div", other, self)

    def __mod__(self, other: Operand) -> Expr:
        return self.code.apply("rem", self, other)

    def __and__(self, other: Operand) -> Expr:
        return self.code.apply("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return self.code.apply("or", self, other)

    def __xor__(self, other: Operand) -> Expr:
        return self.code.apply("xor", self, other)

    def __lshift__(self, other: Operand) -> Expr:
        return self.code.apply("shl", self, other)

    def __rshift__(self, other: Operand) -> Expr:
        return self.code.apply("shr", self, other)

    def __neg__(self) -> Expr:
        return self.code.apply("neg", self) if self.dtype.is_float else 0 - self

    def __invert__(self) -> Expr:
        return self ^ (-1 if self.dtype.is_signed else self.dtype.limits[1])

    def __abs__(self) -> Expr:
        return self.code.apply("abs", self) if self.dtype.is_float else self.at_least(-self)

    __radd__, __rmul__ = __add__, __mul__

    def __lt__(self, other: Operand) -> Expr:
        return self.code.apply("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return self.code.apply("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return self.code.apply("lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return self.code.apply("le", other, self)

    def eq(self, other: Operand) -> Expr:
        return self.code.apply("eq", self, other)

    def ne(self, other: Operand) -> Expr:
        """True where the two differ, as a NaN does from everything."""
        return self.code.apply("ne", self, other)

    def __bool__(self) -> bool:
        raise TypeError("generated code decides this: use `select` or `Code.when`")

    def select(self, if_true: Operand, if_false: Operand) -> Expr:
        return self.code.select(self, if_true, if_false)

    def at_least(self, bound: Operand) -> Expr:
        """The greater of the two, in one instruction. It is `self` if either is NaN."""
        return (self < bound).select(bound, self)

    def at_most(self, bound: Operand) -> Expr:
        return (self > bound).select(bound, self)

    def fma(self, factor: Operand, addend: Operand) -> Expr:
        if self.dtype.is_float:
            return self.code.apply("fma", self, factor, addend)
        return self * factor + addend

    def apply(self, op: Opcode, *others: Operand, detail: Any = None) -> Expr:
        return self.code.apply(op, self, *others, detail=detail)

    def to(self, dtype: DType) -> Expr:
        if dtype is self.dtype:
            return self
        if dtype is DType.bool:
            return self.ne(0)
        return self.code.pure("convert", (self,), dtype, self.lanes)

    def bitcast(self, dtype: DType) -> Expr:
        assert dtype.itemsize == self.dtype.itemsize
        return self.code.pure("bitcast", (self,), dtype, self.lanes)

    def spread(self, lanes: int) -> Expr:
        """A scalar in every lane; a vector of that width as it is."""
        if self.lanes == lanes:
            return self
        assert self.lanes == 1
        if self.op == "constant":
            return self.code.constant(self.detail, self.dtype, lanes)
        return self.code.pure("splat", (self,), self.dtype, lanes)

    def shuffle(self, lanes: range | tuple[int, ...], other: Expr | None = None) -> Expr:
        """These lanes, numbered through this vector and then through `other`."""
        lanes = tuple(lanes)
        if lanes == tuple(range(self.lanes)):
            return self
        operands = (self, self if other is None else other)
        if self.lanes == 1:
            return self.code.vector([operands[lane] for lane in lanes])
        if len(lanes) == 1:
            operand, lane = divmod(lanes[0], self.lanes)
            return self.code.pure("extract", (operands[operand],), self.dtype, 1, lane)
        return self.code.pure("shuffle", operands, self.dtype, len(lanes), lanes)

    def repeated(self, lanes: int) -> Expr:
        """Its lanes again and again, up to that width."""
        if self.lanes == 1:
            return self.spread(lanes)
        return self.shuffle(tuple(lane % self.lanes for lane in range(lanes)))

    def any(self) -> Expr:
        """Whether any lane is true."""
        return self if self.lanes == 1 else self.code.pure("any", (self,), DType.bool, 1)


Operand = Expr | float
