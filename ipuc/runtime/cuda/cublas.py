"""The one routine of cuBLAS that ipuc calls. The numbers are those of `cublas_api.h`."""

import ctypes
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import Any

from ipuc.bundle.commands import Matrices, Multiply
from ipuc.errors import Error

WORKSPACE_BYTES = 32 << 20
"""With its own, it allocates nothing in a graph, and gives the same bits at every run."""

_TYPES = {"f32": 0, "f64": 1, "f16": 2, "bf16": 14}
_IN_F32, _IN_F64, _IN_TF32 = 68, 70, 77
_NO_NARROW_SUMS = 16
_ANY_ALGORITHM = -1


class Cublas:
    def __init__(self, stream: int, workspace: int, cure: str) -> None:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        try:
            self._library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
        except RuntimeError:
            message = "this program's large products need cuBLAS, which is missing"
            raise Error(message, hint=cure) from None
        self._handle = c_void_p()
        self._call("cublasCreate_v2", ctypes.byref(self._handle))
        self._call("cublasSetStream_v2", self._handle, c_void_p(stream))
        room = c_void_p(workspace), c_size_t(WORKSPACE_BYTES)
        self._call("cublasSetWorkspace_v2", self._handle, *room)
        self._call("cublasSetMathMode", self._handle, _NO_NARROW_SUMS)

    def _call(self, name: str, *arguments: Any) -> None:
        if status := self._library[name](*arguments):
            spell = ctypes.CFUNCTYPE(ctypes.c_char_p, c_int)(
                ("cublasGetStatusString", self._library)
            )
            raise Error(f"cuBLAS failed in {name}: {spell(status).decode()}")

    def multiply(self, product: Multiply, left: int, right: int, result: int) -> None:
        """It goes by columns, so it is given the transposed product: right times left."""
        (batch, rows, columns, depth), type = product.sizes, _TYPES[product.dtype]
        number = ctypes.c_double if product.dtype == "f64" else ctypes.c_float
        precision = _IN_TF32 if product.allows_tf32 and product.dtype == "f32" else _IN_F32

        def operand(address: int, matrices: Matrices) -> tuple[Any, ...]:
            return c_void_p(address), type, matrices.step, c_longlong(matrices.batch_step)

        self._call(
            "cublasGemmStridedBatchedEx",
            self._handle,
            *(int(product.right.by_columns), int(product.left.by_columns), columns, rows, depth),
            ctypes.byref(number(1)),
            *operand(right, product.right),
            *operand(left, product.left),
            ctypes.byref(number(0)),
            *(c_void_p(result), type, columns, c_longlong(rows * columns), batch),
            _IN_F64 if product.dtype == "f64" else precision,
            _ANY_ALGORITHM,
        )

    def close(self) -> None:
        self._library.cublasDestroy_v2(self._handle)
