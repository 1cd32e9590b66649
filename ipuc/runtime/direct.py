"""Running an entry on arrays in memory, with as little work for each call as can be."""

import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ipuc.arrays import convert
from ipuc.bundle.abi import MOST_RUNS
from ipuc.bundle.signature import Entry, Machine, Source
from ipuc.dtypes import Array, Shape
from ipuc.errors import Error
from ipuc.runtime.feeding.cutting import Cut, Draining, count_runs, cut_array
from ipuc.runtime.feeding.sinks import KeepAll, allocate
from ipuc.runtime.feeding.streams import check_input, find_entry, require_inputs
from ipuc.runtime.native import NativeMachine, ShortCut

_MOST_PLANS = 256


class _Plan(NamedTuple):
    call: ShortCut
    checks_inputs: bool


class Runner:
    """Feeds a machine from arrays, and remembers how it did for each set of shapes."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._plans: dict[tuple[object, ...], _Plan] = {}
        self.latest: dict[object, ShortCut] = {}
        """The last plan for each entry, or entry and `runs`, if it checks its own inputs."""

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
        if plan.checks_inputs:
            self.latest[entry if runs is None else (entry, runs)] = plan.call
        outputs = plan.call(inputs)
        assert outputs is not None
        return outputs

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
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
            self.latest.clear()
        if isinstance(machine, NativeMachine) and is_counted and count:
            shapes = {name: array.shape for name, array in inputs.items()}
            shapes |= _outputs(entry, count, cuts)
            plan = _Plan(machine.bind(entry, count, shapes), checks_inputs=True)
        else:
            plan = _Plan(_windowed(machine, entry, count, cuts, runs), checks_inputs=False)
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
) -> ShortCut:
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


def _outputs(entry: Entry, runs: int, cuts: list[Cut]) -> dict[str, Shape]:
    """Their shapes, where all counts of transfers are known."""
    bare, shapes = all(cut.bare for cut in cuts), {}
    for name, port in entry.outputs.items():
        window = allocate(port.together, runs * (port.transfers or 0))  # Or an error, if too large.
        shapes[name] = port.together.shape if bare and len(window) == 1 else window.shape
    return shapes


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
