"""Typed loads and stores at symbolic offsets."""

import math
from functools import reduce

from ipuc.dtypes import DType
from ipuc.loops.halves import from_bits, to_bits
from ipuc.loops.index import Index, Lane
from ipuc.loops.instructions import Block, Expr


class Memory:
    """The elements at an address.

    `steady_within` promises that, from now to the end of that block, no element changes before its
    last read. Loads are then shared and hoisted like arithmetic. A GPU moves a vector at once only
    if it knows the `alignment` of the address, and `is_shared` says that this is a block's own.
    """

    def __init__(
        self,
        address: Expr,
        dtype: DType,
        steady_within: Block | None = None,
        *,
        alignment: int | None = None,
        is_shared: bool = False,
    ) -> None:
        self.code, self.dtype = address.code, dtype
        self._stored = dtype if dtype.wide is dtype and dtype is not DType.bool else dtype.unsigned
        space = "shared" if is_shared else None
        self._pointer = self.code.pure("pointer", (address,), self._stored, 1, space)
        self._steady_within, self._alignment = steady_within, alignment

    def __getitem__(self, offset: Index) -> Expr:
        """The element in each lane, or a scalar if all lanes are at the same one."""
        lanes = offset.width
        match offset.by_lane():
            case first, 0 | 1:
                bits = self._load(first, lanes)
            case _ if (near := self._load_near(offset)) is not None:
                bits = near
            case None if runs := self._runs(offset):
                bits = reduce(_joined, (self._load(first, length) for first, length in runs))
            case first, step:
                bits = self.code.vector([self._load(first + n * step, 1) for n in range(lanes)])
            case _ if self.code.target.gpu:
                bits = self.code.vector([self._load(offset.lane(n), 1) for n in range(lanes)])
            case _:
                bits = self._load(offset, lanes)
        return bits.ne(0) if self.dtype is DType.bool else from_bits(bits, self.dtype)

    def __setitem__(self, offset: Index, value: Expr) -> None:
        """Store each lane. Where several have one offset, the last wins."""
        assert value.dtype is self.dtype.wide
        bits = value.to(DType.u8) if self.dtype is DType.bool else to_bits(value, self.dtype)
        bits = bits.spread(offset.width)
        match offset.by_lane():
            case first, 0 | 1:
                self._store(first, bits)
            case first, step:
                for lane in range(bits.lanes):
                    self._store(first + lane * step, bits.shuffle((lane,)))
            case None if runs := self._runs(offset):
                for number, (first, length) in enumerate(runs):
                    start = number * runs[0][1]
                    self._store(first, bits.shuffle(range(start, start + length)))
            case _ if self.code.target.gpu:
                for lane in range(bits.lanes):
                    self._store(offset.lane(lane), bits.shuffle((lane,)))
            case _:
                self._store(offset, bits)

    def prefetch(self, offset: Index, is_near: bool = True) -> None:
        """Start to bring an element into the first-level cache or the second. It need not exist."""
        self.code.effect("prefetch", self._pointer, offset.value(self.code), detail=2 + is_near)

    def reserve(self, offset: Index) -> None:
        """Prefetch an element for a store, so that other cores give it up. It need not exist."""
        self.code.effect("reserve", self._pointer, offset.value(self.code), detail=3)

    def _runs(self, offset: Index) -> list[tuple[Index, int]]:
        """The start and length of each register's lanes, if those at least are neighbours."""
        lane, runs = Lane(offset.width - 1), []
        most = min(map(self.code.target.lanes, (DType.f32, self.dtype)))
        for start in range(0, offset.width, most):
            length = min(most, offset.width - start)
            part = offset.where(lane, Index.lanes(length) + start)
            found = part.by_lane()
            if not found or found[1] != (length > 1):
                return []
            runs.append((found[0], length))
        return runs

    def _load_near(self, offset: Index) -> Expr | None:
        """Lanes that lie close together, picked from a load at each end of their span."""
        if not (found := offset.in_lanes()):
            return None
        shared, steps = found
        low, span = min(steps), max(steps) - min(steps) + 1
        if span > 3 * len(steps):
            return None
        length = span if span == len(steps) else 1 << (span.bit_length() - 1)
        first = self._load(shared + low, length)
        last = self._load(shared + (low + span - length), length) if span > length else first
        places = (step - low for step in steps)
        return first.shuffle(
            tuple(n if n < length else n + 2 * length - span for n in places), last
        )

    def _load(self, offset: Index, lanes: int) -> Expr:
        operands, aligned = (self._pointer, offset.value(self.code)), self._aligned(offset)
        if self._steady_within is None:
            return self.code.effect(
                "load", *operands, dtype=self._stored, lanes=lanes, detail=aligned
            )
        return self.code.pure("load", operands, self._stored, lanes, aligned, self._steady_within)

    def _store(self, offset: Index, bits: Expr) -> None:
        place = offset.value(self.code)
        self.code.effect("store", self._pointer, place, bits, detail=self._aligned(offset))

    def _aligned(self, offset: Index) -> int | None:
        if self._alignment is None:
            return None
        step = math.gcd(offset.constant, *offset.terms.values())
        return math.gcd(self._alignment, step * self.dtype.itemsize)


def _joined(first: Expr, second: Expr) -> Expr:
    return first.shuffle(range(first.lanes + second.lanes), second.repeated(first.lanes))
