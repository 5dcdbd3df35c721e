import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.util import assert_that, equal_to

import beam_jobs
from tests.dataset.conftest import write_columns
from tests.pipeline import serial_runner

LAYOUTS = {
    "rows": {},
    "windows": {"windows": {"batch_size": 3, "time_depth": 2}},
    "samples": {"samples": {"context": 3, "horizon": 1}},
}


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    columns = {"x": range(700), "word": [f"w{n}" for n in range(700)]}
    features = {"x": {"dtype": "int64"}, "word": {"dtype": "string"}}
    return {
        name: write_columns(tmp_path_factory.mktemp(name), columns, features, **sections)
        for name, sections in LAYOUTS.items()
    }


def read(*arguments, **options):
    collection = serial_runner.pipeline() | beam_jobs.ReadDataset(*arguments, **options)
    return serial_runner.values(collection)


def plain(elements):
    return sorted(repr({n: np.asarray(v).tolist() for n, v in each.items()}) for each in elements)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_gives_each_element_of_open_once(datasets, layout):
    assert plain(read(datasets[layout])) == plain(beam_jobs.open(datasets[layout]))


def test_it_gives_each_batch_once_and_takes_the_arguments_of_open(datasets):
    options = {"features": ["x"], "context": 5, "stride": 2}
    expected = beam_jobs.open(datasets["samples"], **options).batches(3)
    assert plain(read(datasets["samples"], "train", batch_size=3, **options)) == plain(expected)


def test_wrong_arguments_stop_the_program_before_it_runs(datasets):
    with pytest.raises(beam_jobs.JobError, match="no split 'eval'"):
        beam.Pipeline(runner="FnApiRunner") | beam_jobs.ReadDataset(datasets["rows"], "eval")
    with pytest.raises(beam_jobs.JobError, match="already a step"):
        read(datasets["windows"], batch_size=2)
    with pytest.raises(beam_jobs.JobError, match="needs a path"):
        read()
    with pytest.raises(TypeError, match="shuffle"):
        beam_jobs.ReadDataset(datasets["rows"], shuffle=0)


def test_it_reads_what_write_dataset_has_just_written(tmp_path):
    job = {"features": {"x": {"dtype": "int64"}}, "sequence": {"order_by": ["x"]}}
    with beam.Pipeline(runner="FnApiRunner") as pipeline:
        rows = pipeline | beam.Create([{"x": 30 - 10 * n} for n in range(3)])
        written = rows | beam_jobs.WriteDataset(job | {"output": tmp_path / "out"})
        found = written | beam_jobs.ReadDataset(split="train")
        pairs = found | beam.Map(lambda row: (int(row["example_id"]), int(row["x"])))
        assert_that(pairs, equal_to([(0, 10), (1, 20), (2, 30)]))
