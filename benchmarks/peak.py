"""The machine's peak: every core does nothing but multiply and add in its registers."""

import ctypes
import functools
import threading
import time

from ipuc.codegen.objects import object_files
from ipuc.codegen.targets import find_target
from ipuc.dtypes import DType
from ipuc.loops.code import WORD, Code
from ipuc.loops.instructions import Function
from ipuc.loops.target import Target
from ipuc.runtime.library import Library

_CHAINS, _TRIPS = 12, 20_000_000


def _busy_loop(target: Target) -> Function:
    code, lanes = Code(target), target.lanes(DType.f32)
    factor = code.parameter().to(DType.f32).spread(lanes)
    cells = [code.cell(factor + number) for number in range(_CHAINS)]
    for _ in code.loop(0, _TRIPS):
        for cell in cells:
            cell.value = factor.fma(factor, cell.value)
    code.return_(sum((cell.value for cell in cells), factor).eq(0).any().to(WORD))
    return code.finish("busy", exported=True)


@functools.cache
def _library() -> Library:
    target = find_target()
    return Library(object_files([_busy_loop(target)], target), ["busy"])


def peak_flops(threads: int, tries: int = 7) -> float:
    busy = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(_library()["busy"])

    def seconds() -> float:
        workers = [threading.Thread(target=busy, args=[1]) for _ in range(threads)]
        start = time.perf_counter()
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        return time.perf_counter() - start

    work = 2 * threads * _CHAINS * _TRIPS * find_target().lanes(DType.f32)
    return work / min(seconds() for _ in range(tries))
