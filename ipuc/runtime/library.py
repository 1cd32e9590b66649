"""Links object code into this process."""

from collections.abc import Iterable


class Library:
    """Loaded code. Its functions are good for as long as this object lives."""

    def __init__(self, objects: Iterable[bytes], symbols: Iterable[str]) -> None:
        import llvmlite.binding as llvm  # It takes 45 MB, which reading a model needs first.

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for symbol in symbols:
            builder.export_symbol(symbol)
        # The default linker maps code and constants apart, and aborts if they end up far apart.
        self._jit = llvm.create_lljit_compiler(use_jit_link=True)
        self._linked = builder.link(self._jit, "program")

    def __getitem__(self, symbol: str) -> int:
        return int(self._linked[symbol])
