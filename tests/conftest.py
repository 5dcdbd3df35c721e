import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ["AWS_EC2_METADATA_DISABLED"] = os.environ["NO_GCE_CHECK"] = "true"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def shared_data():
    """Real data sets that are too large to keep in the repository."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        if os.environ.get("CI") == "true":
            pytest.fail(f"CI must run the tests on real data, but {folder} is absent")
        pytest.skip(f"no real data in {folder}")
    return folder


@pytest.fixture
def memory(monkeypatch):
    """A folder on an object store that lives in this process."""
    from tests.storage.memory import MemoryStore

    store = MemoryStore(skip_instance_cache=True)
    store.store, store.pseudo_dirs = {}, [""]
    monkeypatch.setattr("beam_jobs.storage.object_stores._connect", lambda *_: store)
    return "memory://bucket/folder"


def pytest_make_parametrize_id(val, argname):
    """Compressed bytes hold the time, and all test processes must agree on the tests' names."""
    return argname if isinstance(val, bytes) else None
