"""ONNX Runtime, with all its optimisations, and told the inputs' shapes."""

import os

import onnx
import onnxruntime

from benchmarks.contenders import Call, Case


def _add_mul(case: Case) -> bytes:
    inputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in case.inputs.items())
    body = "total = Add(a, b) product = Mul(a, b)"
    graph = f"add_mul ({inputs}) => (float[n] total, float[n] product) {{ {body} }}"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20]> {graph}')
    return bytes(model.SerializeToString())


def prepare(case: Case) -> Call:
    if case.program == "add_mul":
        tiny = onnxruntime.InferenceSession(_add_mul(case))
        return lambda: tiny.run(None, case.inputs)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    for given in onnx.load(case.program, load_external_data=False).graph.input:
        for axis, extent in zip(
            given.type.tensor_type.shape.dim, case.inputs[given.name].shape, strict=True
        ):
            if axis.dim_param:
                options.add_free_dimension_override_by_name(axis.dim_param, extent)
    session = onnxruntime.InferenceSession(case.program, options)
    return lambda: session.run(None, case.inputs)
