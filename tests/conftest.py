import pytest


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """No test, and no command that one starts, touches the user's compile cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPUC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("IPUC_CACHE_MB", raising=False)
        yield
