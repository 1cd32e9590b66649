"""A model of Graphcore's chips, from their published figures. ipuc does not run on them."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ipuc.bundle import usage
from ipuc.bundle.usage import Usage

# Fitted to the matrix products with m = k = 1024, and to the first half of BERT-Large.
_EFFICIENCY = 0.75
_START = 1e-6
"""Seconds for a step's exchange and synchronisation to begin."""
_GRAIN = 16
_WITH_CODE = 1.131
_WORST_TILE = 1.053

_LINK_BYTES = 16e9
"""In a second, one way."""
_ON_CHIP = (usage.WEIGHTS, usage.STATE, usage.CONSTANTS, usage.ACTIVATIONS, usage.STASHES)


class Device(NamedTuple):
    tiles: int
    tile_bytes: int
    half_flops: float
    single_flops: float
    exchange_bytes: float
    """In a second."""
    links: int

    def product_seconds(self, batch: int, m: int, n: int, k: int, itemsize: int) -> float:
        """Each tile gets a cube of the work, and the three faces of data that it needs."""
        work = batch * math.prod(-(-size // _GRAIN) * _GRAIN for size in (m, n, k))
        peak = self.half_flops if itemsize <= 2 else self.single_flops
        exchanged = 3 * (work / self.tiles) ** (2 / 3) * self.tiles * itemsize
        return float(_START + 2 * work / (peak * _EFFICIENCY) + exchanged / self.exchange_bytes)

    def pass_seconds(self, bytes: int) -> float:
        """For any other kernel, which moves so many bytes."""
        return _START + bytes / self.exchange_bytes

    def link_seconds(self, bytes: int) -> float:
        return _START + bytes / (self.links * _LINK_BYTES)

    def worst_tile(self, tensor_bytes: int) -> int:
        return math.ceil(tensor_bytes * _WITH_CODE * _WORST_TILE / self.tiles)


DEVICES = {
    "gc2": Device(1216, 262_144, 124.5e12, 31.1e12, 7.8e12, 10),
    "gc200": Device(1472, 638_976, 249.7e12, 62.4e12, 7.8e12, 10),
    "bow": Device(1472, 638_976, 348.6e12, 87.2e12, 10.9e12, 10),
    "c600": Device(1472, 638_976, 280e12, 70e12, 8.8e12, 4),
}


def fullness(device: Device, kinds: Mapping[str, int]) -> float:
    """How much of its fullest tile's memory an IPU would use."""
    return device.worst_tile(sum(kinds[kind] for kind in _ON_CHIP)) / device.tile_bytes


def advice(name: str, used: Usage) -> Iterator[str]:
    """What would help a program that does not fit."""
    device = DEVICES[name]
    over = [kinds for kinds in used.ipus if fullness(device, kinds) > 1]

    def matters(*some: str) -> bool:
        shares = (sum(each[k] for k in some) / sum(each[k] for k in _ON_CHIP) for each in over)
        return any(share > 0.15 for share in shares)

    if not over:
        return
    needed = max(math.ceil(sum(fullness(device, kinds) for kinds in used.ipus)), len(used.ipus) + 1)
    yield f"use more IPUs: `--ipus {needed}`, at the least"
    if matters(usage.STATE):
        where = "keep the optimiser's state off the chip with `remote_state=true`"
        yield "shard the optimiser's state: `shard_state=true`" if name == "c600" else where
    if matters(usage.ACTIVATIONS, usage.STASHES):
        yield "keep fewer activations, with `recompute { }` or smaller micro-batches"
    transient = (each for each in used.largest if each.kind == usage.ACTIVATIONS)
    if (most := next(transient, None)) and device.worst_tile(most.bytes) > device.tile_bytes / 10:
        yield f"if `{most.name}` ({most.span}) is a product, make it a `serialized_matmul`"
