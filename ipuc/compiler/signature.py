"""Works out what a module looks like from the host."""

from ipuc.bundle.signature import Entry, Port, Prototype, Remote, Signature
from ipuc.compiler.rows import spoiled_by_padding
from ipuc.compiler.transfers import TransferCounter
from ipuc.compiler.work import flops_of
from ipuc.errors import Span
from ipuc.groups import Share
from ipuc.ir.declarations import RemoteBuffer, Stream
from ipuc.ir.graph import Module, Region
from ipuc.ops import state
from ipuc.ops.host import call_host
from ipuc.ops.remote import remote_put, remote_store
from ipuc.transforms.replicate.agreement import deciding_variables


def signature_of(module: Module, simplified: Module) -> Signature:
    """`module` has been through `autodiff`, and `simplified` is what `simplify` makes of it."""
    entries, counter = {}, TransferCounter()
    for entry, plain in zip(module.entries, simplified.entries, strict=True):
        counts = counter.of(entry.body)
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
        entries[entry.name] = Entry(
            entry.name, inputs, outputs, _calls(plain.body), flops_of(plain.body)
        )
    variables = {v.name: v.type for v in module.variables if v.kind in ("var", "frozen var")}
    functions = {
        each.name: Prototype([*each.parameters.values()], [*each.results], each.span)
        for each in module.functions
    }
    signature = Signature(
        entries,
        variables,
        functions,
        _buffers(module),
        groupings={each.name: each.grouping for each in module.variables if each.grouping},
        deciding=deciding_variables(module),
    )
    return signature.shared_as(Share.whole(module.replicas))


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
