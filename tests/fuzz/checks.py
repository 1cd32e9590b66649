"""Holds each pass, and then native code, against the evaluator on the program as written."""

import contextlib
import gc
import multiprocessing
import traceback
from typing import NamedTuple
from unittest import mock

import numpy as np

from ipuc.bundle import abi
from ipuc.compiler.backend import build_bundle, build_reference
from ipuc.compiler.frontend import PASSES, run_passes
from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error
from ipuc.runtime.native import NativeMachine
from ipuc.text.loader import parse
from ipuc.text.printer import print_module
from ipuc.transforms.pipeline.cutting import on_ipus
from tests.backend.harness import HOST, execute, guarded, with_lanes

_TARGETS = [HOST, with_lanes(4), HOST._replace(cache_bytes=8192), with_lanes(8), with_lanes(16)]
_NEAR = {"float64": 1e-9, "float32": 1e-3, "float16": 3e-2, "bfloat16": 0.15}
_PATIENCE = 120
_RUNS = 2


class Failure(NamedTuple):
    stage: str
    kind: str
    message: str = ""


def check(program):
    """A `Failure`, or None. It runs in a process of its own, which may crash or hang."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_report, args=(program, sender))
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(_PATIENCE) else Failure("any", "hang")
    except EOFError:
        child.join()
        return Failure("any", f"crash with status {child.exitcode}")
    finally:
        child.kill()
        child.join()


def warm_up():
    """Load and cache here what each child would otherwise have to."""
    build_bundle(parse("var w: f32[9, 9] = 1\ngraph main { w <- tanh(w @ w) }"), HOST)


def _report(program, sender):
    gc.disable()  # This process is short-lived.
    stage = None
    try:
        for stage in _stages(program):  # noqa: B007
            pass
        sender.send(None)
    except Exception as error:
        is_plain = isinstance(error, Error | AssertionError) and str(error)
        message = str(error) if is_plain else traceback.format_exc()
        sender.send(Failure(stage, type(error).__name__, message[-2000:]))


def _stages(program):
    """Gives the name of each stage, and then carries it out."""
    yield "parse"
    module = parse(program.text)
    reference = build_reference(module)
    yield "evaluator"
    wanted = execute(reference, _RUNS)
    seen = {print_module(module)}
    for name in PASSES:
        yield name
        if (text := print_module(run_passes(module, [name]))) not in seen:
            seen.add(text)
            compare(execute(build_reference(parse(text)), _RUNS), wanted, program)
    if program.seed % 7 == 0 and "virtual_graph" not in program.text:
        yield "cutting"
        module = on_ipus(module, 2)
    yield "compile"
    bundle = build_bundle(module, _TARGETS[program.seed % len(_TARGETS)])
    first = None
    for threads, window in ((1, 2), (2, 1), (3, 3)):
        yield "native"
        with _guard_pages(at_end=threads != 3):
            machine = NativeMachine(bundle, threads)
            found = execute(machine, _RUNS, window)
        machine.close()
        compare(found, wanted, program)
        for name, array in (first := first or found).arrays.items():
            assert array.tobytes() == found.arrays[name].tobytes(), f"threads change {name}"


@contextlib.contextmanager
def _guard_pages(at_end):
    """Puts the arena, the scratch memory, each tensor and each remote buffer beside one."""

    def allocate(size, purpose):
        unit = abi.PAGE if size >= abi.PAGE else abi.ALIGNMENT
        block = guarded(TensorType(DType.u8, ()), abi.aligned(size, unit), at_end)[:size]
        if "intermediate" not in purpose:  # Nothing may rely on what the arena starts with.
            block[...] = 0
        return block

    def entries(name, remote):
        (array,) = guarded(remote.type, 1, at_end)
        array[...] = 0
        return array

    with contextlib.ExitStack() as patches:
        for user in ("memory", "native", "team"):
            patches.enter_context(mock.patch(f"ipuc.runtime.{user}.allocate", allocate))
        patches.enter_context(mock.patch("ipuc.bundle.buffers._allocate", entries))
        yield


def compare(found, wanted, program):
    # Of several faults, replicas and stages may meet any first.
    is_in_order = not any(word in program.text for word in ("replicas", "virtual_graph"))
    faults = [each.fault and (each.fault[0] if is_in_order else True) for each in (found, wanted)]
    assert faults[0] == faults[1], f"the fault is {found.fault}, and not {wanted.fault}"
    for name, array in wanted.arrays.items():
        if not array.size and name not in found.arrays:  # A pass may drop a loop of no trips.
            continue
        # A variable has an axis for the replicas only where their bits differ.
        ours, theirs = np.broadcast_arrays(found.arrays[name], array)
        if array.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs, name, strict=True)
            continue
        tolerance = _NEAR.get(array.dtype.name, 0) if name.startswith("near") else program.tolerance
        ours, theirs = ours.astype(float), theirs.astype(float)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        np.testing.assert_allclose(ours, theirs, 0, tolerance * scale, err_msg=name)
