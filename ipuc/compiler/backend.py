"""The ways from a module: to a bundle, and to the evaluator."""

from contextlib import closing
from typing import NamedTuple

import numpy as np

from ipuc.bundle import abi
from ipuc.bundle.contents import Bundle, Fault, NativeCode, StoredTensor
from ipuc.bundle.signature import Signature
from ipuc.bundle.usage import Usage
from ipuc.codegen.objects import ObjectFiles
from ipuc.compiler.estimates import passing, seconds_on
from ipuc.compiler.frontend import embedded_text
from ipuc.compiler.memory import account
from ipuc.compiler.signature import signature_of
from ipuc.compiler.sites import sites_of
from ipuc.devices import DEVICES
from ipuc.dtypes import Array
from ipuc.errors import GradientSpan
from ipuc.ir.declarations import RemoteBuffer, Variable
from ipuc.ir.graph import Module, Node
from ipuc.ir.verify import verify
from ipuc.loops.target import Target
from ipuc.ops import state
from ipuc.ops.host import call_of
from ipuc.reference.machine import ReferenceMachine
from ipuc.resources import require_memory
from ipuc.schedule.exchanges import exchange_of
from ipuc.schedule.program import Scheduled, schedule
from ipuc.schedule.routines import OnBuilt
from ipuc.transforms.autodiff import autodiff
from ipuc.transforms.pipeline import pipeline
from ipuc.transforms.replicate import replicate
from ipuc.transforms.simplify import simplify
from ipuc.transforms.variables import variables_under

_MOST_LISTED = 10


class Lowered(NamedTuple):
    module: Module
    signature: Signature
    scheduled: Scheduled


def lower(
    source: Module,
    target: Target,
    profiled: bool = False,
    on_built: OnBuilt = lambda _: None,
) -> Lowered:
    """Everything short of LLVM."""
    expanded = autodiff(source)
    placed = pipeline(expanded)
    module = simplify(replicate(placed))
    verify(module)
    # Rows are easier to follow before a pipeline's stashes hold them.
    signature = signature_of(expanded, module if placed is expanded else simplify(expanded))
    by_name = {stream.name: stream for stream in module.streams}
    streams = {
        name: [by_name[each] for each in (*entry.inputs, *entry.outputs)]
        for name, entry in signature.entries.items()
    }
    return Lowered(module, signature, schedule(module, streams, target, profiled, on_built))


def build_bundle(source: Module, target: Target, profiled: bool = False) -> Bundle:
    with closing(ObjectFiles(target)) as objects:
        return _bundle(source, target, lower(source, target, profiled, objects.add), objects)


def _bundle(source: Module, target: Target, lowered: Lowered, objects: ObjectFiles) -> Bundle:
    module, signature, scheduled = lowered
    constants = [home for home in scheduled.tables.tensors if isinstance(home, Node)]
    variables = [*module.variables, *scheduled.hidden]
    _require_room([each for each in variables if not each.is_filled])
    tensors = [
        StoredTensor(each.name, each.type, _frozen(each.compact_value())) for each in variables
    ]
    for node in constants:
        tensors.append(StoredTensor(None, node.outputs[0].type, _frozen(node.attributes["values"])))
    positions = {home: position for position, home in enumerate((*variables, *constants))}
    faults = [
        Fault(node.attributes["message"], node.inputs[1].type.dtype, node.span)
        for node in scheduled.tables.faults
    ]
    code = NativeCode(
        abi=abi.VERSION,
        triple=target.triple,
        cpu=target.cpu,
        features=target.features,
        objects=objects.finish(),
        arenas=scheduled.arenas,
        scratch_bytes=scheduled.scratch_bytes,
        tensors=[positions[home] for home in scheduled.tables.tensors],
        blocks={each.name: blocks for each, blocks in scheduled.layouts.items()},
        faults=faults,
        shared=[plan.is_shared for plan in scheduled.plans.values()],
        calls=[call_of(node) for node in scheduled.tables.calls],
        derivations=scheduled.derivations,
        writes={
            entry.name: [each.name for each in variables_under(entry.body, state.write)]
            for entry in module.entries
        },
        hidden=[each.name for each in scheduled.hidden],
        exchanges=[*map(exchange_of, scheduled.tables.exchanges)],
        sites=sites_of(scheduled),
        scripts=[each.script for each in scheduled.scripts.values()],
    )
    return Bundle(
        signature,
        *embedded_text(source),
        tensors,
        code,
        module.remarks,
        _usage(module, scheduled),
        source.files,
    )


def _usage(module: Module, scheduled: Scheduled) -> Usage:
    plans = {entry.name: scheduled.plans[entry.name] for entry in module.entries}
    seconds = {
        name: {entry: seconds_on(device, plan, plan.steps) for entry, plan in plans.items()}
        for name, device in DEVICES.items()
    }
    ipus, held = account(module, scheduled)
    spans = (node.span for entry in module.entries for node in entry.body.reach())
    has_gradients = any(isinstance(span, GradientSpan) for span in spans)
    return Usage(ipus, held[:_MOST_LISTED], seconds, passing(module, scheduled), has_gradients)


def build_reference(source: Module) -> ReferenceMachine:
    module = autodiff(source)
    pipeline(module)  # It changes no result, but a placement may be impossible.
    _require_room([each for each in module.variables if not isinstance(each, RemoteBuffer)])
    return ReferenceMachine(module, signature_of(module, simplify(module)), source.files)


def _require_room(variables: list[Variable]) -> None:
    tensors = [(f"`{each.name}`: {each.type}", each.type.nbytes, each.span) for each in variables]
    hint = "a table that is larger than memory can be a remote buffer, with `--buffer-file`"
    require_memory(sum(size for _, size, _ in tensors), tensors, hint)


def _frozen(values: Array) -> Array:
    """A copy that sessions must copy again, and that no later change to a file can reach."""
    if isinstance(_owner(values), bytes) and values.flags.c_contiguous:
        return values
    copy = values.copy(order="C")
    copy.flags.writeable = False
    return copy


def _owner(values: object) -> object:
    return _owner(values.base) if isinstance(values, np.ndarray) else values
