"""Models, types and tensors, from the onnx package's form to ipuc's."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from ipuc.dtypes import Array, DType
from ipuc.errors import Error

_DTYPES = {dtype.value: dtype for dtype in DType}
_WIDENED = {"int4": np.int8, "uint4": np.uint8, "int2": np.int8, "uint2": np.uint8}
"""Weights of these types take a byte each here."""


def read_model(path: Path) -> onnx.ModelProto:
    """The model, without any weights that lie in other files."""
    try:
        model = onnx.load_model(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        hint = "a file of a few lines may be a Git LFS pointer: run `git lfs pull`"
        is_tiny = path.stat().st_size < 1024
        raise Error(f"{path} is damaged, or is no ONNX model", hint=hint * is_tiny) from None
    if not model.graph.output or not model.opset_import:
        raise Error(f"{path} is damaged, or is no ONNX model: it names no outputs or no opset")
    if not _has_valid_text(model):
        raise Error(f"{path} is damaged: a name in it is not UTF-8")
    return model


def _has_valid_text(message: Any) -> bool:
    """Protobuf hands over a string that it cannot decode as bytes."""
    for field in message.DESCRIPTOR.fields:
        if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE):
            value = getattr(message, field.name)
            items = value if field.is_repeated else [value] * message.HasField(field.name)
            is_valid = _has_valid_text if field.message_type else lambda text: type(text) is str
            if not all(map(is_valid, items)):
                return False
    return True


def dtype_of(code: int) -> DType:
    if code not in TensorProto.DataType.values() or not code:
        raise Error(f"{code} is no element type")
    name = TensorProto.DataType.Name(code).lower()
    found = _DTYPES.get(onnx.helper.tensor_dtype_to_np_dtype(code).name)
    if found is None:
        raise Error(f"tensors of type {name} are not supported")
    return found


def code_of(dtype: DType) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy))


def array_of(tensor: TensorProto, folder: Path | None) -> Array:
    """Its values, read-only. `folder` is the model's, which external data must be inside."""
    if external_file(tensor) is not None and folder is None:
        raise Error(f"`{tensor.name}` lies in another file", hint="load the model's external data")
    if tensor.data_type == TensorProto.STRING:
        dtype_of(tensor.data_type)
    try:
        if external_file(tensor) is not None:  # Loading it into the model would keep a second copy.
            tensor = TensorProto.FromString(tensor.SerializeToString())
        array = numpy_helper.to_array(tensor, str(folder or ""))
    except (ValueError, TypeError, KeyError, OSError, onnx.checker.ValidationError) as error:
        raise Error(f"cannot read the values of `{tensor.name}`: {error}") from None
    if array.dtype.name in _WIDENED:
        array = array.astype(_WIDENED[array.dtype.name])
    else:
        dtype_of(tensor.data_type)
    array.flags.writeable = False
    return array


def external_file(tensor: TensorProto) -> str | None:
    if tensor.data_location != TensorProto.EXTERNAL:
        return None
    return next((each.value for each in tensor.external_data if each.key == "location"), "")


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    """Tensors and graphs stay as they are."""
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, float):
        return float(str(np.float32(value)))  # 1e-05, and not 9.999999747378752e-06.
    if isinstance(value, list):
        return [each.decode(errors="replace") if type(each) is bytes else each for each in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (each.g for each in node.attribute if each.HasField("g"))


def all_inputs(node: onnx.NodeProto) -> Iterator[str]:
    """With all that its subgraphs read."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        yield from (output.name for output in graph.output)
        for inner in graph.node:
            yield from all_inputs(inner)
