"""Input, output and work folder on an emulator of Google Cloud Storage."""

import subprocess
import sys
import uuid

import pytest

import beam_jobs
from beam_jobs import storage
from tests.runtime import jobs
from tests.storage.contract import StoreContract

pytestmark = pytest.mark.cluster


@pytest.fixture
def folder(gcs):
    return f"gs://{gcs.bucket}/{uuid.uuid4().hex}"


class TestGcsStore(StoreContract):
    def test_what_another_process_has_changed_shows_at_once(self, folder):
        """The flags that keep two commits apart depend on this."""
        storage.write(f"{folder}/flag", b"")
        assert storage.stat(f"{folder}/flag") and storage.list_names(folder)
        program = f"from beam_jobs import storage; storage.delete(['{folder}/flag'])"
        subprocess.run([sys.executable, "-c", program], check=True)
        assert not storage.stat(f"{folder}/flag") and not storage.list_names(folder)


def test_all_stages(folder, tmp_path, windowed_locally):
    output = {"path": f"{folder}/out", "shard_mb": 0.01}
    job = jobs.write_job(tmp_path, jobs.WINDOWED, input=f"{folder}/data", output=output)
    storage.copy_folder(str(tmp_path / "data"), f"{folder}/data")
    assert beam_jobs.run(job)["status"] == "written"
    jobs.assert_same_dataset(f"{folder}/out", windowed_locally)
    assert beam_jobs.run(job)["status"] == "up to date"
    assert not [info for info in storage.walk(f"{folder}/out") if "/work/" in info.path]
