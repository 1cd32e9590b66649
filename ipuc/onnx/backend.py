"""An `onnx.backend` that runs native code. It compiles when it sees the inputs.

An input that a shape depends on is fixed then, and another value of it compiles again.
"""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import onnx
from onnx.backend import base

from ipuc.codegen.targets import find_target
from ipuc.compiler.backend import build_bundle
from ipuc.dtypes import Array
from ipuc.errors import Error, counted
from ipuc.onnx.importer import fed_inputs, import_model
from ipuc.session import Session

_MOST_COMPILED = 16


class _Compiled:
    def __init__(self, model: onnx.ModelProto, arrays: Mapping[str, Array]) -> None:
        self._shapes = {name: array.shape for name, array in arrays.items()}
        self._fixed: dict[str, Array] = {}
        module = import_model(
            model, self._shapes, fix_input=lambda n: self._fixed.setdefault(n, arrays[n].copy())
        )
        bundle = build_bundle(module, find_target())
        if "random.draws" in bundle.signature.variables:
            message = "this model draws random numbers, so no result could be compared with another"
            raise Error(message, hint="`ipuc import` and `ipuc.compile` take it")
        self._loaded, self._session = bundle.signature.entries["main"].inputs, Session(bundle)

    def suits(self, arrays: Mapping[str, Array]) -> bool:
        is_alike = all(arrays[name].shape == shape for name, shape in self._shapes.items())
        return is_alike and all(np.array_equal(arrays[n], a) for n, a in self._fixed.items())

    def run(self, arrays: Mapping[str, Array]) -> list[Array]:
        return [*self._session.run({name: arrays[name] for name in self._loaded}, runs=1).values()]


class Prepared(base.BackendRep):
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, self._inputs = model, list(fed_inputs(model.graph))
        self._compiled: list[_Compiled] = []

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the model's order, a dict by name, or one array."""
        arrays = self._named(inputs)
        compiled = next((each for each in self._compiled if each.suits(arrays)), None)
        if compiled is None:
            compiled = _Compiled(self._model, arrays)
            self._compiled = [compiled, *self._compiled[: _MOST_COMPILED - 1]]
        names = [each.name for each in self._model.graph.output]
        found = dict(zip(dict.fromkeys(names), compiled.run(arrays), strict=True))
        outputs: Any = base.namedtupledict("Outputs", names)
        return cast("tuple[Any, ...]", outputs(*map(found.get, names)))

    def _named(self, inputs: Any) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            inputs = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(inputs) != len(self._inputs):
                raise Error(
                    f"the model takes {counted(len(self._inputs), 'input')}, not {len(inputs)}"
                )
            inputs = dict(zip(self._inputs, inputs, strict=True))
        if inputs.keys() != {*self._inputs}:
            raise Error(f"the model takes the inputs {self._inputs}, not {list(inputs)}")
        return {name: _as_array(name, inputs[name]) for name in self._inputs}


def _as_array(name: str, value: Any) -> Array:
    try:
        is_proto = isinstance(value, onnx.TensorProto)
        return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)
    except ValueError:
        raise Error(f"the input `{name}` is no tensor; sequences are not supported") from None


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **_: Any) -> Prepared:
        if not cls.supports_device(device):
            raise Error(f"there is no device `{device}`, only CPU")
        return Prepared(model)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


prepare, run_model, supports_device = Backend.prepare, Backend.run_model, Backend.supports_device
