import pytest

import beam_jobs
from beam_jobs import storage
from beam_jobs.errors import JobError
from tests.runtime import jobs
from tests.storage.contract import StoreContract
from tests.support import load_all


class TestDisk(StoreContract):
    @pytest.fixture
    def folder(self, tmp_path):
        return str(tmp_path)


class TestMemory(StoreContract):
    @pytest.fixture
    def folder(self, memory):
        return memory


def test_a_job_wholly_on_a_store_that_tensorflow_cannot_reach(memory, tmp_path):
    settings = {"features": {"weather": {"encode": "index"}}}
    expected = load_all(jobs.run_locally(tmp_path, settings))
    storage.copy_folder(str(tmp_path / "data"), f"{memory}/data")
    beam_jobs.run(settings | {"input": f"{memory}/data/*.csv", "output": f"{memory}/out"})
    found = load_all(f"{memory}/out")
    assert {n: v.tolist() for n, v in found.items()} == {n: v.tolist() for n, v in expected.items()}


@pytest.mark.parametrize("scheme", ["hdfs", "azfs", "nowhere"])
def test_other_stores_are_refused(scheme):
    with pytest.raises(JobError, match=f"cannot reach {scheme}://"):
        storage.stat(f"{scheme}://bucket/file")
