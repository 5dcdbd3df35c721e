"""PortableRunner against Beam's local job service, with its workers in this process."""

import pytest
from apache_beam.runners.portability import local_job_service
from apache_beam.runners.portability.fn_api_runner import worker_handlers

import beam_jobs
from beam_jobs.runtime import patches
from tests.runtime import jobs
from tests.support import shard_bytes


@pytest.fixture
def options(tmp_path, monkeypatch):
    monkeypatch.setattr(
        worker_handlers.ExternalWorkerHandler, "host_from_worker", lambda _: "127.0.0.1"
    )
    service = local_job_service.LocalJobServicer(str(tmp_path / "staging"))
    with patches.on_loopback(worker_handlers):
        port = service.start_grpc_server()
        yield [
            "--runner=PortableRunner",
            f"--job_endpoint=localhost:{port}",
            "--environment_type=LOOPBACK",
        ]
        service.stop()


def test_all_stages_give_the_same_shards(options, tmp_path):
    expected = jobs.run_locally(tmp_path / "local", jobs.WINDOWED)
    beam_jobs.run(jobs.write_job(tmp_path, jobs.WINDOWED), beam_args=options)
    assert shard_bytes(tmp_path / "out") == shard_bytes(expected)
