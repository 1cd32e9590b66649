"""Runs one row: the same start for all, a check that they agree, then turns at the clock."""

import contextlib
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ipuc
from benchmarks import zoo
from benchmarks.contenders import Array, Case
from benchmarks.peak import peak_flops
from benchmarks.process import Contender
from benchmarks.workloads import Workload
from ipuc.bundle.archive import read_bundle
from ipuc.resources import default_threads

PROGRAMS = Path(__file__).parent / "programs"

Times = dict[str, list[float]]
"""Each contender's seconds for one unit of work, round by round."""


class Rules(NamedTuple):
    one_core: bool
    rounds: int
    seconds: float
    """The length of a turn."""
    least_peak: float = 0
    """FLOP/s. A turn counts only if the machine reaches this just before it, and just after."""

    @property
    def threads(self) -> int:
        return 1 if self.one_core else default_threads()


def race(workload: Workload, rules: Rules) -> tuple[Times, float]:
    """The times, ipuc's first, and the FLOPs of a unit's products."""
    with contextlib.ExitStack() as stack:
        case = case_of(workload, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        _, *rivals = contenders = enter(stack, workload.rivals, rules, workload.contender)
        with ThreadPoolExecutor(len(contenders)) as pool:
            outputs, *others = pool.map(lambda each: each.start(case), contenders)
        for rival, theirs in zip(rivals, others, strict=True):
            if fault := disagreement(outputs, theirs, workload.tolerance):
                raise SystemExit(f"{workload.name}: ipuc and {rival.name} {fault}")
        flops = read_bundle(case.bundle).signature.entries["main"].flops * workload.replicas
        units = workload.units_per_transfer
        return take_turns(contenders, rules, workload.transfers * units), flops / units


def enter(
    stack: contextlib.ExitStack, rivals: Sequence[str], rules: Rules, ours: str = "ipuc"
) -> list[Contender]:
    """ipuc's process, and then the rivals'."""
    return [stack.enter_context(Contender(name, rules.one_core)) for name in (ours, *rivals)]


def take_turns(contenders: Sequence[Contender], rules: Rules, units: int = 1) -> Times:
    times: Times = {each.name: [] for each in contenders}
    for number in range(rules.rounds):
        for each in contenders[:: -1 if number % 2 else 1]:
            times[each.name].append(_turn(each, rules) / units)
    return times


def _turn(contender: Contender, rules: Rules) -> float:
    while True:
        if _is_quiet(rules):
            seconds = contender.time(rules.seconds)
            if not rules.least_peak or _is_quiet(rules):
                return seconds
        print(f"waiting for {rules.least_peak / 1e9:g} GFLOP/s", end="\r", file=sys.stderr)
        time.sleep(1)


def _is_quiet(rules: Rules) -> bool:
    if not rules.one_core:
        time.sleep(max(rules.seconds / 2, 0.02))  # The last one's threads stop spinning.
    return not rules.least_peak or peak_flops(rules.threads, tries=1) >= rules.least_peak


def case_of(workload: Workload, folder: Path) -> Case:
    if workload.model_shape:
        return _model_case(workload.program, *workload.model_shape, folder)
    bundle = ipuc.compile(
        PROGRAMS / f"{workload.program}.ipuir",
        workload.params,
        workload.replicas,
        ipus=workload.ipus,
        target=workload.processor,
    )
    bundle.save(path := folder / f"{workload.program}.ipux")
    with ipuc.Session(bundle) as session:
        # An optimiser's state has dots in its names, and each rival makes its own.
        variables = {name: session.variables[name] for name in session.variables if "." not in name}
    random, inputs = np.random.default_rng(0), {}
    for name, port in bundle.signature.entries["main"].inputs.items():
        count = workload.transfers * (port.transfers or 0)
        shape, dtype = (*[count] * (count > 1), *port.together.shape), port.type.dtype.numpy
        if dtype.kind == "i":
            inputs[name] = random.integers(workload.classes, size=shape, dtype=dtype)
        else:
            inputs[name] = random.standard_normal(shape, dtype)
    return Case(workload.program, workload.params, path, variables, inputs)


def _model_case(name: str, batch: int, length: int, folder: Path) -> Case:
    inputs = zoo.inputs_for(name, batch, length)
    if name == "minilm":
        inputs["token_type_ids"] = np.zeros_like(inputs["input_ids"])
    file = zoo.published_minilm() if name == "minilm" else zoo.exported(name)
    shapes = {name: array.shape for name, array in inputs.items()}
    ipuc.compile(file, shapes=shapes).save(path := folder / "model.ipux")
    return Case(str(file), {}, path, {}, inputs)


def disagreement(ours: Sequence[Array], theirs: Sequence[Array], tolerance: float) -> str | None:
    """How the outputs differ, if any is off by more than that fraction of its largest magnitude."""
    for number, (mine, other) in enumerate(zip(ours, theirs, strict=True)):
        if mine.shape != other.shape:
            return f"give the shapes {mine.shape} and {other.shape} for output {number}"
        mine, other = mine.astype(float), other.astype(float)
        difference, size = np.abs(mine - other).max(), np.abs(other).max()
        if not difference <= tolerance * size:
            return f"differ by {difference:.2g} in output {number}, which reaches {size:.2g}"
    return None
