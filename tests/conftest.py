import os

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
pytest.register_assert_rewrite("tests.oracle")


@pytest.fixture(autouse=True, scope="session")
def temporary_cache(tmp_path_factory):
    """No test reads or fills the user's compile cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNFLOW_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
