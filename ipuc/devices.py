"""A model of Graphcore's chips, from their published figures. ipuc does not run on them."""

import math
from collections.abc import Iterator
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


def fullness(device: Device, used: Usage) -> list[float]:
    """How much of its fullest tile's memory each IPU would use."""
    return [device.worst_tile(sum(kinds.values())) / device.tile_bytes for kinds in _on_chip(used)]


def _on_chip(used: Usage) -> list[dict[str, int]]:
    return [
        {kind: kinds[kind] for kind in _ON_CHIP}
        | {each.kind: each.bytes for each in used.passing if each.ipu == ipu}
        for ipu, kinds in enumerate(used.ipus)
    ]


def advice(name: str, used: Usage) -> Iterator[str]:
    """What would help a program that does not fit."""
    device = DEVICES[name]
    shares = fullness(device, used)
    over = {ipu: kinds for ipu, kinds in enumerate(_on_chip(used)) if shares[ipu] > 1}

    def matters(*some: str) -> bool:
        return any(
            sum(kinds.get(kind, 0) for kind in some) > 0.15 * sum(kinds.values())
            for kinds in over.values()
        )

    if not over:
        return
    whole = [x for x in (*used.largest, *used.passing) if x.kind in (*_ON_CHIP, usage.TRANSFER)]
    whole += [x for x in used.passing if x.kind == usage.REMOTE]
    most = max(whole, key=lambda each: each.bytes, default=None)
    if most and device.worst_tile(most.bytes) > device.tile_bytes:
        yield f"cut `{most.name}` ({most.span}) into pieces: no number of IPUs would hold it whole"
    elif len(shares) == 1:
        yield f"use more IPUs: `--ipus {math.ceil(sum(shares))}`, at the least"
    else:
        needed = max(math.ceil(sum(shares)), len(shares) + 1)
        yield f"use {needed} IPUs or more, with `virtual_graph` blocks or else `--ipus`"
    if matters(usage.STATE):
        where = "keep the optimiser's state off the chip with `remote_state=true`"
        yield "shard the optimiser's state: `shard_state=true`" if name == "c600" else where
    if matters(usage.ACTIVATIONS, usage.STASHES, usage.TRANSFER):
        yield "use smaller batches" + ", or `recompute { }`" * used.has_gradients
    if matters(usage.OPERANDS):
        products = (x for x in used.passing if x.kind == usage.OPERANDS and x.ipu in over)
        span = max(products, key=lambda each: each.bytes).span
        yield f"make the product at {span} a `serialized_matmul`, or raise its factor"
