"""Runs one workload: the same start for all, a check that they agree, then turns at the clock."""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import ipuc
from benchmarks.contenders import Array, Case
from benchmarks.process import Contender
from benchmarks.workloads import CLASSES, Workload

_PROGRAMS = Path(__file__).parent / "programs"

_REST = 0.15
"""Seconds before each turn, in which the last contender's threads stop spinning."""


def race(workload: Workload, python: str, rounds: int, seconds: float) -> dict[str, list[float]]:
    """Each contender's seconds for one unit of work, round by round."""
    with contextlib.ExitStack() as stack:
        case = _case(workload, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        ours = stack.enter_context(Contender("ipuc", sys.executable))
        rivals = [stack.enter_context(Contender(name, python)) for name in workload.rivals]
        output = ours.start(case)
        for rival in rivals:
            _require_agreement(workload, output, rival.name, rival.start(case))

        contenders, units = [ours, *rivals], workload.transfers * workload.units_per_transfer
        times: dict[str, list[float]] = {each.name: [] for each in contenders}
        for _ in range(rounds):
            for each in contenders:
                time.sleep(_REST)
                times[each.name].append(each.time(seconds) / units)
            contenders.reverse()
        return times


def _case(workload: Workload, folder: Path) -> Case:
    bundle = ipuc.compile(_PROGRAMS / f"{workload.program}.ipuir", workload.params)
    bundle.save(path := folder / f"{workload.program}.ipux")
    with ipuc.Session(bundle) as session:
        # An optimiser's state has dots in its names, and each rival makes its own.
        variables = {name: session.variables[name] for name in session.variables if "." not in name}
    entry = bundle.signature.entries["main"]
    random, inputs = np.random.default_rng(0), {}
    leading = [workload.transfers] if workload.transfers > 1 else []
    for name, port in entry.inputs.items():
        shape, dtype = (*leading, *port.type.shape), port.type.dtype.numpy
        if dtype.kind == "i":
            inputs[name] = random.integers(CLASSES, size=shape, dtype=dtype)
        else:
            inputs[name] = random.standard_normal(shape, dtype)
    return Case(workload.program, workload.params, path, variables, inputs, *entry.outputs)


def _require_agreement(workload: Workload, ours: Array, rival: str, theirs: Array) -> None:
    if ours.shape != theirs.shape:
        raise SystemExit(f"{workload.name}: ipuc gives {ours.shape}, and {rival} {theirs.shape}")
    difference = np.abs(ours - theirs).max() / np.abs(theirs).max()
    if not difference <= workload.tolerance:
        raise SystemExit(f"{workload.name}: ipuc and {rival} differ by {difference:.2g}")
