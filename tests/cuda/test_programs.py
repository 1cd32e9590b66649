"""Random programs, as in `tests/fuzz/`. `IPUC_GPU_SEEDS=FIRST:STOP` chooses others."""

import os
from contextlib import closing

import pytest

from ipuc.compiler.backend import build_bundle, build_reference
from ipuc.loops.target import Gpu
from ipuc.session import open_machine
from ipuc.text.loader import parse
from tests.backend.harness import CUDA, execute
from tests.fuzz.checks import compare
from tests.fuzz.programs import random_program

GPUS = [Gpu(), Gpu(processors=8, threads=64, shared_bytes=8192), Gpu(processors=32, threads=32)]


@pytest.mark.parametrize("seed", range(*map(int, os.getenv("IPUC_GPU_SEEDS", "0:24").split(":"))))
def test_a_random_program_agrees_with_the_evaluator_and_with_itself(gpu, monkeypatch, seed):
    if seed % 2:
        monkeypatch.setattr("ipuc.schedule.gpu.scripts.SMALL_WAVE", -1)
    if seed % 4 == 3:
        monkeypatch.setattr("ipuc.schedule.gpu.scripts.LARGE_WAVE", -1)
        monkeypatch.setattr("ipuc.schedule.gpu.cublas.LARGE", 0)
    program = random_program(seed)
    module, outcomes = parse(program.text), []
    bundle = build_bundle(module, CUDA._replace(gpu=GPUS[seed % len(GPUS)]))
    for window in (1, 2):
        with closing(open_machine(bundle)) as machine:
            outcomes.append(execute(machine, 2, window))
    compare(outcomes[0], execute(build_reference(module), 2), program)
    for name, array in outcomes[0].arrays.items():
        assert array.tobytes() == outcomes[1].arrays[name].tobytes(), f"{name} changes"
