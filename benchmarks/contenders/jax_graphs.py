"""The same, with whole loops inside CUDA graphs, which XLA does only on request."""

import os

from benchmarks.contenders import Call, Case, jax_gpu

_KINDS = "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,WHILE"


def prepare(case: Case) -> Call:
    flags = f"--xla_gpu_enable_command_buffer={_KINDS} --xla_gpu_graph_min_graph_size=1"
    os.environ["XLA_FLAGS"] = flags
    return jax_gpu.prepare(case)
