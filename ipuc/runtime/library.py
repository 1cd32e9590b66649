"""Links object code into this process."""

import ctypes
from collections.abc import Callable, Iterable

import llvmlite.binding as llvm


class Library:
    """Loaded code. Its functions are good for as long as this object lives."""

    def __init__(self, object_code: bytes, symbols: Iterable[str]) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        builder = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
        for symbol in symbols:
            builder.export_symbol(symbol)
        self._jit = llvm.create_lljit_compiler()
        self._linked = builder.link(self._jit, "program")

    def __getitem__(self, symbol: str) -> int:
        return int(self._linked[symbol])

    def function(self, symbol: str, words: int) -> Callable[..., int]:
        """A function of 64-bit words. Other Python threads run while it does."""
        return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * words)(self[symbol])
