"""Compile tensor programs from a readable text IR to native code, and run them."""

import importlib
from typing import TYPE_CHECKING, Any

from ipuc.errors import Error
from ipuc.version import __version__

if TYPE_CHECKING:
    from ipuc.bundle.contents import Bundle
    from ipuc.runtime.callbacks import Callbacks
    from ipuc.session import Session, compile

__all__ = ["Bundle", "Callbacks", "Error", "Session", "__version__", "compile"]


def __getattr__(name: str) -> Any:
    # NumPy and LLVM take most of a short command's time, so they load on first use.
    if name in __all__:
        return getattr(importlib.import_module("ipuc.session"), name)
    if name == "onnx":
        importlib.import_module("ipuc.onnx.backend")
        return importlib.import_module("ipuc.onnx")
    raise AttributeError(f"module 'ipuc' has no attribute {name!r}")
