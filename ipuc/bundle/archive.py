"""The `.ipux` file: a zip archive whose tensors are stored plain and aligned, to be mapped."""

import json
import mmap
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ipuc.bundle import abi
from ipuc.bundle.calls import Call
from ipuc.bundle.commands import from_json, to_json
from ipuc.bundle.contents import Bundle, Derivation, Fault, NativeCode, StoredTensor
from ipuc.bundle.ranks import Exchange
from ipuc.bundle.signature import Entry, Port, Prototype, Remote, Signature
from ipuc.bundle.usage import Held, Usage
from ipuc.dtypes import Array, DType, TensorType
from ipuc.errors import Error, Remark, Span
from ipuc.files import replacing
from ipuc.groups import Grouping, Share
from ipuc.options import Options
from ipuc.version import __version__

FORMAT = 1

_MANIFEST, _PROGRAM, _CODE = "manifest.json", "program.ipuir", "code/{}.o"
_HEADER = struct.Struct("<26xHH")
"""A member's local header, which ends with the lengths of its name and its extra fields."""
_ZIP64_FIELD = 20
_PADDING_FIELD = 0xD935


def is_bundle(path: Path) -> bool:
    """By its name or, whatever that is, by what it holds."""
    return path.suffix.lower() == ".ipux" or (path.is_file() and zipfile.is_zipfile(path))


def read_compiled(path: Path, options: Options) -> Bundle:
    """`read_bundle`, for a caller who may have given compile options."""
    bundle = read_bundle(path)
    if any(options._replace(replicas=None)) or options.replicas not in (
        None,
        bundle.signature.share.replicas,
    ):
        hint = "give them with the .ipuir file"
        raise Error(f"{path} is compiled already, so it takes no compile options", hint=hint)
    return bundle


def write_bundle(bundle: Bundle, path: Path) -> None:
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        # A ZipInfo has no date, so that equal programs give equal files.
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(_describe(bundle), indent=1))
        archive.writestr(zipfile.ZipInfo(_PROGRAM), bundle.program)
        for number, code in enumerate(bundle.code.objects):
            archive.writestr(zipfile.ZipInfo(_CODE.format(number)), code)
        for number, tensor in enumerate(bundle.tensors):
            info = zipfile.ZipInfo(f"tensors/{number}")
            start = archive.start_dir + _HEADER.size + len(info.filename) + 4 + _ZIP64_FIELD
            padding = abi.aligned(start) - start
            info.extra = struct.pack("<HH", _PADDING_FIELD, padding) + bytes(padding)
            with archive.open(info, "w", force_zip64=True) as member:
                member.write(np.ravel(tensor.values).view(np.uint8).data)


def read_bundle(path: Path) -> Bundle:
    """Open a bundle. Its tensors are this caller's own to write: the file never changes."""
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["format"] > FORMAT:
                newer = f"{path} is a bundle of format {manifest['format']}, from a newer ipuc"
                raise Error(newer, hint=f"upgrade ipuc; this one reads up to format {FORMAT}")
            return _bundle(manifest, archive, file)._replace(files=[path.absolute()])
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, RuntimeError) as error:
        raise Error(f"{path} is damaged, or is no bundle: {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise Error(f"{path} is damaged, or is no bundle: {error!r}") from None


def _spelled(type: TensorType) -> dict[str, Any]:
    return {"dtype": type.dtype.name, "shape": type.shape}


def _type(entry: dict[str, Any]) -> TensorType:
    return TensorType(DType[entry["dtype"]], tuple(entry["shape"]))


def _span(fields: list[Any] | None) -> Span | None:
    return Span(*fields) if fields else None


def _describe(bundle: Bundle) -> dict[str, Any]:
    def ports(streams: Any) -> dict[str, Any]:
        return {
            name: _spelled(port.type) | dict(zip(Port._fields[1:-1], port[1:-1], strict=True))
            for name, port in streams.items()
        }

    code = bundle.code._asdict()
    del code["sites"]
    code["objects"] = len(bundle.code.objects)
    code["scripts"] = to_json(bundle.code.scripts)
    code["faults"] = [[fault.message, fault.dtype.name, fault.span] for fault in bundle.code.faults]
    code["calls"] = [
        [function, options, [*map(_spelled, inputs)], [*map(_spelled, outputs)], span]
        for function, options, inputs, outputs, span in bundle.code.calls
    ]
    return {
        "format": FORMAT,
        "made_by": f"ipuc {__version__}",
        "entries": {
            name: {
                "inputs": ports(entry.inputs),
                "outputs": ports(entry.outputs),
                "functions": entry.functions,
                "flops": entry.flops,
            }
            for name, entry in bundle.signature.entries.items()
        },
        "variables": list(bundle.signature.variables),
        "functions": {
            name: [[*map(_spelled, parameters)], [*map(_spelled, results)], span]
            for name, (parameters, results, span) in bundle.signature.functions.items()
        },
        "buffers": {name: remote[1:] for name, remote in bundle.signature.buffers.items()},
        "replicas": bundle.signature.share.replicas,
        "groupings": bundle.signature.groupings,
        "deciding": bundle.signature.deciding,
        "remarks": bundle.remarks,
        "usage": bundle.usage,
        "tensors": [
            {"name": each.name, **_spelled(each.type), "filled": each.values.ndim == 0}
            for each in bundle.tensors
        ],
        "code": code,
        "origins": bundle.origins,
    }


def _bundle(manifest: dict[str, Any], archive: zipfile.ZipFile, file: BinaryIO) -> Bundle:
    def port(entry: dict[str, Any]) -> Port:
        # Not every bundle of this format has the last three fields.
        rows, at = entry["mixes_rows"], entry.get("loaded_at")
        transfers = entry.get("mixes_transfers", rows)
        span, overlap = _span(at), entry.get("overlap", False)
        return Port(_type(entry), entry["transfers"], rows, transfers, span, overlap)

    def ports(streams: dict[str, Any]) -> dict[str, Port]:
        return {name: port(entry) for name, entry in streams.items()}

    mapped, tensors = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), []
    for number, entry in enumerate(manifest["tensors"]):
        type = _type(entry)
        values = _member(archive, f"tensors/{number}", mapped).view(type.dtype.numpy)
        groups = (values.size // type.size,) if values.size > type.size > 0 else ()
        shape = () if entry["filled"] else (*groups, *type.shape)
        tensors.append(StoredTensor(entry["name"], type, values.reshape(shape)))
    types = {tensor.name: tensor.type for tensor in tensors}
    entries = {}
    for name, entry in manifest["entries"].items():
        called = {function: _span(at) for function, at in entry.get("functions", {}).items()}
        entries[name] = Entry(
            name, ports(entry["inputs"]), ports(entry["outputs"]), called, entry.get("flops", 0)
        )
    functions = {
        name: Prototype([*map(_type, parameters)], [*map(_type, results)], _span(at))
        for name, (parameters, results, at) in manifest.get("functions", {}).items()
    }
    buffers = {
        name: Remote(types[name], is_written, residents, _span(at))
        for name, (is_written, residents, at) in manifest.get("buffers", {}).items()
    }
    signature = Signature(
        entries,
        {name: types[name] for name in manifest["variables"]},
        functions,
        buffers,
        groupings={name: Grouping(*each) for name, each in manifest.get("groupings", {}).items()},
        deciding=manifest.get("deciding", ()),
    )
    return Bundle(
        signature.shared_as(Share.whole(manifest.get("replicas", 1))),
        archive.read(_PROGRAM).decode(),
        {int(line): Span(*span) for line, span in manifest["origins"].items()},
        tensors,
        _code(manifest["code"], archive),
        [Remark(message, _span(at)) for message, at in manifest.get("remarks", ())],
        _usage(Usage(*manifest.get("usage", ()))),
    )


def _usage(stored: Usage) -> Usage:
    def held(rows: Any) -> list[Held]:
        return [Held(*each)._replace(span=_span(each[-1])) for each in rows]

    return stored._replace(largest=held(stored.largest), passing=held(stored.passing))


def _code(fields: dict[str, Any], archive: zipfile.ZipFile) -> NativeCode:
    if fields["abi"] != abi.VERSION:
        # The other fields are that version's own. None is needed to compile the program again.
        target = fields["triple"], fields["cpu"], fields["features"]
        return NativeCode(fields["abi"], *target, [], [], 0, [], {}, [], [])
    fields["faults"] = [
        Fault(text, DType[dtype], _span(at)) for text, dtype, at in fields["faults"]
    ]
    fields["calls"] = [
        Call(function, options, [*map(_type, inputs)], [*map(_type, outputs)], _span(at))
        for function, options, inputs, outputs, at in fields.get("calls", ())
    ]
    fields["derivations"] = {
        name: Derivation(*each) for name, each in fields["derivations"].items()
    }
    fields["exchanges"] = [
        Exchange(Grouping(*group), *rest) for group, *rest in fields["exchanges"]
    ]
    fields["scripts"] = from_json(fields.get("scripts", []))
    fields["objects"] = [archive.read(_CODE.format(n)) for n in range(fields["objects"])]
    return NativeCode(**fields)


def _member(archive: zipfile.ZipFile, name: str, mapped: mmap.mmap) -> Array:
    info = archive.getinfo(name)
    if info.compress_type != zipfile.ZIP_STORED:  # Someone has packed it again.
        return np.frombuffer(archive.read(info), np.uint8)
    start = info.header_offset + _HEADER.size + sum(_HEADER.unpack_from(mapped, info.header_offset))
    member = np.frombuffer(mapped, np.uint8, info.file_size, start)
    if zlib.crc32(member.data) != info.CRC:
        raise zipfile.BadZipFile(f"bad checksum for {name}")
    mapped.madvise(mmap.MADV_DONTNEED)  # A run may never touch it again.
    return member
