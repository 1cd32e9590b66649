"""Running an entry on arrays in memory, with as little work for each call as can be."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ipuc.arrays import convert
from ipuc.bundle.abi import MOST_RUNS
from ipuc.bundle.signature import Entry, Machine, Source
from ipuc.dtypes import Array
from ipuc.errors import Error
from ipuc.runtime.feeding.cutting import Cut, Draining, count_runs, cut_array
from ipuc.runtime.feeding.sinks import KeepAll, allocate
from ipuc.runtime.feeding.streams import check_input, find_entry, require_inputs
from ipuc.runtime.native import NativeMachine

_MOST_PLANS = 256

_Plan = Callable[[Mapping[str, Array]], dict[str, Array]]
"""Runs an entry on inputs of certain shapes, which are as the machine wants them."""


class Runner:
    """Feeds a machine from arrays, and remembers how it did for each set of shapes."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._plans: dict[tuple[object, ...], _Plan] = {}

    def run(
        self, inputs: Mapping[str, Any] | None = None, entry: str = "main", runs: int | None = None
    ) -> dict[str, Array]:
        """The outputs, in the order of their streams. They are the caller's to keep."""
        if type(inputs) is not dict:
            inputs = _as_dict(inputs)
        if runs is not None:
            runs = as_count(runs)
        plan = self._plans.get(_key(inputs, entry, runs))
        if plan is None:
            inputs = self._convert(inputs, entry)
            plan = self._plan(inputs, entry, runs)
        return plan(inputs)

    def _convert(self, inputs: Mapping[str, Any], entry_name: str) -> dict[str, Array]:
        entry, arrays = find_entry(self._machine.signature, entry_name), {}
        for name, data in inputs.items():
            check_input(self._machine.signature, entry, name)
            arrays[name] = convert(data, entry.inputs[name].type.dtype, f"the input `{name}`")
        return arrays

    def _plan(self, inputs: Mapping[str, Array], entry_name: str, runs: int | None) -> _Plan:
        machine, key = self._machine, _key(inputs, entry_name, runs)
        if known := self._plans.get(key):
            return known
        entry = machine.signature.entries[entry_name]
        require_inputs(entry, inputs, runs)
        cuts = [cut_array(name, entry.inputs[name], array.shape) for name, array in inputs.items()]
        count = count_runs(cuts, runs)
        ports = (*entry.inputs.values(), *entry.outputs.values())
        is_counted = all(port.transfers for port in ports)
        if isinstance(machine, NativeMachine) and is_counted and count:
            plan = _whole(machine, entry, count, cuts)
        else:
            plan = _windowed(machine, entry, count, cuts, runs)
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        self._plans[key] = plan
        return plan


def _key(inputs: Mapping[str, Any], entry: str, runs: int | None) -> tuple[object, ...]:
    """What a plan depends on. Inputs that need converting find none."""
    key: tuple[object, ...] = (entry, runs)
    for name, array in inputs.items():
        if type(array) is not np.ndarray:
            return ()
        key += (name, array.shape, array.dtype, array.flags.num)
    return key


def _windowed(
    machine: Machine, entry: Entry, runs: int, cuts: list[Cut], asked: int | None
) -> _Plan:
    """The plan for any machine and any entry: through sources and sinks."""
    bare = all(cut.bare for cut in cuts)
    shapes = {
        cut.name: (cut.steps(None) * (cut.port.transfers or 1), *cut.port.together.shape)
        for cut in cuts
        if cut.port.transfers != 0 and cut.pieces > 0
    }
    drains = Draining.of(cuts, asked) is not None

    def plan(inputs: Mapping[str, Array]) -> dict[str, Array]:
        sources: dict[str, Source] = {
            name: iter([inputs[name].reshape(shapes[name])] if name in shapes else [])
            for name in entry.inputs
        }
        sinks = {
            name: KeepAll(allocate(port.together, port.transfers and runs * port.transfers))
            for name, port in entry.outputs.items()
        }
        again = Draining.of(cuts, asked) if drains else None
        machine.execute(entry, runs, sources, sinks, None, again)
        return {name: sink.result(bare) for name, sink in sinks.items()}

    return plan


def _whole(machine: NativeMachine, entry: Entry, runs: int, cuts: list[Cut]) -> _Plan:
    """The short cut where all counts of transfers are known: each stream is one array."""
    bare, shapes = all(cut.bare for cut in cuts), {}
    for name, port in entry.outputs.items():
        window = allocate(port.together, runs * (port.transfers or 0))  # Or an error, if too large.
        shapes[name] = port.together.shape if bare and len(window) == 1 else window.shape
    return machine.bind(entry, runs, shapes)


def _as_dict(inputs: object) -> dict[str, Any]:
    if inputs is None:
        return {}
    if not isinstance(inputs, Mapping):
        message = f"expected a mapping from stream names to arrays, found {type(inputs).__name__}"
        raise Error(message, hint='write it as `{"x": x}`')
    return dict(inputs)


def as_count(runs: object) -> int:
    if not isinstance(runs, int | numbers.Integral) or not 0 <= int(runs) <= MOST_RUNS:
        raise Error(f"`runs` must be a whole number from 0 to {MOST_RUNS}, not {runs!r}")
    return int(runs)
