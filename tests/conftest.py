import signal
from contextlib import ExitStack, closing

import pytest

from ipuc.runtime.cuda.driver import Device
from tests.cuda.switch import use_gpu


def pytest_addoption(parser):
    parser.addoption(
        "--gpu",
        choices=["real", "simulated"],
        help="what `native` means in the tests, in the place of the CPU",
    )


def pytest_collection_modifyitems(config, items):
    gpu = config.getoption("--gpu")
    unfit = {"needs_cpu"} if gpu == "real" else {"needs_gpu", *["needs_cpu"] * bool(gpu)}
    items[:] = [item for item in items if unfit.isdisjoint(m.name for m in item.iter_markers())]


@pytest.fixture(autouse=True, scope="session")
def heeded_interrupts():
    """A shell starts its background jobs with SIGINT ignored, and children would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """No test, and no command that one starts, touches the user's compile cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPUC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("IPUC_CACHE_MB", raising=False)
        yield


@pytest.fixture(autouse=True, scope="session")
def chosen_processor(request):
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        if gpu := request.config.getoption("--gpu"):
            use_gpu(patch, gpu)
        if gpu == "real":  # Or each test would wait for the driver to make a context.
            stack.enter_context(closing(Device()))
        yield
