"""A JobManager and two TaskManagers. One is killed at the end, so the order of tests matters."""

import json
import os
import signal
import subprocess
import urllib.request

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

import beam_jobs
from beam_jobs import storage
from tests.cluster import samples
from tests.runtime import jobs
from tests.support import ROOT, command

pytestmark = pytest.mark.cluster

TASK_MANAGERS = {"taskmanager-1", "taskmanager-2"}


def ask(flink, path):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        flink.rest_url + path, timeout=60
    ) as reply:
        return json.load(reply)


def last_job(flink):
    newest = max(ask(flink, "/jobs/overview")["jobs"], key=lambda job: job["start-time"])
    return ask(flink, f"/jobs/{newest['jid']}")


def task_managers_of(flink, step=""):
    """For each of the last job's subtasks that has given results in `step`, where it ran."""
    job = last_job(flink)
    return [
        task["taskmanager-id"]
        for vertex in job["vertices"]
        if vertex["name"].startswith("CHAIN MapPartition") and step in vertex["name"]
        for task in ask(flink, f"/jobs/{job['jid']}/vertices/{vertex['id']}")["subtasks"]
        if task["metrics"]["write-records"]
    ]


def test_the_workers_python_lacks_our_package(worker_python):
    arguments = [worker_python, "-I", "-c", "import pyarrow, beam_jobs"]
    result = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True, check=False)
    assert "No module named 'beam_jobs'" in result.stderr


def test_all_stages_on_both_task_managers(flink, tmp_path, windowed_locally):
    process = jobs.start(jobs.write_job(tmp_path, jobs.WINDOWED), *flink.beam_options)
    # No worker has started yet, and none will find the user's function on disk.
    jobs.wait_for(lambda: list(tmp_path.glob("out/*/work/markers/files.json")), process)
    (tmp_path / "function.py").unlink()
    jobs.assert_succeeds(process)

    jobs.assert_same_dataset(tmp_path / "out", windowed_locally)
    # Flink may run both subtasks of any one stage in the same slot, one after the other.
    assert len(task_managers_of(flink, "write_shard")) == 2
    assert set(task_managers_of(flink)) == TASK_MANAGERS


def test_the_largest_pipeline(flink, tmp_path):
    expected = jobs.run_locally(tmp_path / "local", jobs.SHUFFLED)
    jobs.assert_succeeds(jobs.start(jobs.write_job(tmp_path, jobs.SHUFFLED), *flink.beam_options))
    jobs.assert_same_dataset(tmp_path / "out", expected)


def test_samples(flink, tmp_path):
    expected = samples.run_locally(tmp_path / "local")
    jobs.assert_succeeds(jobs.start(samples.write_job(tmp_path), *flink.beam_options))
    jobs.assert_same_dataset(tmp_path / "out", expected)


def test_events_are_aggregated_and_joined(flink, tmp_path):
    beam_jobs.run(samples.write_events_job(tmp_path / "local"))
    jobs.assert_succeeds(jobs.start(samples.write_events_job(tmp_path), *flink.beam_options))
    jobs.assert_same_dataset(tmp_path / "out", tmp_path / "local/out")
    assert beam_jobs.describe(tmp_path / "out").rows.merged > 3000


def test_write_dataset(flink, tmp_path):
    job = jobs.PLAIN | {"sequence": {"order_by": "step"}, "output": tmp_path / "out"}
    rows = [beam.Row(step=step, temp=step / 2) for step in range(50, 0, -1)]
    with beam.Pipeline(options=PipelineOptions(flink.beam_options)) as pipeline:
        pipeline | beam.Create(rows) | beam_jobs.WriteDataset(job)
    assert beam_jobs.open(tmp_path / "out")[:]["step"].tolist() == list(range(1, 51))


def test_bad_data_exits_with_3(flink, tmp_path):
    job = jobs.write_job(tmp_path, jobs.PLAIN)
    (tmp_path / "data/part-4.csv").write_text("temp,step\n1.5,1\nwärm,2\n", encoding="utf-8")
    result = command("run", job, *flink.beam_options)
    jobs.assert_fails_briefly(result, 3, "part-4.csv, row 2, column 'temp', value 'wärm'")
    assert not jobs.files_in(tmp_path / "out")


def test_everything_on_s3(flink, s3, tmp_path):
    """The cluster started without AWS variables, so its workers depend on the options."""
    expected = jobs.run_locally(tmp_path, jobs.ANALYZED)
    root = f"s3://{s3.bucket}/flink"
    storage.copy_folder(str(tmp_path / "data"), f"{root}/data")
    places = ["--input", f"{root}/data", "--output", f"{root}/out"]
    places += ["--set", f"output.work_dir={root}/work"]
    job = tmp_path / "job.yaml"
    jobs.assert_succeeds(jobs.start(job, *places, *flink.beam_options, *s3.beam_options))
    jobs.assert_same_dataset(f"{root}/out", expected)
    assert not storage.walk(f"{root}/work")


def test_two_million_rows_are_sorted_though_a_task_manager_is_killed(flink, tmp_path):
    rows, series, random = 2_400_000, 600, np.random.default_rng(0)
    places = random.permutation(rows)
    columns = {"key": places // (rows // series), "t": places % (rows // series), "x": places}
    columns |= {name: random.random(rows) for name in "abcd"}
    (tmp_path / "data").mkdir()
    for part in range(4):
        table = pa.table(columns).slice(part * rows // 4, rows // 4)
        pq.write_table(table, tmp_path / f"data/part-{part}.parquet", row_group_size=100_000)
    job = {
        "input": "data",
        "features": {"x": {"dtype": "int64"}, "v": {"from": list("abcd"), "scale": "z_score"}},
        "sequence": {"series_by": "key", "order_by": "t"},
        "samples": {"context": rows // series},
        "output": "out",
    }
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    process = jobs.start(tmp_path / "job.yaml", *flink.beam_options)
    jobs.wait_for(lambda: list(tmp_path.glob("out/*/work/sort/*.arrow")), process)
    os.killpg(flink.pids["taskmanager-2"], signal.SIGKILL)
    assert not (tmp_path / "out/manifest.json").exists()

    # Flink is set to retry, and runs again whatever was lost on the TaskManager that is left.
    jobs.assert_succeeds(process)
    found = beam_jobs.open(tmp_path / "out")[:]
    np.testing.assert_array_equal(found["x"].reshape(-1), np.arange(rows))
    np.testing.assert_array_equal(found["example_id"].reshape(-1), np.argsort(places))
    raw = columns["a"][np.argsort(places)]
    scaled = (raw - raw.mean()) / raw.std()
    np.testing.assert_allclose(found["v"][..., 0].reshape(-1), scaled, atol=1e-5)
    assert set(task_managers_of(flink, "write_shard")) == {"taskmanager-1"}
    # The rows themselves went through Flink, and not references to them.
    shuffled = (v["metrics"]["read-bytes"] for v in last_job(flink)["vertices"])
    assert max(shuffled) > 20 * rows
