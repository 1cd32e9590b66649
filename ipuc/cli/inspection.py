"""What `ipuc inspect` shows."""

from collections.abc import Mapping
from typing import Any

from ipuc.bundle.contents import Bundle
from ipuc.bundle.signature import Port
from ipuc.cli.display import printable, table


def describe(bundle: Bundle) -> dict[str, Any]:
    def ports(streams: Mapping[str, Port]) -> dict[str, Any]:
        return {
            name: {"type": str(p.type), "transfers": p.transfers} for name, p in streams.items()
        }

    code, entries, variables = bundle.code, bundle.signature.entries, bundle.signature.variables
    held = sum(type.nbytes for type in variables.values())
    derived = sum(tensor.type.nbytes for tensor in bundle.tensors if tensor.name in code.hidden)
    remote = sum(buffer.type.nbytes for buffer in bundle.signature.buffers.values())
    return {
        "replicas": bundle.signature.share.replicas,
        "arenas": list(code.arenas),
        "entries": {
            name: {"inputs": ports(entry.inputs), "outputs": ports(entry.outputs)}
            for name, entry in entries.items()
        },
        "variables": {name: {"type": str(t), "bytes": t.nbytes} for name, t in variables.items()},
        "memory": {
            "variables": held,
            "derived": derived,
            "remote": remote,
            "constants": sum(each.type.nbytes for each in bundle.tensors) - held - derived - remote,
            "arena": sum(code.arenas),
            "scratch_per_thread": code.scratch_bytes,
            "code": len(code.object_code),
        },
        "target": {"cpu": code.cpu, "triple": code.triple, "features": list(code.features)},
    }


def as_text(facts: dict[str, Any]) -> str:
    sections: dict[str, list[list[str]]] = {}
    for name, entry in facts["entries"].items():
        sections[f"entry {printable(name)}"] = [
            [direction[:-1], printable(stream), port["type"], _transfers(port["transfers"])]
            for direction, streams in entry.items()
            for stream, port in streams.items()
        ]
    sections["variables"] = [
        [printable(name), each["type"], f"{each['bytes']:,} bytes"]
        for name, each in facts["variables"].items()
    ]
    sections["memory"] = [[k.replace("_", " "), f"{n:,} bytes"] for k, n in facts["memory"].items()]
    if len(facts["arenas"]) > 1:
        sections["arenas"] = [
            [f"IPU {n}", f"{size:,} bytes"] for n, size in enumerate(facts["arenas"])
        ]
    if facts["replicas"] > 1:
        sections["replicas"] = [[f"{facts['replicas']}, each with its own variables and arenas"]]
    target = facts["target"] | {"features": " ".join(facts["target"]["features"])}
    sections["target"] = [[key, printable(value)] for key, value in target.items()]
    return "\n".join(f"{title}\n{table(rows or [['none']])}" for title, rows in sections.items())


def _transfers(count: int | None) -> str:
    return "as the data decides" if count is None else f"{count} a run"
