"""Links object code into this process."""

import llvmlite.binding as llvm


class Library:
    """Loaded code. Its addresses are good for as long as this object lives."""

    def __init__(self, object_code: bytes, symbols: list[str]) -> None:
        llvm.initialize_native_target()
        builder = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
        for symbol in symbols:
            builder.export_symbol(symbol)
        self._jit = llvm.create_lljit_compiler()
        self._linked = builder.link(self._jit, "program")

    def __getitem__(self, symbol: str) -> int:
        return int(self._linked[symbol])
