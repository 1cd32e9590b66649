"""From a document's inputs to sources, with all that can be wrong found on the way."""

import math
import zlib
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np

from ipuc.arrays import check_fit, convert
from ipuc.bundle.abi import MOST_RUNS
from ipuc.bundle.signature import Entry, Port, Source
from ipuc.dtypes import Array, DType, TensorType
from ipuc.errors import Error
from ipuc.runtime.feeding import noise
from ipuc.runtime.feeding.cutting import Cut, Draining, count_runs, cut_array
from ipuc.runtime.feeding.sources import in_order, shuffled
from ipuc.runtime.manifest.document import Document, File, Inline, Input, Noise
from ipuc.runtime.manifest.loading import Loader, located
from ipuc.runtime.overlap import read_ahead


class Padding(NamedTuple):
    """An input whose pieces are made up to `padded` in each pass over it."""

    cut: Cut
    padded: int

    @property
    def real_share(self) -> Fraction:
        return Fraction(self.cut.pieces, self.padded)


class Feed(NamedTuple):
    runs: int
    """Of all epochs together."""
    epochs: int
    sources: dict[str, Source]
    bare: bool
    paddings: list[Padding]
    draining: Draining | None
    """Adds runs, where only the data can tell how many the inputs feed."""
    amounts: dict[str, str]
    """The rows or transfers of each array."""


def plan_feed(document: Document, entry: Entry, loader: Loader) -> Feed:
    sources: dict[str, Source] = {name: iter(()) for name in entry.inputs}
    arrays: dict[str, Array] = {}
    cuts: list[Cut] = []
    for name, given in document.inputs.items():
        port = entry.inputs[name]
        if isinstance(given.data, Noise):
            with located(given.span):
                sources[name] = noise.for_replicas(port, _noise_source(name, given.data, port.type))
        elif port.transfers != 0:
            arrays[name] = _load(name, given.data, port.type, loader)
            if given.cycle:
                arrays[name] = _for_every_replica(
                    cut_array(name, port, arrays[name].shape, given.span), arrays[name]
                )
            cuts.append(_cut(name, given, arrays[name], port))

    runs = count_runs(cuts, document.runs, document.remainder)
    _check_epochs(document, cuts, runs)
    mixed = _choose_shuffled(document, cuts, arrays)
    paddings = []
    for cut in cuts:
        array = arrays[cut.name]
        transfers = cut.transfers(runs, document.remainder)
        if transfers * cut.per_transfer > cut.pieces:
            paddings.append(Padding(cut, transfers * cut.per_transfer))
        if document.shuffle is not None and cut.name in mixed:
            sources[cut.name] = shuffled(array, cut, transfers, document.epochs, document.shuffle)
        else:
            passes = None if document.inputs[cut.name].cycle else document.epochs
            sources[cut.name] = in_order(array, cut, transfers, passes)
    sources |= {name: read_ahead(sources[name]) for name in sources if entry.inputs[name].overlap}
    _check_padding(document, paddings)
    bare = all(cut.bare for cut in cuts)
    finite = [cut for cut in cuts if not document.inputs[cut.name].cycle]
    draining = Draining.of(finite, document.runs, document.remainder)
    return Feed(
        runs * document.epochs,
        document.epochs,
        sources,
        bare,
        paddings,
        draining,
        {cut.name: cut.amount() for cut in cuts},
    )


def _load(name: str, data: File | Inline, transfer: TensorType, loader: Loader) -> Array:
    array = loader.load(data, name, transfer.shape)
    with located(data.span):
        if isinstance(data, Inline):
            return convert(array, transfer.dtype, f"the input `{name}`")
        check_fit(array, transfer.dtype, f"the input `{name}` ({data.path})")
    return array


def _for_every_replica(cut: Cut, array: Array) -> Array:
    """An input that cycles may start again in the middle of the replicas."""
    transfers, left = divmod(cut.pieces, cut.per_replica)
    replicas = cut.port.share.replicas
    if left or (copies := replicas // math.gcd(transfers, replicas)) == 1:
        return array
    return np.concatenate([array.reshape(cut.pieces, *cut.piece_shape)] * copies)


def _cut(name: str, given: Input, array: Array, port: Port) -> Cut:
    if given.cycle:
        port = port._replace(transfers=None)  # So that it does not count towards the runs.
    cut = cut_array(name, port, array.shape, given.span)
    if given.cycle and cut.pieces == 0:
        raise Error(f"the input `{name}` is empty, so it cannot cycle", given.span)
    return cut


def _check_epochs(document: Document, cuts: Iterable[Cut], runs: int) -> None:
    span = document.spans.get("epochs")
    if runs * document.epochs > MOST_RUNS:
        raise Error(f"that makes more than {MOST_RUNS} runs", span)
    for cut in cuts:
        if document.epochs > 1 and not cut.port.transfers and not document.inputs[cut.name].cycle:
            message = f"an epoch has no known end: how often `{cut.name}` is loaded depends on data"
            raise Error(message, span, hint="give that input `cycle: true`")


def _choose_shuffled(document: Document, cuts: list[Cut], arrays: dict[str, Array]) -> list[str]:
    """The inputs whose first axes are shuffled, all in the same way."""
    if document.shuffle is None:
        return []
    lengths = {}
    for cut in cuts:
        given = document.inputs[cut.name]
        if given.shuffle and not given.cycle and arrays[cut.name].ndim > 0:
            lengths[cut.name] = len(arrays[cut.name])
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"`{name}` has {length}" for name, length in lengths.items())
        raise Error(
            f"rows cannot stay paired when shuffled, as the inputs' first axes differ: {found}",
            document.spans.get("shuffle"),
            hint="give them the same length, or exempt an input with `shuffle: false`",
        )
    return list(lengths)


def _check_padding(document: Document, paddings: list[Padding]) -> None:
    for cut, _ in paddings:
        mixes = cut.port.mixes_rows if cut.pieces % cut.per_transfer else cut.port.mixes_transfers
        spoiled = [mixes] if mixes else []
        for name, output in document.outputs.items():
            if output.keep in ("sum", "mean"):
                spoiled.append(f"the {output.keep} of the output `{name}`")
        if spoiled:
            message = f"padding the input `{cut.name}` ({cut.amount()}) would spoil {spoiled[0]}"
            hint = "say `remainder: drop`, or choose a batch size that divides the rows"
            raise Error(message, document.spans.get("remainder"), hint=hint)


def _noise_source(name: str, given: Noise, transfer: TensorType) -> Callable[[TensorType], Source]:
    # Two inputs without a seed must not get the same numbers.
    seed = zlib.crc32(name.encode()) if given.seed is None else given.seed
    dtype, parameters = transfer.dtype, given.parameters
    if given.kind == "seeds":
        if transfer != TensorType(DType.u32, (2,)):
            raise Error(f"`seeds` gives u32[2], but the input `{name}` is {transfer}")
        return partial(noise.seeds, seed=seed)
    if given.kind == "normal":
        if not dtype.is_float:
            hint = "say `{random: uniform, low: 0, high: N}`"
            raise Error(f"`normal` gives floats, but the input `{name}` is {transfer}", hint=hint)
        if parameters.get("std", 1) < 0:
            raise Error("`std` cannot be negative")
        return partial(
            noise.normal, seed=seed, mean=parameters.get("mean", 0), std=parameters.get("std", 1)
        )
    if dtype.is_integer and "high" not in parameters:
        raise Error(f"the input `{name}` is {transfer}, so `uniform` needs `high`")
    low, high = parameters.get("low", 0), parameters.get("high", 2 if dtype is DType.bool else 1)
    if not 0 < high - low < 1e308:
        raise Error(f"`uniform` cannot draw from {low} up to {high}")
    for bound in (low, high if dtype.is_float else high - 1):
        convert(bound, dtype, f"the range of the input `{name}`")
    return partial(noise.uniform, seed=seed, low=low, high=high)
