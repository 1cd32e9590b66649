"""ONNX Runtime, with all its optimisations, and told the inputs' shapes."""

import os

import onnx
import onnxruntime

from benchmarks.contenders import Call, Case


def prepare(case: Case) -> Call:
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
