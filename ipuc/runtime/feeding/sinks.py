"""Sinks, which keep all of an output's transfers or a digest of them."""

import abc
from typing import Literal, NamedTuple

import numpy as np

from ipuc.dtypes import Array, DType, TensorType
from ipuc.errors import Error
from ipuc.runtime.feeding.windows import SMALL_WINDOW_BYTES, capacity

Keep = Literal["all", "final", "sum", "mean"] | int
"""A number keeps the last of every so many transfers."""

KEEP_LESS = "make fewer runs, or say `keep: final`, `mean` or `{every: N}` in a manifest"


class Kept(NamedTuple):
    """All that a sink remembers."""

    stored: int
    transfers: Array


class KeepAll:
    """Lets the program write straight into the result, which doubles when it is full."""

    __slots__ = ("_buffer", "_stored")

    def __init__(self, buffer: Array) -> None:
        self._buffer = buffer
        self._stored = 0

    def room(self) -> Array:
        if self._stored == 0:
            return self._buffer
        if self._stored == len(self._buffer):
            full = self._buffer
            self._buffer = np.empty((2 * len(full), *full.shape[1:]), full.dtype)
            self._buffer[: len(full)] = full
        return self._buffer[self._stored :]

    def commit(self, count: int) -> None:
        self._stored += count

    def kept(self) -> Kept:
        return Kept(self._stored, self._buffer[: self._stored])

    def restore(self, kept: Kept) -> None:
        self._stored = kept.stored
        if kept.stored > len(self._buffer):
            self._buffer = np.empty(kept.transfers.shape, self._buffer.dtype)
        self._buffer[: kept.stored] = kept.transfers

    def result(self, bare: bool) -> Array:
        """What was kept. `bare` says that every input came as one bare transfer."""
        kept = self._buffer
        if self._stored < len(kept):
            kept = kept[: self._stored].copy()
        return kept[0, ...] if bare and self._stored == 1 else kept


class Digest(abc.ABC):
    """Hands out one window again and again, and keeps what it needs from each filling."""

    def __init__(self, transfer: TensorType) -> None:
        self._window = allocate(transfer, capacity(transfer, SMALL_WINDOW_BYTES))
        self._stored, self._kept = 0, [self._window[:0]]

    def room(self) -> Array:
        return self._window

    def kept(self) -> Kept:
        return Kept(self._stored, np.concatenate(self._kept))

    def restore(self, kept: Kept) -> None:
        self._stored, self._kept = kept.stored, [kept.transfers.astype(self._kept[0].dtype)]

    def commit(self, count: int) -> None:
        if count:
            self._take(self._window[:count])
            self._stored += count

    @abc.abstractmethod
    def _take(self, transfers: Array) -> None: ...

    @abc.abstractmethod
    def result(self, bare: bool) -> Array: ...


class KeepFinal(Digest):
    def _take(self, transfers: Array) -> None:
        # A later window that stays empty leaves this view as it is.
        self._kept = [transfers[-1:]]

    def result(self, bare: bool) -> Array:
        (final,) = self._kept
        return (final[0, ...] if len(final) else final).copy()


class KeepEvery(Digest):
    def __init__(self, transfer: TensorType, period: int) -> None:
        super().__init__(transfer)
        self._period = period

    def _take(self, transfers: Array) -> None:
        first = (-self._stored - 1) % self._period
        if first < len(transfers):
            self._kept.append(transfers[first :: self._period].copy())

    def result(self, bare: bool) -> Array:
        kept = np.concatenate(self._kept)
        return kept[0, ...] if bare and self._stored == len(kept) == 1 else kept


class KeepSum(Digest):
    """Adds in 64 bits. Integers give a 64-bit sum, as in NumPy, and narrow floats give f32."""

    def __init__(self, transfer: TensorType) -> None:
        super().__init__(transfer)
        accumulator = self._accumulator(transfer.dtype)
        self._kept = [np.zeros((1, *transfer.shape), accumulator.numpy)]
        self._dtype = transfer.dtype.wide if transfer.dtype.is_float else accumulator

    def _accumulator(self, dtype: DType) -> DType:
        if dtype.is_float:
            return DType.f64
        return DType.u64 if dtype.is_integer and not dtype.is_signed else DType.i64

    def _take(self, transfers: Array) -> None:
        """One by one, so that the sum does not depend on where windows end."""
        (total,) = self._kept
        with np.errstate(all="ignore"):
            if len(transfers) == 1:
                np.add(total, transfers, out=total, dtype=total.dtype, casting="unsafe")
                return
            terms = np.concatenate([total, transfers], dtype=total.dtype, casting="unsafe")
            # NumPy's `sum` adds in pairs, but only along the fastest axis.
            total[...] = terms.cumsum()[-1] if total.size == 1 else terms.sum(axis=0)

    @property
    def _total(self) -> Array:
        return self._kept[0][0, ...]

    def result(self, bare: bool) -> Array:
        with np.errstate(all="ignore"):
            return self._total.astype(self._dtype.numpy)


class KeepMean(KeepSum):
    def _accumulator(self, dtype: DType) -> DType:
        return DType.f64

    def result(self, bare: bool) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self._total / self._stored, self._dtype.numpy)


def make_sink(transfer: TensorType, keep: Keep, expected: int | None) -> KeepAll | Digest:
    """A sink for `expected` transfers, or for a number that depends on data."""
    match keep:
        case "all":
            return KeepAll(allocate(transfer, expected))
        case "final":
            return KeepFinal(transfer)
        case "sum":
            return KeepSum(transfer)
        case "mean":
            return KeepMean(transfer)
        case period:
            return KeepEvery(transfer, period)


def allocate(transfer: TensorType, count: int | None) -> Array:
    """A window, never empty, for so many transfers or for the first of an unknown number."""
    count = capacity(transfer, 4096) if count is None else max(1, count)
    try:
        return np.empty((count, *transfer.shape), transfer.dtype.numpy)
    except MemoryError, ValueError:
        size = count * transfer.nbytes / 2**30
        message = f"{count} transfers of {transfer} need {size:.1f} GiB, which cannot be had"
        raise Error(message, hint=KEEP_LESS) from None
