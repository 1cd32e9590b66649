"""Runs programs natively and through the evaluator, on windows that catch stray accesses."""

import ctypes
import itertools
import mmap
import zlib
from contextlib import closing
from typing import NamedTuple

import numpy as np

from ipuc.codegen.targets import find_target
from ipuc.compiler.backend import build_bundle, build_reference, lower
from ipuc.errors import Error
from ipuc.runtime.variables import Variables
from ipuc.schedule.steps import Kernel, walk
from ipuc.session import open_machine
from ipuc.text.loader import parse

HOST, CUDA = find_target(), find_target("cuda")
ON_GPU = False
_POISON = 0x5B
_PROT_NONE = 0
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def with_lanes(lanes):
    """This CPU, described as one with so many `f32` lanes. LLVM splits what is too wide."""
    return HOST._replace(vector_bytes=4 * lanes, registers=16 if lanes == 8 else 32)


def guarded(type, count, at_end):
    """A window that ends, or else starts, at a page which it is fatal to touch."""
    size, page = count * type.nbytes, mmap.PAGESIZE
    room = -(-size // page) * page
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    pages[page:-page] = _POISON
    for guard in (pages[:page], pages[-page:]):
        assert _mprotect(guard.ctypes.data, page, _PROT_NONE) == 0
    start = page + (room - size if at_end else 0)
    return pages[start : start + size].view(type.dtype.numpy).reshape(count, *type.shape)


def small_integers(name, type):
    """Endless transfers. Their sums and products are exact, in any order and in any type."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    low, high = max(type.dtype.limits[0], -4), min(type.dtype.limits[1], 4)
    while True:
        yield random.integers(low, high + 1, type.shape).astype(type.dtype.numpy)


def _source(transfers, type, count):
    transfers = iter(transfers)
    for at_end in itertools.cycle([True, False]):
        if not (some := list(itertools.islice(transfers, count))):
            return
        window = guarded(type, len(some), at_end)
        window[...] = some
        yield window
        window.reshape(-1).view(np.uint8)[...] = _POISON  # It may be read only until now.


class _Sink:
    def __init__(self, type, count):
        self._windows = (guarded(type, count, at_end) for at_end in itertools.cycle([True, False]))
        self.kept = np.empty((0, *type.shape), type.dtype.numpy)

    def room(self):
        self._window = next(self._windows)
        return self._window

    def commit(self, count):
        self.kept = np.concatenate([self.kept, self._window[:count]])


class Outcome(NamedTuple):
    arrays: dict[str, np.ndarray]
    """Each output's transfers, and each variable's last value. A fault leaves none."""
    fault: tuple[str, int | None] | None = None
    """Its message and its line."""


def execute(machine, runs, window=1, inputs=None):
    """Run each entry, with `window` transfers to a window. Inputs not given are small integers."""
    arrays = {}
    for entry in machine.signature.entries.values():
        sources = {}
        for name, port in entry.inputs.items():
            transfers = (inputs or {}).get(name, small_integers(name, port.together))
            sources[name] = _source(transfers, port.together, window)
        sinks = {name: _Sink(port.together, window) for name, port in entry.outputs.items()}
        try:
            machine.execute(entry, runs, sources, sinks)
        except Error as error:
            return Outcome({}, (error.message, error.span and error.span.line))
        arrays |= {name: sink.kept for name, sink in sinks.items()}
    return Outcome(arrays | dict(Variables(machine)))


def compiled(module, target=HOST):
    return build_bundle(module, CUDA if ON_GPU and not target.gpu else target)


def assert_agrees(text, target=HOST, *, runs=2, tolerance=0, inputs=None):
    """Native code gives what the evaluator does, and the same bits on 1, 2 and 3 threads.

    The tolerance is a fraction of each array's largest magnitude. Returns the native outcome.
    """
    module = parse(text)
    expected = execute(build_reference(module), runs, inputs=inputs)
    bundle, outcomes = compiled(module, target), []
    for threads, window in ((1, 2), (2, 1), (3, 3)):
        with closing(open_machine(bundle, threads=threads)) as machine:
            outcomes.append(execute(machine, runs, window, inputs))
        assert outcomes[-1].fault == expected.fault, (threads, outcomes[-1].fault, expected.fault)
    for name, wanted in expected.arrays.items():
        found, *others = (outcome.arrays[name] for outcome in outcomes)
        _assert_close(found, wanted, tolerance, name)
        assert all(each.tobytes() == found.tobytes() for each in others), f"threads change {name}"
    return outcomes[0]


def _assert_close(found, wanted, tolerance, name):
    if wanted.dtype.kind in "biu":
        np.testing.assert_array_equal(found, wanted, err_msg=name, strict=True)
        return
    found, wanted = found.astype(np.float64), wanted.astype(np.float64)
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
    np.testing.assert_allclose(found, wanted, 0, tolerance * scale, err_msg=name, strict=True)


def scheduled(text, target=HOST):
    return lower(parse(text), target).scheduled


def kernels_of(plan):
    return [step for step in walk(plan.steps) if isinstance(step, Kernel)]
