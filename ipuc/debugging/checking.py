"""Runs native code beside the evaluator, one run at a time, and from the same state."""

import copy
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ipuc.arrays import position
from ipuc.bundle.signature import Again, Entry, Machine, Port, Sink, Source
from ipuc.compiler.backend import build_bundle, build_reference
from ipuc.dtypes import Array
from ipuc.errors import Error, harmless
from ipuc.ir.declarations import HostFunction
from ipuc.ir.graph import Module, Node, Value
from ipuc.loops.target import Target
from ipuc.ops.definition import Primitive
from ipuc.ops.host import call_host, print_tensor
from ipuc.reference.evaluator import evaluate_primitive
from ipuc.runtime.feeding.sinks import KeepAll, allocate
from ipuc.runtime.memory import assign, value_of
from ipuc.runtime.native import NativeMachine
from ipuc.transforms.autodiff import autodiff
from ipuc.transforms.rewriter import Rewriter, ThroughCalls, tensors
from ipuc.transforms.simplify import simplify

_TOLERANCES = {8: 1e-9, 4: 1e-3, 2: 5e-2, 1: 0.3}
"""By the size of a float, as a fraction of a tensor's largest magnitude."""
_MASK = -1e4
"""Values from here down are taken for masks, which must not hide the errors of the others."""

_State = dict[str, list[Array]]


class CheckedMachine(NativeMachine):
    """Where the two differ, it runs again with each op's result held against the evaluator's."""

    def __init__(self, module: Module, target: Target, threads: int) -> None:
        super().__init__(build_bundle(module, target), threads)
        self._silent, self._target = autodiff(module).map_entries(_Silencer().region), target
        self._reference = build_reference(self._silent)
        made = (x for e in self._silent.entries for node in e.body.reach() for x in node.outputs)
        self._narrowest = min(
            (x.type.dtype.itemsize for x in made if x.type.dtype.is_float), default=8
        )
        self._answers: list[Any] = []
        """What the host functions gave in this run. None is called twice."""

    def bind_functions(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        def recorded(name: str, *arguments: Array) -> Any:
            given = copy.deepcopy(arguments)
            self._answers.append((name, given, copy.deepcopy(functions[name](*arguments))))
            return self._answers[-1][2]

        super().bind_functions(functions)
        super().bind_functions({name: partial(recorded, name) for name in functions})

    def execute(
        self,
        entry: Entry,
        runs: int,
        sources: Mapping[str, Source],
        sinks: Mapping[str, Sink],
        progress: Callable[[int], None] | None = None,
        again: Again | None = None,
    ) -> None:
        feeds = {name: itertools.chain.from_iterable(each) for name, each in sources.items()}
        loaded, done = dict.fromkeys(sources, 0), 0
        while done < runs or (again and done < (runs := runs + again(loaded))):
            before, taken = _state_of(self), {name: list[Array]() for name in feeds}
            self._answers.clear()
            own = {name: _noting(entry.inputs[name], feeds[name], taken[name]) for name in feeds}
            outputs = _one_run(super().execute, entry, own)
            done += 1
            self._compare(entry, done, before, taken, outputs)
            for name, transfers in outputs.items():
                for transfer in transfers:
                    sinks[name].room()[0] = transfer
                    sinks[name].commit(1)
            loaded = {name: count + len(taken[name]) for name, count in loaded.items()}
            if progress:
                progress(done)

    def _replay(
        self, machine: Machine, entry: Entry, state: _State, taken: _State
    ) -> dict[str, Array]:
        machine.note_changes(machine.variables)
        for name, arrays in _live(machine).items():
            for array, value in zip(arrays, state[name], strict=True):
                assign(array, value)
        machine.bind_functions({name: self._replayer(name) for name in entry.functions})
        sources = {name: iter([each[None] for each in taken[name]]) for name in taken}
        return _one_run(machine.execute, machine.signature.entries[entry.name], sources)

    def _replayer(self, name: str) -> Callable[..., Any]:
        """Replicas may call in another order, so the answer for the nearest arguments is given."""
        calls = [each for each in self._answers if each[0] == name]

        def distance(arguments: Sequence[Array], call: Any) -> float:
            pairs = zip(arguments, call[1], strict=True)
            return sum(float(np.nansum(abs(a.astype(float) - b.astype(float)))) for a, b in pairs)

        def replay(*arguments: Array) -> Any:
            if not calls:
                raise Error(f"the evaluator calls `{name}` more often than native code")
            return calls.pop(min(range(len(calls)), key=lambda n: distance(arguments, calls[n])))[2]

        return replay

    def _compare(
        self, entry: Entry, run: int, before: _State, taken: _State, outputs: dict[str, Array]
    ) -> None:
        wanted = self._replay(self._reference, entry, before, taken)
        ours, theirs = _live(self), _live(self._reference)
        streams = [(f"the output `{name}`", outputs[name], wanted[name]) for name in outputs]
        state = [
            (f"`{name}`", value_of(a, b.shape, copy=None), b)
            for name in ours
            for a, b in zip(ours[name], theirs[name], strict=True)
        ]
        if not (difference := _first_difference(streams + state)):
            return
        try:
            self._replay(self._watched, entry, before, taken)
        except Error as error:
            error.message = f"in run {run}, {error.message}\nand so {difference}"
            raise
        hint = (
            "no op differs by itself, so this is rounding that grows, or a fault in ipuc's fusion"
        )
        if difference := _first_difference(streams, self._narrowest):
            raise Error(f"in run {run}, {difference}", hint=hint)
        # An optimiser may turn a gradient that is only rounding into a whole step.
        if difference := _first_difference(state, self._narrowest):
            print(harmless(f"warning: in run {run}, {difference}; {hint}"), file=sys.stderr)

    @cached_property
    def _watched(self) -> Machine:
        watcher = _Watcher()
        module = simplify(self._silent).map_entries(watcher.region)
        module = replace(module, functions=(*module.functions, *watcher.nodes))
        machine = NativeMachine(build_bundle(module, self._target), 1)
        machine.bind_functions({f.name: partial(_check_node, n) for f, n in watcher.nodes.items()})
        return machine


def _live(machine: Machine) -> _State:
    buffers = {name: [machine.buffers[name]] for name in machine.buffers}
    return {name: list(arrays) for name, arrays in machine.variables.items()} | buffers


def _state_of(machine: Machine) -> _State:
    types = machine.signature.variables
    return {
        name: [value_of(each, (types[name] if name in types else each).shape) for each in arrays]
        for name, arrays in _live(machine).items()
    }


def _noting(port: Port, transfers: Iterator[Array], taken: list[Array]) -> Source:
    yield np.empty((0, *port.together.shape), port.type.dtype.numpy)
    for transfer in transfers:
        taken.append(np.array(transfer))
        yield taken[-1][None]


def _one_run(
    execute: Callable[..., None], entry: Entry, sources: Mapping[str, Source]
) -> dict[str, Array]:
    sinks = {name: KeepAll(allocate(port.together, 1)) for name, port in entry.outputs.items()}
    execute(entry, 1, sources, sinks)
    return {name: sink.result(bare=False) for name, sink in sinks.items()}


def _first_difference(pairs: Sequence[tuple[str, Array, Array]], itemsize: int = 8) -> str | None:
    return next(filter(None, (_difference(*each, itemsize) for each in pairs)), None)


def _difference(what: str, found: Array, wanted: Array, itemsize: int = 8) -> str | None:
    """Floats may have the error of those with `itemsize` bytes, from which they may come."""
    if found.shape != wanted.shape:
        return f"{what} has {len(found)} transfers natively, and {len(wanted)} in the evaluator"
    if wanted.dtype.kind in "biu":
        is_apart = found != wanted
    else:
        a, b = found.astype(float), wanted.astype(float)
        finite = b[np.isfinite(b)]
        scale = max(np.abs(finite[finite > _MASK]).max(initial=0), 1e-3)
        tolerance = _TOLERANCES[min(wanted.itemsize, itemsize)]
        is_apart = ~np.isclose(a, b, tolerance, tolerance * scale, equal_nan=True)
    if not is_apart.any():
        return None
    at = np.unravel_index(is_apart.argmax(), is_apart.shape)
    return (
        f"{what} differs at {position(at)}: {found[at]} natively, and {wanted[at]} in the evaluator"
    )


def _check_node(node: Node, *arrays: Array) -> None:
    inputs, outputs = arrays[: len(node.inputs)], arrays[len(node.inputs) :]
    wanted = evaluate_primitive(node, inputs)
    for value, found, expected in zip(node.outputs, outputs, wanted, strict=True):
        what = f"the result of `{node.op}`{f', `{value.name}`,' if value.name else ''}"
        if difference := _difference(what, found, expected):
            raise Error(difference, node.span)


class _Silencer(ThroughCalls):
    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        return inputs if node.op is print_tensor else super().node(node, inputs)


class _Watcher(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.nodes: dict[HostFunction, Node] = {}

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        outputs = super().node(node, inputs)
        if isinstance(node.op, Primitive) and inputs and outputs:
            values = [*inputs, *outputs]
            types = {f"x{number}": value.type for number, value in enumerate(values)}
            self.nodes[function := HostFunction(f"check/{len(self.nodes)}", types, ())] = node
            call_host.apply(self.builder, function, tensors(self.builder, values))
        return outputs
