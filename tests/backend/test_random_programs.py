"""A fixed sample of random programs. For many more: `IPUC_SEEDS=5000 pytest -n 2 THIS_FILE`."""

import os

import pytest

from tests.backend.harness import HOST, assert_agrees, with_lanes
from tests.backend.random_programs import random_program

TARGETS = [HOST, with_lanes(4), HOST._replace(cache_bytes=8192), with_lanes(16)]


@pytest.mark.parametrize("seed", range(int(os.environ.get("IPUC_SEEDS", 32))))
def test_native_code_agrees_with_the_evaluator(seed):
    text, tolerance = random_program(seed)
    assert_agrees(text, TARGETS[seed % len(TARGETS)], tolerance=tolerance)
