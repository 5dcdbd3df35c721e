"""Input, output and work folder on a real S3 server."""

import gzip
import hashlib
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import uuid

import numpy as np
import pytest

import beam_jobs
from beam_jobs import storage
from beam_jobs.errors import JobError
from tests.cluster import samples
from tests.runtime import jobs
from tests.storage.contract import StoreContract
from tests.support import command, load_all

pytestmark = pytest.mark.cluster


@pytest.fixture
def folder(s3):
    return f"s3://{s3.bucket}/{uuid.uuid4().hex}"


@pytest.fixture
def plain(folder, tmp_path):
    storage.copy_folder(str(jobs.write_input(tmp_path / "data")), f"{folder}/data")
    output = {"path": f"{folder}/out", "work_dir": f"{folder}/work", "shard_mb": 0.02}
    return jobs.PLAIN | {"input": f"{folder}/data", "output": output}


@pytest.fixture(scope="module")
def windowed(s3, tmp_path_factory):
    """The job with all stages, on input of which one file is gzipped and one is empty."""
    here, root = tmp_path_factory.mktemp("windowed"), f"s3://{s3.bucket}/windowed"
    output = {"path": f"{root}/out", "shard_mb": 0.01, "compression": "gzip"}
    job = jobs.write_job(here, jobs.WINDOWED, input=f"{root}/data/part-*", output=output)
    zipped = here / "data/part-1.csv"
    storage.write(f"{root}/data/part-1.csv.gz", gzip.compress(zipped.read_bytes()))
    zipped.unlink()
    storage.write(f"{root}/data/part-4.csv", b"")
    storage.copy_folder(str(here / "data"), f"{root}/data")
    assert beam_jobs.run(job)["status"] == "written"
    return job, f"{root}/out"


def runs_in(output):
    return {info.path.split("/")[5] for info in storage.walk(output)} - {"manifest.json"}


def saved(job, path):
    path.write_text(json.dumps(job))
    return path


def without_aws_variables(s3, home):
    env = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    nowhere = str(home / "none")
    return env | {
        "AWS_ENDPOINT_URL": s3.endpoint_url,  # whatever goes wrong, nothing goes to Amazon
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_SHARED_CREDENTIALS_FILE": nowhere,
        "AWS_CONFIG_FILE": nowhere,
    }


class TestS3Store(StoreContract):
    def test_a_stamp_is_the_etag_as_in_datasets_of_format_1(self, folder):
        storage.write(f"{folder}/file", b"content")
        assert storage.stat(f"{folder}/file").stamp == f'"{hashlib.md5(b"content").hexdigest()}"'

    def test_a_reader_never_mixes_two_versions(self, folder):
        storage.write(f"{folder}/file", b"a" * 1_000_000)
        with storage.open_file(f"{folder}/file") as file:
            assert file.read(1) == b"a"
            storage.write(f"{folder}/file", b"b" * 1_000_000)
            with pytest.raises(storage.StoreError, match="was replaced"):
                file.read()


def test_all_stages(windowed, windowed_locally):
    _, output = windowed
    jobs.assert_same_dataset(output, windowed_locally)
    assert not [info for info in storage.walk(output) if "/work/" in info.path]


def test_a_second_run_is_up_to_date(windowed):
    job, output = windowed
    before = storage.walk(output)
    assert beam_jobs.run(job)["status"] != "written"
    assert storage.walk(output) == before


def test_lookup(windowed, windowed_locally):
    _, output = windowed
    (found,), (wanted,) = (beam_jobs.lookup(path, [301]) for path in (output, windowed_locally))
    assert (found["file"].rpartition("/")[2], found["row"]) == ("part-1.csv.gz", 2)
    np.testing.assert_equal(found | {"file": ""}, wanted | {"file": ""})


def test_load_starts_in_a_later_shard_without_beam(windowed, windowed_locally):
    _, output = windowed
    start = beam_jobs.describe(output).splits["train"].shards[0].records + 3
    program = f"""
import sys
sys.modules["apache_beam"] = sys.modules["tensorflow_transform"] = None
import beam_jobs
print([r["example_id"].numpy().tolist() for r in beam_jobs.load({output!r}, start={start})])
"""
    printed = subprocess.check_output([sys.executable, "-c", program])
    assert json.loads(printed) == load_all(windowed_locally)["example_id"][start:].tolist()


def test_samples_read_through_a_cache_in_forked_workers(folder, tmp_path):
    expected = samples.run_locally(tmp_path)
    storage.copy_folder(str(tmp_path / "data"), f"{folder}/data")
    output = {"path": f"{folder}/out", "shard_mb": 0.01}
    beam_jobs.run(samples.write_job(tmp_path, input=f"{folder}/data/hours-*", output=output))
    jobs.assert_same_dataset(f"{folder}/out", expected)

    wanted = list(beam_jobs.open(expected).batches(256, shuffle=1))
    for cache in (None, tmp_path / "cache"):
        steps = beam_jobs.open(f"{folder}/out", cache=cache).batches(256, shuffle=1)
        with multiprocessing.get_context("fork").Pool(2) as workers:
            found = workers.map_async(steps.__getitem__, range(len(steps))).get(timeout=120)
        np.testing.assert_equal(found, wanted)


def test_after_continues_ids_with_the_same_transform(windowed, folder):
    job, earlier = windowed
    settings = json.loads(job.read_text()) | {"output": f"{folder}/out"}
    beam_jobs.run(saved(settings, job.with_name("later.yaml")), after=earlier)
    first, second = load_all(earlier), load_all(f"{folder}/out")
    ids = first.pop("example_id")
    np.testing.assert_equal(second.pop("example_id"), np.where(ids < 0, -1, ids + jobs.ROWS))
    np.testing.assert_equal(second, first)


def test_overwrite_keeps_one_previous_run(plain, folder):
    runs = [beam_jobs.run(plain)["run"]]
    with pytest.raises(JobError, match="overwrite=True"):
        beam_jobs.run(plain | {"ids": {"start": 1}})
    runs += (beam_jobs.run(plain | {"ids": {"start": n}}, overwrite=True)["run"] for n in (1, 2))
    assert runs_in(f"{folder}/out") == set(runs[1:])
    assert load_all(f"{folder}/out")["example_id"][0] == 2


def test_two_runs_at_once_leave_one_whole_dataset(plain, folder, tmp_path):
    output = f"{folder}/out"
    processes = [
        jobs.start(saved(plain | {"ids": {"start": n}}, tmp_path / f"{n}.yaml"), "--json")
        for n in (0, 5000)
    ]
    results = list(map(jobs.finish, processes))
    written = [json.loads(result.stdout)["run"] for result in results if result.returncode == 0]
    manifest = beam_jobs.describe(output)
    assert manifest.run in written
    for loser in (result for result in results if result.returncode):
        assert "Traceback" not in loser.stderr, loser.stderr
    assert command("verify", output).returncode == 0
    ids = load_all(output)["example_id"]
    np.testing.assert_equal(ids, manifest.ids.start + np.arange(jobs.ROWS))


def test_a_rerun_goes_on_from_what_a_killed_run_left(plain, folder, s3, tmp_path):
    """Its credentials come from Beam's options alone."""
    plain["output"]["shard_mb"] = 0.002
    job, env = saved(plain, tmp_path / "job.yaml"), without_aws_variables(s3, tmp_path)
    process = jobs.start(job, *s3.beam_options, env=env)
    jobs.wait_for(lambda: any(".index" in f.path for f in storage.walk(f"{folder}/out")), process)
    os.killpg(process.pid, signal.SIGKILL)
    jobs.finish(process)
    assert len(runs_in(f"{folder}/out")) == 1
    assert not storage.stat(f"{folder}/out/manifest.json")

    result = jobs.finish(jobs.start(job, "--json", *s3.beam_options, env=env))
    assert json.loads(result.stdout)["resumed"], result.stderr
    assert runs_in(f"{folder}/out") == {beam_jobs.describe(f"{folder}/out").run}
    assert not storage.walk(f"{folder}/work")
    beam_jobs.run(plain | {"output": {"path": tmp_path / "unbroken", "shard_mb": 0.002}})
    resumed, unbroken = (
        [storage.read(f"{out}/{s.path}") for s in beam_jobs.describe(out).splits["train"].shards]
        for out in (f"{folder}/out", tmp_path / "unbroken")
    )
    assert resumed == unbroken


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ([], "Unable to locate credentials"),
        (["--s3_access_key_id=nobody", "--s3_secret_access_key=wrong"], "access is denied"),
    ],
)
def test_without_good_credentials(plain, s3, tmp_path, options, phrase):
    job = saved(plain, tmp_path / "job.yaml")
    result = command("run", job, *options, env=without_aws_variables(s3, tmp_path))
    jobs.assert_fails_briefly(result, 2, phrase)


def test_a_bucket_that_is_not_there(plain):
    with pytest.raises(JobError, match="no bucket 'absent'"):
        beam_jobs.run(plain | {"input": "s3://absent/data"})
