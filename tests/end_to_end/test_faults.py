"""A run that is killed, starved or doubled leaves the old dataset or the new one, whole."""

import json
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import beam_jobs
from beam_jobs.cli.main import main
from beam_jobs.runtime import tasks
from tests.end_to_end import faults
from tests.support import shard_bytes, write_csv

JOB = {
    "input": "data.csv",
    "features": {"x": {"scale": "z_score"}},
    "sequence": {"series_by": "key", "order_by": "x"},
    "windows": {"batch_size": 2, "time_depth": 3},
    "output": {"path": "out", "shard_mb": 0.0005, "work_dir": "scratch"},
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    write_csv(folder / "data.csv", {"x": range(40, 0, -1), "key": "abcd" * 10})
    (folder / "job.yaml").write_text(json.dumps(JOB))
    beam_jobs.run(folder / "job.yaml")
    return folder


class Site:
    """A job, and the output of an earlier run of it from another folder."""

    def __init__(self, original, folder):
        self.folder = shutil.copytree(original, folder)
        self.out, self.log = folder / "out", folder / "log"
        self.old_run = beam_jobs.describe(self.out).run

    def start(self, fault=None, at=None, is_eager=True):
        arguments = ["run", self.folder / "job.yaml", "--overwrite"]
        return faults.start(arguments, self.log, fault, at, is_eager)

    def run(self, fault=None, at=None, is_eager=True):
        return faults.finish(self.start(fault, at, is_eager))

    def committed(self):
        assert main(["verify", str(self.out)]) == 0
        return beam_jobs.describe(self.out).run

    def leftovers(self):
        manifest = beam_jobs.describe(self.out)
        kept = {"manifest.json", manifest.run, manifest.previous_run}
        scratch = [*self.folder.glob("scratch/*"), *self.out.rglob("*.partial")]
        return [path for path in self.out.iterdir() if path.name not in kept] + scratch

    def paused_at(self, pattern):
        process, flag = self.start("pause", pattern), self.folder / "log.paused"
        while not flag.exists():
            assert process.is_alive()
            time.sleep(0.05)
        return process, flag


@pytest.fixture
def site(original, tmp_path):
    return Site(original, tmp_path / "site")


STAGES = [
    r"\.live",
    "/read/",
    "/sort/",
    "/markers/Sort",
    "/archives/",
    r"\.tfrecord",
    r"\.sealed",
    "manifest",
]
ON_BEAM = ("/read/", r"\.tfrecord")  # a runner treats all stages alike, and takes seconds


def test_a_kill_at_any_stage_leaves_the_old_dataset_and_a_rerun_clears_up(site, original):
    for stage in STAGES:
        is_eager = "tfrecord" not in stage  # only small tasks leave anything to sort
        assert site.run("SIGKILL", f"write .*{stage}", is_eager) == -signal.SIGKILL, stage
        assert site.committed() == site.old_run and site.leftovers()
    assert site.run() == 0 and "going on from" in site.log.read_text()
    assert site.committed() != site.old_run and not site.leftovers()
    assert shard_bytes(site.out) == shard_bytes(original / "out")


def test_a_kill_while_old_runs_are_removed_leaves_the_new_dataset(site):
    assert site.run() == 0
    second = site.committed()
    write_csv(site.folder / "data.csv", {"x": range(9), "key": "a" * 9})
    assert site.run("SIGKILL", rf"delete .*{site.old_run}.*\.tfrecord") == -signal.SIGKILL
    assert site.committed() != second and site.leftovers()
    assert site.run() == 0 and "up to date" in site.log.read_text()
    assert not site.leftovers() and (site.out / second).is_dir()


@pytest.mark.parametrize(
    ("fault", "stage", "message"),
    [
        ("full disk", "/read/", "No space left"),
        ("full disk", "/archives/", "No space left"),
        ("full disk", r"\.tfrecord", "No space left"),
        ("full disk", "manifest", "No space left"),
        ("failing write", "/sort/", "Input/output error"),
        ("failing write", r"\.index", "Input/output error"),
        ("failing write", r"inputs\.json", "Input/output error"),
        ("SIGTERM", "/read/", "stopped"),
        ("SIGINT", r"\.tfrecord", "stopped"),
    ],
)
def test_a_failure_exits_with_1_and_keeps_only_whole_files(site, fault, stage, message):
    assert site.run(fault, f"write .*{stage}", stage not in ON_BEAM) == 1
    assert message in site.log.read_text() and "Traceback" not in site.log.read_text()
    assert site.committed() == site.old_run and not list(site.folder.rglob("*.partial"))
    assert list(site.folder.glob("scratch/*/markers/*"))


def test_a_second_run_at_the_same_time_is_turned_away(site, capsys):
    process, flag = site.paused_at(r"write .*\.tfrecord")
    assert main(["run", str(site.folder / "job.yaml"), "--overwrite"]) == 1
    assert "Another run" in capsys.readouterr().err and site.committed() == site.old_run
    flag.unlink()
    assert faults.finish(process) == 0
    assert site.committed() != site.old_run and not site.leftovers()


def test_an_input_that_changes_during_the_run_is_an_error(site):
    process, flag = site.paused_at("write .*/read/")
    data = site.folder / "data.csv"
    before = data.stat()
    data.write_bytes(data.read_bytes().replace(b"40", b"41"))
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    flag.unlink()
    assert faults.finish(process) == 1 and "changed during the run" in site.log.read_text()
    assert site.committed() == site.old_run and not site.leftovers()


def test_every_task_may_run_twice_at_once(site, original, monkeypatch):
    process, doubled = tasks._TaskFn.process, set()

    def twice(self, *arguments):
        doubled.add(self._function.__name__)
        with ThreadPoolExecutor(2) as pool:
            attempts = [pool.submit(list, process(self, *arguments)) for _ in range(2)]
        return [attempt.result() for attempt in attempts][-1]

    monkeypatch.setattr(tasks._TaskFn, "process", twice)
    beam_jobs.run(site.folder / "job.yaml", overwrite=True)
    assert {"read_rows", "cut", "merge", "save"} <= doubled and len(doubled) > 10
    assert site.committed() != site.old_run and not site.leftovers()
    assert shard_bytes(site.out) == shard_bytes(original / "out")
