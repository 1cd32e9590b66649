"""What the threads of a block do together."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from ipuc.bundle.abi import aligned
from ipuc.dtypes import DType
from ipuc.ir.graph import Node, Value
from ipuc.loops.code import WORD
from ipuc.loops.index import Index, count
from ipuc.loops.instructions import Block, Expr
from ipuc.loops.memory import Memory
from ipuc.loops.target import WARP
from ipuc.schedule.buffers import Buffer
from ipuc.schedule.frame import Frame
from ipuc.schedule.steps import Kernel, Nest

_ALIGNMENT = 16
_FOR_WINDOWS = 3 / 8
"""Of a block's shared memory. A nest may work in the rest."""


class Words(NamedTuple):
    """What every kernel is given, before its arguments."""

    scratch: Expr
    task: Expr
    control: Expr
    epoch: Expr


class Loop(NamedTuple):
    """A loop that a kernel is built into, so that weights can stay in registers all through it."""

    before: Block
    weights: Mapping[Value | Node, Expr]
    """Their addresses."""
    registers: Mapping[Nest, int]
    """How many each product may fill."""


class BlockFrame(Frame):
    def __init__(
        self,
        words: Words,
        kernel: Kernel,
        inlined: Mapping[Value, Node],
        buffers: Mapping[Value, Buffer],
        loop: Loop | None = None,
    ) -> None:
        super().__init__(words.scratch, kernel, inlined, buffers)
        code = self.code
        assert code.target.gpu
        self.gpu, self.loop = code.target.gpu, loop
        _, self.task, self.control, self.epoch = words
        self.thread = Index.below(self.gpu.threads, code.pure("thread", (), WORD, 1))
        self._shared = code.effect("shared_memory")
        self._in_shared: set[Expr] = set()
        self._shared_windows: set[Value] = set()
        self.scratch_bytes = self.shared_bytes = self._windows_end = 0

    def room_for_window(self, dtype: DType, count: int) -> Expr:
        """In shared memory, while that lasts."""
        start, size = self._windows_end, aligned(count * dtype.itemsize, _ALIGNMENT)
        if start + size > _FOR_WINDOWS * self.gpu.shared_bytes:
            return self.allocate(dtype, count)
        self.shared_bytes = self._windows_end = start + size
        self._in_shared.add(address := self._shared + start)
        return address

    def open_window(self, value: Value, address: Expr, first: Index) -> None:
        super().open_window(value, address, first)
        if address in self._in_shared:
            self._shared_windows.add(value)

    def workspace(self, dtype: DType, count: int) -> Memory:
        """Shared memory that is one nest's until the next `sync`."""
        self.shared_bytes = max(self.shared_bytes, self._windows_end + count * dtype.itemsize)
        assert self.shared_bytes <= self.gpu.shared_bytes
        return Memory(self._shared + self._windows_end, dtype, alignment=_ALIGNMENT, is_shared=True)

    def _memory(self, value: Value, address: Expr, steady_within: Block | None) -> Memory:
        # A stream's transfers lie one after the other, so only their size says where each starts.
        alignment = _ALIGNMENT if value in self.windows else math.gcd(_ALIGNMENT, value.type.nbytes)
        is_shared = value in self._shared_windows
        return Memory(
            address, value.type.dtype, steady_within, alignment=alignment, is_shared=is_shared
        )

    def sync(self) -> None:
        self.code.effect("sync")

    def where_below(self, *bounds: tuple[Index, int]) -> AbstractContextManager[None]:
        """For the threads whose indices are all below their bounds. It branches only if need be."""
        tests = [index.value(self.code) < bound for index, bound in bounds if index.high >= bound]
        return self.code.when(functools.reduce(Expr.__and__, tests)) if tests else nullcontext()

    def shared_out(self, total: int, own: Index | None = None) -> Iterator[Index]:
        """Each number below `total`, in turn among the threads, or among the values of `own`."""
        own = self.thread if own is None else own
        takers = own.high + 1
        turns, rest = divmod(total, takers)
        for turn in count(self.code, turns):
            yield turn * takers + own
        if rest:
            with self.where_below((own, rest)):
                yield Index.below(rest, own.value(self.code)) + turns * takers

    def combined(
        self, value: Expr, combine: Callable[[Expr, Expr], Expr], members: int, step: int
    ) -> Expr:
        """Combine the values of groups of threads that are `step` apart, in a fixed order.

        Every thread must come here. The first of each group gets the result.
        """
        while members > 1 and step < WARP:
            value, members, step = combine(value, _swapped(value, step)), members // 2, step * 2
        if members == 1:
            return value
        values = self.workspace(value.dtype, 2 * self.gpu.threads)
        values[self.thread] = value
        self.sync()
        for member in range(1, members):
            value = combine(value, values[self.thread + member * step])
        self.sync()
        return value


def _swapped(value: Expr, bit: int) -> Expr:
    """The value of another thread in the warp."""

    def swap(word: Expr) -> Expr:
        return word.code.effect("swap", word, dtype=DType.u32, detail=bit)

    dtype = value.dtype
    if dtype.itemsize < 4:
        return swap(value.to(DType.u32)).to(dtype)
    if dtype.itemsize == 4:
        return swap(value.bitcast(DType.u32)).bitcast(dtype)
    low, high = (swap((value.bitcast(WORD) >> shift).to(DType.u32)).to(WORD) for shift in (0, 32))
    return (high << 32 | low).bitcast(dtype)
