"""The file that holds all of a document's state between two runs."""

import json
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ipuc.arrays import open_archive, write_arrays
from ipuc.bundle.signature import Machine
from ipuc.dtypes import Array
from ipuc.errors import Error
from ipuc.runtime.feeding.sinks import Digest, KeepAll, Kept
from ipuc.runtime.manifest.document import File
from ipuc.runtime.manifest.saving import OWN, read_variables, refuse_spoiling
from ipuc.runtime.variables import Variables

FORMAT = 1

_PLACE, _CHECKSUM = f"{OWN}place", f"{OWN}crc32"
_PIECE = 1 << 24
"""The most elements of a remote buffer under one name, as it may be larger than memory."""

Sinks = Mapping[str, KeepAll | Digest]


class Place(NamedTuple):
    """How far the work has come."""

    document: int
    work: dict[str, Any]
    epoch: int
    """The runs in one."""
    runs: int
    wanted: int
    loaded: dict[str, int]
    stored: dict[str, int]


def read_place(path: Path) -> Place:
    with open_archive(path) as (names, read):
        if _PLACE not in names:
            raise Error(f"{path} is not a checkpoint", hint="give the checkpoint a new name")
        fields = json.loads(read(_PLACE).tobytes())
        if (found := fields.pop("format")) != FORMAT:
            message = f"{path} is a checkpoint of format {found}, and this release reads {FORMAT}"
            raise Error(message, hint="upgrade ipuc")
        place = Place(**fields)
        counts = place.document, place.epoch, place.runs, place.wanted, *place.loaded.values()
        if not all(type(n) is int and n >= 0 for n in (*counts, *place.stored.values())):
            raise ValueError("its place in the data is not a count")
        return place._replace(work=dict(place.work))


def write_checkpoint(file: File, place: Place, machine: Machine, sinks: Sinks) -> None:
    """Every rank takes part, and the first writes. The file is the same for any number of them."""
    arrays, own = dict(Variables(machine)), dict(_buffers(machine))
    for name, sink in sinks.items():
        transfers = sink.kept().transfers
        by_replica = transfers.swapaxes(0, 1) if machine.signature.share.axis else [transfers]
        own |= zip(_keys("output", name, machine), by_replica, strict=True)
    gathered = machine.ranks.gathered(own)
    if machine.ranks.rank == 0:
        for each in gathered:
            arrays |= each
        state = {name: x for name, x in arrays.items() if not name.startswith(f"{OWN}output/")}
        refuse_spoiling(file, state, np.isnan)  # An infinity may be a mask.
        text = json.dumps({"format": FORMAT, **place._asdict()})
        arrays[_PLACE] = np.frombuffer(text.encode(), np.uint8)
        write_arrays(file.path, arrays | {_CHECKSUM: _checksum(arrays, arrays.__getitem__)})
    machine.ranks.everyones(None)


def restore(file: File, place: Place, machine: Machine, sinks: Sinks) -> None:
    values = read_variables(file, variables := Variables(machine), partial=False)
    with open_archive(file.path) as (names, read):
        if read(_CHECKSUM) != _checksum(set(names) - {_CHECKSUM}, read):
            raise ValueError("its checksum is wrong")
        for key, piece in _buffers(machine):
            piece[...] = read(key).reshape(piece.shape)
        for name, sink in sinks.items():
            each = [*map(read, _keys("output", name, machine))]
            transfers = np.stack(each, axis=1) if machine.signature.share.axis else each[0]
            sink.restore(Kept(place.stored[name], transfers))
    variables.update(values)


def _checksum(names: Iterable[str], read: Callable[[str], Array]) -> Array:
    total = 0
    for array in map(read, sorted(names)):
        wide = array.astype(np.float32) if array.dtype.kind == "V" else array  # As .npz has it.
        total = zlib.crc32(np.ravel(wide).view(np.uint8).data, total)
    return np.array(total, np.uint32)


def _keys(kind: str, name: str, machine: Machine) -> list[str]:
    return [f"{OWN}{kind}/{name}/{replica}" for replica in machine.signature.share.own]


def _buffers(machine: Machine) -> Iterator[tuple[str, Array]]:
    """Live pieces of each remote buffer that may change."""
    replicas = len(machine.signature.share.own)
    for name in (name for name, each in machine.signature.buffers.items() if each.is_written):
        size = math.prod(machine.signature.buffers[name].type.shape)
        rows = machine.buffers[name].reshape(replicas, size)
        for key, row in zip(_keys("buffer", name, machine), rows, strict=True):
            for start in range(0, size, _PIECE):
                yield f"{key}/{start}", row[start : start + _PIECE]
