"""Real clusters on loopback, for the tests marked ``cluster``.

Each fixture yields the JSON that ``cluster/cluster.sh start`` prints, as attributes. They last for
a module, so that idle JVMs do not pile up. Workers run a Python that has our dependencies
but not our packages, so every job here depends on its code being shipped.
"""

import json
import os
import socket
import subprocess
import sys
import sysconfig
import time
import urllib.request
import venv
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.runtime import jobs

SCRIPT = Path(__file__).resolve().parents[2] / "cluster" / "cluster.sh"


@pytest.fixture(scope="session")
def worker_python(tmp_path_factory):
    return python_without(tmp_path_factory.mktemp("worker-python"))


@pytest.fixture
def python_without_pydantic(tmp_path_factory):
    return python_without(tmp_path_factory.mktemp("lacking-python"), "pydantic")


def python_without(home, *names):
    """An environment with all that ours has, except for our own packages and those named."""
    left_out = ("easy-install.pth", *names)
    venv.create(home, symlinks=True)
    (packages,) = home.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "beam_jobs" not in entry.name and entry.name not in left_out:
            (packages / entry.name).symlink_to(entry)
    return home / "bin" / "python"


@pytest.fixture(scope="session")
def windowed_locally(tmp_path_factory):
    return jobs.run_locally(tmp_path_factory.mktemp("local"), jobs.WINDOWED)


@contextmanager
def running(service, tmp_path_factory, worker_python=sys.executable):
    state = tmp_path_factory.mktemp(service)
    env = {**os.environ, "BEAM_JOBS_CLUSTER_DIR": str(state), "BEAM_JOBS_PYTHON": sys.executable}
    env["BEAM_JOBS_WORKER_PYTHON"] = str(worker_python)

    def call(command):
        done = subprocess.run([SCRIPT, command, service], env=env, capture_output=True, text=True)
        if done.returncode:
            pytest.fail(f"cluster.sh {command} {service}:\n{done.stderr}", pytrace=False)
        return done.stdout

    try:
        yield SimpleNamespace(**json.loads(call("start")))
    finally:
        call("stop")


@pytest.fixture(scope="module")
def flink(tmp_path_factory, worker_python):
    """Has ``beam_options``, ``job_endpoint``, ``rest_url``, ``logs`` and ``pids``.

    The keys of ``pids`` are jobmanager, taskmanager-1, taskmanager-2 and job-server. A TaskManager
    has the same name in Flink's REST API, and ``os.killpg`` on its pid ends its workers too. A
    killed one does not come back, so such a test should be alone in its module or the last in it.
    """
    with running("flink", tmp_path_factory, worker_python) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def spark(tmp_path_factory, worker_python):
    """Has ``beam_options``, ``job_endpoint``, ``logs`` and ``pids``."""
    with running("spark", tmp_path_factory, worker_python) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """Has ``beam_options``, ``endpoint_url``, ``region``, ``bucket``, ``access_key_id``,
    ``secret_access_key``, ``logs`` and ``pids``.

    Meanwhile the AWS variables point at this server, so that a client made without options
    reaches neither Amazon nor a metadata service.
    """
    with running("s3", tmp_path_factory) as server, pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
            patch.delenv(name, raising=False)
        patch.setenv("AWS_ENDPOINT_URL", server.endpoint_url)
        patch.setenv("AWS_DEFAULT_REGION", server.region)
        patch.setenv("AWS_ACCESS_KEY_ID", server.access_key_id)
        patch.setenv("AWS_SECRET_ACCESS_KEY", server.secret_access_key)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        # The default session would keep the credentials of an earlier server.
        patch.setattr("boto3.DEFAULT_SESSION", None)
        yield server


@pytest.fixture(scope="module")
def gcs(tmp_path_factory):
    """An emulator of Google Cloud Storage. Has ``endpoint_url`` and ``bucket``."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url, bucket = f"http://127.0.0.1:{port}", "beam-jobs"
    options = ["--host=127.0.0.1", f"--port={port}", f"--default-bucket={bucket}", "-M", "-q"]
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", *options]
    with (
        subprocess.Popen(command, cwd=tmp_path_factory.mktemp("gcs")) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            patch.setenv("STORAGE_EMULATOR_HOST", url)
            deadline = time.monotonic() + 60
            while not _answers(url):
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
            yield SimpleNamespace(endpoint_url=url, bucket=bucket)
        finally:
            server.kill()


def _answers(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5):
            return True
    except OSError:
        return False
