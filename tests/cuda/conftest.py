import platform

import pytest

from tests.cuda.switch import use_gpu


@pytest.fixture
def gpu(request, monkeypatch):
    """The one that `--gpu` names, or else a simulated one."""
    if not request.config.getoption("--gpu"):
        if platform.libc_ver()[0] != "glibc":
            pytest.skip("the simulated GPU needs glibc")
        use_gpu(monkeypatch, "simulated")


@pytest.fixture(params=["persistent", "launched"])
def either_way(request, gpu, monkeypatch):
    """Small programs, run as large ones are too."""
    if request.param == "launched":
        monkeypatch.setattr("ipuc.schedule.gpu.scripts.SMALL_WAVE", -1)


@pytest.fixture
def through_cublas(gpu, monkeypatch):
    monkeypatch.setattr("ipuc.schedule.gpu.cublas.LARGE", 0)
    monkeypatch.setattr("ipuc.schedule.gpu.cublas.LARGE_FOR_TENSOR_CORES", 0)
