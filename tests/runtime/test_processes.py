"""The DirectRunner with worker processes."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

import beam_jobs
from tests.runtime import jobs
from tests.support import shard_bytes

pytestmark = pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")

_LISTEN = "0A"
_LOOPBACK = ("0100007F", "0000000000000000FFFF00000100007F")


@pytest.fixture
def process(tmp_path):
    job = jobs.write_job(tmp_path, jobs.PLAIN)
    started = jobs.start(job, "--direct_running_mode=multi_processing", "--workers=2")
    yield started
    with contextlib.suppress(ProcessLookupError):
        os.killpg(started.pid, signal.SIGKILL)


def workers_of(process):
    """The other live processes of the command's session, whoever their parent is by now."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, _, session = path.read_text().rpartition(")")[2].split()[:4]
            if int(session) == process.pid and state != "Z":
                found.append(int(path.parent.name))
    return [pid for pid in found if pid != process.pid]


def wait_for_workers(process):
    def both():
        workers = workers_of(process)
        return len(workers) == 2 and workers

    return jobs.wait_for(both, process)


def listening_addresses(process):
    sockets = set()
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            sockets.add(os.readlink(descriptor))
    tables = Path(f"/proc/{process.pid}/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    own = (row for row in rows if row[3] == _LISTEN and f"socket:[{row[9]}]" in sockets)
    return {row[1].partition(":")[0] for row in own}


def test_gives_the_same_shards_and_listens_on_loopback_only(plain_locally, process, tmp_path):
    wait_for_workers(process)
    addresses = listening_addresses(process)
    assert addresses and addresses <= set(_LOOPBACK)
    jobs.assert_succeeds(process)
    assert shard_bytes(tmp_path / "out") == shard_bytes(plain_locally)
    assert not workers_of(process)


def test_a_killed_worker_ends_the_run_and_the_next_goes_on(plain_locally, process, tmp_path):
    jobs.wait_for(lambda: list(tmp_path.glob("out/*/work/read/*.arrow")), process)
    os.kill(wait_for_workers(process)[0], signal.SIGKILL)
    jobs.assert_fails_briefly(jobs.finish(process), 1, "A worker died")
    assert not workers_of(process)
    assert beam_jobs.run(tmp_path / "job.yaml")["resumed"]
    assert shard_bytes(tmp_path / "out") == shard_bytes(plain_locally)


def test_sigterm_ends_the_workers(process, tmp_path):
    wait_for_workers(process)
    process.terminate()
    jobs.assert_fails_briefly(jobs.finish(process), 1, "stopped")
    assert not workers_of(process)
    assert not (tmp_path / "out" / "manifest.json").exists()
