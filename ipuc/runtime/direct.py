"""Running an entry on arrays in memory, with as little work for each call as can be."""

import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ipuc.arrays import convert
from ipuc.bundle.signature import Entry, Machine, Source
from ipuc.dtypes import Array, Shape
from ipuc.errors import Error
from ipuc.runtime.feeding.cutting import MOST_RUNS, count_runs, cut_array
from ipuc.runtime.feeding.sinks import KeepAll, allocate
from ipuc.runtime.feeding.streams import check_input, find_entry, require_inputs

_MOST_PLANS = 256

_Layout = tuple[str, Shape, np.dtype[Any]]
"""A stream, with the shape and the element type of its one window."""


class _Plan(NamedTuple):
    """All that follows from an entry, the shapes of its inputs and the runs asked for."""

    entry: Entry
    runs: int
    inputs: list[_Layout]
    unfed: list[str]
    outputs: list[_Layout]
    bare: bool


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
            runs = _as_count(runs)
        plan = self._plans.get(_key(inputs, entry, runs))
        if plan is None:
            inputs = self._convert(inputs, entry)
            plan = self._plan(inputs, entry, runs)

        # Loops, because before Python 3.12 each comprehension costs a call.
        sources: dict[str, Source] = {}
        for name, shape, dtype in plan.inputs:
            array = inputs[name]
            flags = array.flags
            if array.dtype is not dtype or not flags.c_contiguous or not flags.aligned:
                array = _convert_input(plan.entry, name, array)
            sources[name] = iter((array.reshape(shape),))
        for name in plan.unfed:
            sources[name] = iter(())
        sinks = {}
        for name, shape, dtype in plan.outputs:
            sinks[name] = KeepAll(np.empty(shape, dtype))
        self._machine.execute(plan.entry, plan.runs, sources, sinks)
        outputs = {}
        for name, sink in sinks.items():
            outputs[name] = sink.result(plan.bare)
        return outputs

    def _convert(self, inputs: Mapping[str, Any], entry_name: str) -> dict[str, Array]:
        entry = find_entry(self._machine.signature, entry_name)
        for name in inputs:
            check_input(self._machine.signature, entry, name)
        return {name: _convert_input(entry, name, data) for name, data in inputs.items()}

    def _plan(self, inputs: Mapping[str, Array], entry_name: str, runs: int | None) -> _Plan:
        key = _key(inputs, entry_name, runs)
        if known := self._plans.get(key):
            return known
        entry = self._machine.signature.entries[entry_name]
        require_inputs(entry, inputs, runs)
        cuts = [cut_array(name, entry.inputs[name], array.shape) for name, array in inputs.items()]
        count = count_runs(cuts, runs)
        fed: list[_Layout] = []
        for cut in cuts:
            if cut.port.transfers != 0 and cut.pieces > 0:
                transfers = cut.steps(None) * (cut.port.transfers or 1)
                fed.append((cut.name, (transfers, *cut.port.type.shape), inputs[cut.name].dtype))
        outputs: list[_Layout] = []
        for name, port in entry.outputs.items():
            window = allocate(port.type, None if port.transfers is None else count * port.transfers)
            outputs.append((name, window.shape, window.dtype))
        unfed = sorted(set(entry.inputs) - {name for name, _, _ in fed})
        plan = _Plan(entry, count, fed, unfed, outputs, all(cut.bare for cut in cuts))

        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        self._plans[key] = plan
        return plan


def _key(inputs: Mapping[str, Any], entry: str, runs: int | None) -> tuple[object, ...]:
    """What a plan depends on. The key is empty, and finds none, until all inputs are arrays."""
    key: tuple[object, ...] = (entry, runs)
    for name, array in inputs.items():
        if type(array) is not np.ndarray:
            return ()
        key += (name, array.shape)
    return key


def _convert_input(entry: Entry, name: str, data: object) -> Array:
    return convert(data, entry.inputs[name].type.dtype, f"the input `{name}`")


def _as_dict(inputs: object) -> dict[str, Any]:
    if inputs is None:
        return {}
    if not isinstance(inputs, Mapping):
        message = f"expected a mapping from stream names to arrays, found {type(inputs).__name__}"
        raise Error(message, hint='write it as `{"x": x}`')
    return dict(inputs)


def _as_count(runs: object) -> int:
    if not isinstance(runs, int | numbers.Integral) or not 0 <= int(runs) <= MOST_RUNS:
        raise Error(f"`runs` must be a whole number from 0 to {MOST_RUNS}, not {runs!r}")
    return int(runs)
