"""Builds one function of the loop IR.

Equal pure instructions are built once, each in the outermost block where its operands are known.
That is all the optimising that kernels need, so LLVM's slow middle end never runs.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ipuc.dtypes import DType
from ipuc.loops.instructions import Block, Expr, Function, Opcode, Operand
from ipuc.loops.target import Target

WORD = DType.i64
_COMPARISONS = ("lt", "le", "eq", "ne")


class Code:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.body = self.block = Block(None, surely_runs=True)
        self._parameters: list[Expr] = []
        self._known: dict[Hashable, Expr] = {}

    def finish(self, name: str, *, exported: bool = False) -> Function:
        """The function. It returns 0 if it runs to its end."""
        self.return_(0)
        return Function(name, tuple(self._parameters), self.body, exported)

    # Values

    def parameter(self) -> Expr:
        parameter = Expr(self, "parameter", (), WORD, 1, len(self._parameters), self.body)
        self._parameters.append(parameter)
        return parameter

    def constant(self, value: Any, dtype: DType = WORD, lanes: int = 1) -> Expr:
        """A number in every lane, or a tuple with one for each."""
        key = (repr(value), dtype, lanes)
        if key not in self._known:
            self._known[key] = Expr(self, "constant", (), dtype, lanes, value, self.body)
        return self._known[key]

    def word(self, value: Operand) -> Expr:
        return value if isinstance(value, Expr) else self.constant(value)

    def apply(self, op: Opcode, *operands: Operand, detail: Any = None) -> Expr:
        """Work lane by lane on operands of one type. Numbers and scalars are spread."""
        alike = self._alike(operands)
        dtype = DType.bool if op in _COMPARISONS else alike[0].dtype
        return self.pure(op, alike, dtype, alike[0].lanes, detail)

    def select(self, condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
        assert condition.dtype is DType.bool
        choices = self._alike((if_true, if_false), condition.lanes)
        dtype, lanes = choices[0].dtype, choices[0].lanes
        if condition.lanes < lanes and dtype is DType.f32:
            # LLVM keeps a hoisted vector of booleans as bytes, and widens it again at each use.
            mask = condition.select(self.constant(-1, DType.i32), 0).spread(lanes)
            kept, other = (each.bitcast(DType.i32) for each in choices)
            return (kept & mask | other & ~mask).bitcast(dtype)
        return self.pure("select", (condition.spread(lanes), *choices), dtype, lanes)

    def vector(self, scalars: Sequence[Expr]) -> Expr:
        if len(scalars) == 1:
            return scalars[0]
        return self.pure("vector", tuple(scalars), scalars[0].dtype, len(scalars))

    def _alike(self, operands: Sequence[Operand], lanes: int = 1) -> tuple[Expr, ...]:
        dtype, alike = None, []
        for operand in operands:
            if isinstance(operand, Expr):
                assert dtype is None or operand.dtype is dtype, f"{operand.dtype} meets {dtype}"
                dtype = operand.dtype
                if operand.lanes > lanes:
                    lanes = operand.lanes
        assert dtype
        for operand in operands:
            if isinstance(operand, Expr):
                alike.append(operand.spread(lanes))
            else:
                alike.append(self.constant(operand, dtype, lanes))
        return tuple(alike)

    def pure(
        self,
        op: Opcode,
        operands: tuple[Expr, ...],
        dtype: DType,
        lanes: int,
        detail: Any = None,
        within: Block | None = None,
    ) -> Expr:
        """An instruction without effects, hoisted as far as it can go, but not out of `within`."""
        key = (op, operands, dtype, lanes, detail, within)
        known = self._known.get(key)
        if known is not None and known.home.is_open:
            return known
        home = self.block.floor
        if within is not None and within.depth > home.depth:
            home = within
        for operand in operands:
            if operand.home.depth > home.depth:
                home = operand.home
        assert home.is_open, "a value is used after its block has ended"
        self._known[key] = instruction = Expr(self, op, operands, dtype, lanes, detail, home)
        home.instructions.append(instruction)
        return instruction

    def effect(
        self, op: Opcode, *operands: Expr, dtype: DType = WORD, lanes: int = 1, detail: Any = None
    ) -> Expr:
        """An instruction that stays where it is put."""
        instruction = Expr(self, op, operands, dtype, lanes, detail, self.block)
        self.block.instructions.append(instruction)
        return instruction

    def cell(self, first: Operand) -> Cell:
        return Cell(self.word(first))

    # Control

    def loop(
        self, start: Operand, stop: Operand, step: int = 1, *, surely_runs: bool = True
    ) -> Iterator[Expr]:
        """`for i in code.loop(0, n):` runs its body once, to build the generated loop's body."""
        return self._counting("for", start, stop, step, surely_runs)

    def unrolled(self, trips: int) -> Iterator[Expr]:
        """A loop whose body is built once, and stands in the machine code once for each trip."""
        return self._counting("unrolled", 0, trips, 1, surely_runs=True)

    def _counting(
        self, op: Opcode, start: Operand, stop: Operand, step: int, surely_runs: bool
    ) -> Iterator[Expr]:
        bounds = self.word(start), self.word(stop)
        with self._nested(surely_runs) as body:
            counter = Expr(self, "counter", (), WORD, 1, step, body)
            yield counter
        self.effect(op, *bounds, detail=counter).blocks = (body,)

    @contextmanager
    def forever(self) -> Iterator[None]:
        """A loop that ends at `leave_if`."""
        with self._nested(surely_runs=False) as body:
            yield
        self.effect("forever").blocks = (body,)

    def leave_if(self, condition: Expr) -> None:
        with self.when(condition):
            self.effect("leave")

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        assert condition.dtype is DType.bool and condition.lanes == 1
        with self._nested(surely_runs=False) as body:
            yield
        self.effect("if", condition).blocks = (body,)

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other branch of the `when` that has just ended."""
        branch = self.block.instructions[-1]
        assert branch.op == "if" and len(branch.blocks) == 1
        with self._nested(surely_runs=False) as body:
            yield
        branch.blocks += (body,)

    def either(self, condition: Expr, can_fail: bool) -> Iterator[bool]:
        """Build code for each way that a condition can go, with a branch only if there are two."""
        if not can_fail:
            yield True
            return
        with self.when(condition):
            yield True
        with self.otherwise():
            yield False

    def call(self, callee: str | Expr, *arguments: Operand) -> Expr:
        words = map(self.word, arguments)
        if isinstance(callee, Expr):
            return self.effect("call", callee, *words)
        return self.effect("call", *words, detail=callee)

    def return_(self, value: Operand) -> None:
        self.effect("return", self.word(value))

    @contextmanager
    def _nested(self, surely_runs: bool) -> Iterator[Block]:
        outer = self.block
        self.block = inner = Block(outer, surely_runs)
        yield inner
        inner.is_open = False
        self.block = outer


class Cell:
    """A register that can be set again."""

    def __init__(self, first: Expr) -> None:
        self.code, self.dtype, self.lanes = first.code, first.dtype, first.lanes
        self._cell = self.code.effect("cell", dtype=self.dtype, lanes=self.lanes)
        self.value = first

    @property
    def value(self) -> Expr:
        return self.code.effect("get", self._cell, dtype=self.dtype, lanes=self.lanes)

    @value.setter
    def value(self, value: Operand) -> None:
        if not isinstance(value, Expr):
            value = self.code.constant(value, self.dtype)
        assert value.dtype is self.dtype
        self.code.effect("set", self._cell, value.spread(self.lanes))
