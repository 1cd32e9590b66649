"""Works out what a module looks like from the host."""

from ipuc.bundle.signature import Entry, Port, Prototype, Remote, Signature
from ipuc.compiler.rows import spoiled_by_padding
from ipuc.errors import Span
from ipuc.ir.declarations import RemoteBuffer, Stream
from ipuc.ir.graph import Graph, Module, Region
from ipuc.ops import control, state
from ipuc.ops.host import call_host
from ipuc.ops.remote import remote_put, remote_store

_Counts = dict[Stream, int | None]


def signature_of(module: Module, simplified: Module) -> Signature:
    """`module` has been through `autodiff`, and `simplified` is what `simplify` makes of it."""
    entries, known = {}, dict[Graph, _Counts]()
    for entry, plain in zip(module.entries, simplified.entries, strict=True):
        counts = _transfers(entry.body, known)
        used = [stream for stream in module.streams if stream in counts]
        places = _loads(plain.body)
        inputs = {
            each.name: Port(
                each.type,
                counts[each],
                *spoiled_by_padding(plain.body, each),
                places.get(each),
                each.overlap,
            )
            for each in used
            if each.kind == "h2d_stream"
        }
        outputs = {
            s.name: Port(s.type, counts[s], overlap=s.overlap)
            for s in used
            if s.kind == "d2h_stream"
        }
        entries[entry.name] = Entry(entry.name, inputs, outputs, _calls(plain.body))
    variables = {v.name: v.type for v in module.variables if v.kind in ("var", "frozen var")}
    functions = {
        each.name: Prototype([*each.parameters.values()], [*each.results], each.span)
        for each in module.functions
    }
    return Signature(entries, variables, functions, _buffers(module))


def _calls(region: Region) -> dict[str, Span | None]:
    calls = [node for node in region.walk() if node.op is call_host]
    return {node.attributes["function"].name: node.span for node in reversed(calls)}


def _buffers(module: Module) -> dict[str, Remote]:
    nodes = (node for entry in module.entries for node in entry.body.reach())
    written = {node.attributes["buffer"] for node in nodes if node.op in (remote_store, remote_put)}

    def remote(buffer: RemoteBuffer) -> Remote:
        residents = {v.name: v.home[1] for v in module.variables if v.home and v.home[0] is buffer}
        return Remote(buffer.type, buffer in written, residents, buffer.span)

    return {each.name: remote(each) for each in module.variables if isinstance(each, RemoteBuffer)}


def _loads(region: Region) -> dict[Stream, Span | None]:
    """The place of each input's last load, which is the likeliest to find it dry."""
    places = {}
    for node in region.nodes:
        if node.op is state.host_load:
            places[node.attributes["stream"]] = node.span
        for inner in node.regions:
            places |= _loads(inner)
    return places


def _transfers(region: Region, known: dict[Graph, _Counts]) -> _Counts:
    """How many transfers one run of a region makes on each stream; None if that depends on data."""
    totals: _Counts = {}
    for node in region.nodes:
        inner = [_transfers(each, known) for each in node.regions]
        counts: _Counts = {}
        if node.callee:
            if node.callee not in known:
                known[node.callee] = _transfers(node.callee.body, known)
            counts = known[node.callee]
        elif node.op is control.repeat:
            trips = node.attributes["count"]
            counts = {stream: trips and n and n * trips for stream, n in inner[0].items()}
        elif node.regions:
            first, second = inner if node.op is control.if_ else (inner[0], {})
            for stream in (*first, *second):
                agree = first.get(stream, 0) == second.get(stream, 0)
                counts[stream] = first.get(stream, 0) if agree else None
        elif "stream" in node.attributes:
            counts = {node.attributes["stream"]: 1}
        for stream, count in counts.items():
            before = totals.get(stream, 0)
            totals[stream] = None if before is None or count is None else before + count
    return totals
