"""ONNX models as ordinary IR. It needs the `onnx` extra."""

from ipuc.errors import Error

try:
    import onnx  # noqa: F401
except ImportError:
    hint = "install it: pip install 'ipuc[onnx]'"
    raise Error("reading ONNX models needs the `onnx` package", hint=hint) from None
