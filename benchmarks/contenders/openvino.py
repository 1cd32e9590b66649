"""OpenVINO, tuned for latency, in `f32`, with static shapes and no copies of inputs or outputs."""

import importlib.util
import os

from benchmarks.contenders import Call, Case

if importlib.util.find_spec("openvino_telemetry"):
    raise SystemExit("OpenVINO would report its use: pip uninstall openvino-telemetry")

import openvino


def prepare(case: Case) -> Call:
    core = openvino.Core()
    model = core.read_model(case.program)
    model.reshape({name: list(array.shape) for name, array in case.inputs.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": len(os.sched_getaffinity(0)),
        "ENABLE_HYPER_THREADING": True,  # Or else it may leave one of the cores unused.
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(case.inputs, share_inputs=True, share_outputs=True).to_tuple()
