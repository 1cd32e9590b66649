"""JAX on a GPU, in full `f32`. Inner loops are unrolled, so that XLA's CUDA graphs are long."""

import os
from functools import partial

import jax

from benchmarks.contenders import Call, Case
from benchmarks.contenders.jax import PROGRAMS, lstm, recurrence, training

_UNROLLED = {
    "lstm": partial(training, partial(lstm, unroll=32)),
    "recurrence": partial(recurrence, unroll=50),
}


def prepare(case: Case) -> Call:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax.config.update("jax_platforms", "cuda")
    jax.config.update("jax_default_matmul_precision", "highest")
    return (PROGRAMS | _UNROLLED)[case.program](case)
