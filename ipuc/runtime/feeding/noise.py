"""Endless sources of random numbers, repeatable from a seed."""

from collections.abc import Callable

import numpy as np

from ipuc.bundle.signature import Port, Source
from ipuc.dtypes import Array, Shape, TensorType
from ipuc.runtime.feeding.windows import growing_counts


def normal(transfer: TensorType, seed: int, mean: float, std: float) -> Source:
    generator = np.random.default_rng(seed)
    return _endless(transfer, lambda shape: generator.normal(mean, std, shape))


def uniform(transfer: TensorType, seed: int, low: float, high: float) -> Source:
    """Floats or integers from `low` up to, and without, `high`."""
    generator = np.random.default_rng(seed)
    dtype = transfer.dtype.numpy
    if not transfer.dtype.is_float:
        bounds = int(low), int(high)
        return _endless(transfer, lambda shape: generator.integers(*bounds, shape, dtype))
    # Rounding to a narrow type would otherwise reach `high`.
    greatest = np.nextafter(dtype.type(high), dtype.type(low))
    return _endless(transfer, lambda shape: generator.uniform(low, high, shape).clip(max=greatest))


def seeds(transfer: TensorType, seed: int) -> Source:
    """As PopXL's `create_seeds` makes them: 64 random bits for each, the high word first."""
    generator = np.random.default_rng(seed)

    def draw(shape: Shape) -> Array:
        bits = generator.integers(0, 2**64, shape[:-1], np.uint64)
        return np.stack(np.divmod(bits, np.uint64(2**32)), axis=-1)

    return _endless(transfer, draw)


def _endless(transfer: TensorType, draw: Callable[[Shape], Array]) -> Source:
    for count in growing_counts(transfer):
        with np.errstate(over="ignore"):
            window = draw((count, *transfer.shape)).astype(transfer.dtype.numpy, copy=False)
        yield window


def for_replicas(port: Port, source: Callable[[TensorType], Source]) -> Source:
    """Every rank draws for all replicas, so that the numbers are those of a single process."""
    windows = source(TensorType(port.type.dtype, (port.share.replicas, *port.type.shape)))
    return (np.require(port.own(window), requirements="C") for window in windows)
