"""What `ipuc inspect` shows."""

from collections.abc import Mapping
from typing import Any

from ipuc.bundle.contents import Bundle
from ipuc.bundle.signature import Port
from ipuc.bundle.usage import KINDS
from ipuc.cli.display import duration, printable, table
from ipuc.devices import DEVICES, advice, fullness
from ipuc.errors import Error

Facts = dict[str, Any]


def describe(bundle: Bundle, device: str | None) -> Facts:
    def ports(streams: Mapping[str, Port]) -> Facts:
        return {
            name: {"type": str(p.type), "transfers": p.transfers} for name, p in streams.items()
        }

    code, signature, used = bundle.code, bundle.signature, bundle.usage
    return {
        "replicas": signature.share.replicas,
        "entries": {
            name: {
                "inputs": ports(each.inputs),
                "outputs": ports(each.outputs),
                "flops": each.flops,
            }
            for name, each in signature.entries.items()
        },
        "variables": {
            n: {"type": str(t), "bytes": t.nbytes} for n, t in signature.variables.items()
        },
        "memory": {
            "variables": sum(type.nbytes for type in signature.variables.values()),
            "arena": sum(code.arenas),
            **(
                {"scratch": code.gpu_scratch_bytes}
                if code.is_for_gpu
                else {"scratch_per_thread": code.scratch_bytes}
            ),
            "code": code.nbytes,
        },
        "ipus": list(used.ipus),
        "largest": [{**each._asdict(), "span": str(each.span or "")} for each in used.largest],
        "target": {"cpu": code.cpu, "triple": code.triple, "features": list(code.features)},
        **({"device": on_device(bundle, device)} if device else {}),
    }


def on_device(bundle: Bundle, name: str) -> Facts:
    used = bundle.usage
    if name not in used.seconds:
        raise Error("this bundle has no figures for that device", hint="compile it again")
    shares = fullness(DEVICES[name], used)
    return {
        "name": name,
        "fits": max(shares) <= 1,
        "fullness": shares,
        "estimated_seconds": used.seconds[name],
        "advice": list(advice(name, used)),
    }


def as_text(facts: Facts) -> str:
    sections: dict[str, list[list[str]]] = {}
    for name, entry in facts["entries"].items():
        sections[f"entry {printable(name)}: {entry['flops']:,} FLOPs of products a run"] = [
            [direction[:-1], printable(stream), port["type"], _transfers(port["transfers"])]
            for direction in ("inputs", "outputs")
            for stream, port in entry[direction].items()
        ]
    sections["variables"] = [
        [printable(name), each["type"], f"{each['bytes']:,} bytes"]
        for name, each in facts["variables"].items()
    ]
    sections["memory"] = [[k.replace("_", " "), f"{n:,} bytes"] for k, n in facts["memory"].items()]
    each = f", for each of {facts['replicas']} replicas" * (facts["replicas"] > 1)
    sections[f"planned bytes{each}"] = [["", *KINDS, "total"]] + [
        [f"IPU {ipu}", *(f"{n:,}" for n in (*kinds.values(), sum(kinds.values())))]
        for ipu, kinds in enumerate(facts["ipus"])
    ]
    sections["largest tensors"] = [
        [
            printable(x["name"]),
            x["type"],
            f"{x['bytes']:,} bytes",
            x["kind"],
            f"IPU {x['ipu']}",
            printable(x["span"]),
        ]
        for x in facts["largest"]
    ]
    target = facts["target"] | {"features": " ".join(facts["target"]["features"])}
    sections["target"] = [[key, printable(value)] for key, value in target.items()]
    text = "\n".join(f"{title}\n{table(rows or [['none']])}" for title, rows in sections.items())
    return f"{text}\n{device_text(facts['device'])}" if "device" in facts else text


def device_text(facts: Facts) -> str:
    rows = [
        [
            f"IPU {ipu}",
            f"{'fits' if share <= 1 else 'does not fit'}: {share:.0%} of its fullest tile",
        ]
        for ipu, share in enumerate(facts["fullness"])
    ]
    for entry, seconds in facts["estimated_seconds"].items():
        rows.append([printable(entry), f"about {duration(seconds)} a run (an estimate)"])
    rows += (["try to", printable(each)] for each in facts["advice"])
    return f"on {facts['name']}, by a model; ipuc does not run on IPUs\n{table(rows)}"


def _transfers(count: int | None) -> str:
    return "as the data decides" if count is None else f"{count} a run"
