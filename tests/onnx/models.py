"""Small models, from ONNX's own text form."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from ipuc.onnx import backend
from ipuc.onnx.importer import import_model


def model_of(text, opset=21, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "vendor": 1]>'
    model = onnx.parser.parse_model(f"{header} graph {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in weights.items())
    return model


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def assert_agrees(model, **inputs):
    """With the onnx package's evaluator. Returns the names of the ops that it was imported as."""
    expected = ReferenceEvaluator(model).run(None, inputs)
    for found, wanted in zip(backend.run_model(model, inputs), expected, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-4, 1e-5, strict=True)
    module = import_model(model, {name: array.shape for name, array in inputs.items()})
    return [node.op.name for node in module.subgraphs[0].body.walk() if node.inputs or node.regions]
