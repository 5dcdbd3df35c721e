import random

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest

import beam_jobs
from examples import own_pipeline
from tests.support import shard_bytes


@pytest.fixture
def shuffled_rows(bundled):
    rows = list(own_pipeline.read_rows(bundled.data / "seattle-weather.csv"))
    random.Random(0).shuffle(rows)
    return rows


def test_shuffled_dicts_give_the_bytes_of_the_file_job(bundled, tmp_path):
    header, *lines = (bundled.data / "seattle-weather.csv").read_text().splitlines()
    random.Random(0).shuffle(lines)
    (tmp_path / "days.csv").write_text("\n".join([header, *lines]))

    own_pipeline.main(["--input", str(tmp_path / "days.csv"), "--output", str(tmp_path / "out")])

    assert shard_bytes(tmp_path / "out") == shard_bytes(bundled.out / "weather")
    ids, winds, errors = np.loadtxt(tmp_path / "out-errors.csv", delimiter=",", skiprows=1).T
    rows = [row["features"] for row in beam_jobs.lookup(tmp_path / "out", ids.astype(int))]
    assert sorted(ids) == list(range(1096, 1460))  # 2015, whose last day has no target
    assert winds == pytest.approx([row["wind"] for row in rows], abs=1e-3)
    changes = [abs(row["temp_max"] - row["next_temp_max"]) for row in rows]
    assert errors == pytest.approx(changes, abs=1e-3)


def test_shuffled_record_batches_give_the_bytes_of_the_file_job(bundled, shuffled_rows, tmp_path):
    batches = pa.Table.from_pylist(shuffled_rows).to_batches(max_chunksize=200)

    with beam.Pipeline(runner="FnApiRunner") as pipeline:
        job = own_pipeline.weather_job(tmp_path / "out")
        pipeline | beam.Create(batches) | beam_jobs.WriteDataset(job)

    assert shard_bytes(tmp_path / "out") == shard_bytes(bundled.out / "weather")


def test_a_job_without_an_order_is_refused(tmp_path):
    job = {"features": {"wind": {"fill": "previous"}}, "output": str(tmp_path / "out")}
    with pytest.raises(beam_jobs.JobError, match="needs sequence.order_by"):
        beam_jobs.WriteDataset(job)
