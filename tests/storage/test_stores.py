import pytest
from apache_beam.io.filesystems import FileSystems

import beam_jobs
from beam_jobs import storage
from beam_jobs.errors import JobError
from beam_jobs.storage.gfile import GFileStore
from tests.runtime import jobs
from tests.storage.contract import StoreContract
from tests.storage.memory import MemoryFileSystem
from tests.support import load_all


@pytest.fixture
def memory():
    yield "memory://bucket"
    MemoryFileSystem.files.clear()


class TestLocalStore(StoreContract):
    @pytest.fixture
    def folder(self, tmp_path):
        return str(tmp_path)


class TestGFileStore(StoreContract):
    @pytest.fixture
    def folder(self, tmp_path, monkeypatch):
        monkeypatch.setattr(storage, "_store_of", lambda _: GFileStore())
        return f"file://{tmp_path}"


class TestBeamStore(StoreContract):
    @pytest.fixture
    def folder(self, memory):
        return f"{memory}/folder"


def test_a_job_wholly_on_a_file_system_of_beams(memory, tmp_path):
    """TensorFlow cannot reach it, so the vocabulary is analyzed in a nested pipeline."""
    settings = {"features": {"weather": {"encode": "index"}}}
    expected = load_all(jobs.run_locally(tmp_path, settings))
    storage.copy_folder(str(tmp_path / "data"), f"{memory}/data")
    beam_jobs.run(settings | {"input": f"{memory}/data/*.csv", "output": f"{memory}/out"})
    found = load_all(f"{memory}/out")
    assert {n: v.tolist() for n, v in found.items()} == {n: v.tolist() for n, v in expected.items()}


def test_a_file_system_has_its_options_before_the_input_is_listed(memory, monkeypatch):
    monkeypatch.setattr(FileSystems, "_pipeline_options", None)
    with pytest.raises(JobError, match="nothing"):
        job = jobs.PLAIN | {"input": f"{memory}/nothing", "output": f"{memory}/out"}
        beam_jobs.run(job, beam_args=["--hdfs_user=someone"])
    assert FileSystems._pipeline_options.get_all_options()["hdfs_user"] == "someone"


def test_an_unknown_scheme_is_refused():
    with pytest.raises(JobError, match="cannot reach nowhere://"):
        storage.stat("nowhere://bucket/file")
