"""The size of the windows through which transfers pass."""

from collections.abc import Iterator

from ipuc.dtypes import TensorType

WINDOW_BYTES = 8 << 20
"""Large enough that a call into Python for each window costs nothing, and small beside memory."""

SMALL_WINDOW_BYTES = 256 << 10
"""For windows that are used again and again, and so should stay in the cache."""


def capacity(transfer: TensorType, limit: int = WINDOW_BYTES) -> int:
    """How many transfers a window holds."""
    return max(1, limit // max(1, transfer.nbytes))


def growing_counts(transfer: TensorType) -> Iterator[int]:
    """Window sizes for an endless source, which should not make much more than is taken."""
    count = capacity(transfer, 4096)
    while True:
        yield count
        count = min(4 * count, capacity(transfer))
