"""The use of NVIDIA's bindings, with their own types, and a driver that only gives answers."""

import numpy as np
import pytest

import ipuc
from tests.cuda.test_compiling import PRODUCT, WORKLOADS

cuda = pytest.importorskip("cuda.bindings.driver")
pytestmark = pytest.mark.needs_cpu


@pytest.fixture
def driver(monkeypatch):
    """Gives the names of the calls so far, and the answers, which a test may change."""
    calls, memory = [], np.zeros(64 << 20, np.uint8)
    answers = {
        "cuDeviceGetName": [b"Tesla X\0junk"],
        "cuDeviceGetAttribute": [8],
        "cuMemGetInfo": [1 << 33, 1 << 33],
        "cuMemAllocHost": [memory.ctypes.data],
        "cuEventQuery": [],
        "cuInit": [],
        "cuDriverGetVersion": [13000],
    }

    def answering(name):
        def call(*_):
            calls.append(name)
            found = answers.get(name, [1])
            return (cuda.CUresult.CUDA_SUCCESS, *found) if isinstance(found, list) else (found,)

        call.__name__ = name
        return call

    for name in (name for name in dir(cuda) if name.startswith("cu") and name[2].isupper()):
        monkeypatch.setattr(cuda, name, answering(name))
    yield calls, answers  # The memory must last.


@pytest.fixture(scope="module")
def bundle():
    return ipuc.compile(WORKLOADS / "mlp.ipuir", target="cuda")


def test_a_step_is_recorded_once_and_all_that_was_made_is_freed(driver, bundle):
    calls, _ = driver
    with ipuc.Session(bundle) as session:
        for _ in range(3):
            session.run({"x": np.zeros((32, 64)), "labels": np.zeros(32, int)})
    assert (calls.count("cuLaunchCooperativeKernel"), calls.count("cuGraphLaunch")) == (1, 3)
    for make, undo in [
        ("cuMemAlloc", "cuMemFree"),
        ("cuMemAllocHost", "cuMemFreeHost"),
        ("cuGraphInstantiate", "cuGraphExecDestroy"),
        ("cuModuleLoadData", "cuModuleUnload"),
        ("cuDevicePrimaryCtxRetain", "cuDevicePrimaryCtxRelease"),
    ]:
        assert calls.count(make) == calls.count(undo) > 0


@pytest.mark.parametrize(
    ("name", "answer", "message"),
    [
        ("cuInit", cuda.CUresult.CUDA_ERROR_NO_DEVICE, "has none to give: CUDA_ERROR_NO_DEVICE"),
        ("cuDeviceGetAttribute", [6], "the Tesla X has compute capability 6.6, and ipuc needs 7.5"),
        ("cuDriverGetVersion", [12080], "driver is for CUDA 12, but ipuc needs 13"),
        ("cuMemAlloc", cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY, "has run out of memory"),
    ],
)
def test_an_unfit_gpu_is_named_when_the_session_opens(driver, bundle, name, answer, message):
    driver[1][name] = answer
    with pytest.raises(ipuc.Error, match=message):
        ipuc.Session(bundle)


def test_large_bf16_products_need_a_newer_gpu(driver, tmp_path):
    driver[1]["cuDeviceGetAttribute"] = [7]
    (path := tmp_path / "x.ipuir").write_text(PRODUCT.format("bf16", 256))
    with pytest.raises(ipuc.Error, match=r"7\.7, and large products of `bf16` need 8\.0"):
        ipuc.Session(ipuc.compile(path, target="cuda"))
