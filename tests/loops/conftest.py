"""Compiles and runs small functions of the loop IR."""

import ctypes

import numpy as np
import pytest

from ipuc.codegen.objects import object_files
from ipuc.codegen.targets import find_target
from ipuc.dtypes import DType
from ipuc.loops.code import Code
from ipuc.loops.index import Index, chunks
from ipuc.loops.memory import Memory
from ipuc.runtime.library import Library


class Machine:
    def __init__(self, target):
        self.target = target

    def run(self, kernel, *arrays):
        """Run `kernel(code, *memories)`, with one memory for each array."""
        code = Code(self.target)
        kernel(code, *(Memory(code.parameter(), DType(array.dtype.name)) for array in arrays))
        function = code.finish("kernel", exported=True)
        library = Library(object_files([function], self.target), ["kernel"])
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * len(arrays))
        signature(library["kernel"])(*(array.ctypes.data for array in arrays))

    def map(self, function, *operands, lanes=8, dtype=None):
        """`function` of each element, computed `lanes` at a time."""
        result = np.empty(len(operands[0]), dtype or operands[0].dtype)

        def kernel(code, output, *inputs):
            for start, width in chunks(code, len(result), lanes):
                index = start + Index.lanes(width)
                output[index] = function(*(each[index] for each in inputs))

        self.run(kernel, result, *map(np.ascontiguousarray, operands))
        return result


@pytest.fixture(scope="session")
def host():
    return Machine(find_target())


@pytest.fixture(params=["native", "x86-64"])
def machine(request, host):
    """This CPU, and the least x86-64, which has no fused `fma` and no `f16` conversions."""
    target = find_target(request.param)
    if target.triple != host.target.triple:
        pytest.skip("this CPU cannot run x86-64 code")
    return Machine(target)
