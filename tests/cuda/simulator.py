"""A stand-in for the GPU, so that all but its driver, cuBLAS and LLVM's PTX is tested anywhere."""

import ctypes

import numpy as np

from ipuc.codegen.objects import ObjectFiles
from ipuc.dtypes import DType, TensorType
from ipuc.runtime.library import Library
from ipuc.runtime.memory import address_of, array_at
from tests.backend.harness import guarded
from tests.cuda import fibres

_host_code = {}
"""By the PTX that it stands for."""


class _WithTwins(ObjectFiles):
    def finish(self):
        code = super().finish()
        if self._target.gpu:
            _host_code[code[0]] = fibres.host_code(self._part)
        return code


def install(patch):
    patch.setattr("ipuc.compiler.backend.ObjectFiles", _WithTwins)
    patch.setattr("ipuc.runtime.cuda.driver.Device", SimulatedDevice)


class SimulatedDevice:
    """It does all that it is asked at once."""

    name = "simulated GPU"

    def __init__(self):
        self._memory, self._recorded, self._launches = [], None, 0

    def _do(self, work):
        return work() if self._recorded is None else self._recorded.append(work)

    def free_bytes(self):
        return 4 << 30

    def pinned(self, size):
        self._memory.append(guarded(TensorType(DType.u8, ()), -(-size // 256) * 256, at_end=True))
        return self._memory[-1][:size]

    def allocate(self, size):
        (room := self.pinned(size or 1))[:] = 0
        return address_of(room)

    def reach(self, array):
        return address_of(array)

    def copy(self, target, source, size, queue=None):
        self._do(lambda: ctypes.memmove(target, source, size))

    def load(self, ptx, launches):
        twins = {f"{launch.function}_from" for launch in launches}
        self._library = Library(_host_code[ptx], twins)

    def launch(self, launch, words):
        def work():
            self._launches += 1
            fibres.run(self._library, launch, words, is_backward=self._launches % 3 == 1)

        self._do(work)

    def load_cublas(self, dtypes):
        return lambda *arguments: self._do(lambda: _multiply(*arguments))

    def record(self, work):
        self._recorded = recorded = []
        try:
            work()
        finally:
            self._recorded = None
        return lambda: [each() for each in recorded]

    def has_come(self, event):
        return True

    def _nothing(self, *_):
        pass

    enter = close = event = mark = hold = finish = _nothing


def _multiply(product, left, right, result):
    dtype, (batch, rows, columns, depth) = DType[product.dtype], product.sizes

    def operand(address, matrices, *shape):
        steps = matrices.batch_step, *(matrices.step, 1)[:: -1 if matrices.by_columns else 1]
        first = array_at(address, TensorType(dtype, (1,))).view(dtype.unsigned.numpy)
        strides = [step * dtype.itemsize for step in steps]
        bits = np.lib.stride_tricks.as_strided(first, (batch, *shape), strides)
        return bits.view(dtype.numpy).astype(dtype.wide.numpy)

    a, b = operand(left, product.left, rows, depth), operand(right, product.right, depth, columns)
    with np.errstate(all="ignore"):
        array_at(result, TensorType(dtype, (batch, rows, columns)))[...] = a @ b
