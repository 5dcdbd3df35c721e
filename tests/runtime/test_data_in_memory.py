"""`run(job, data=...)`: never up to date, never resumed."""

import numpy as np
import pytest

import beam_jobs
from tests.pipeline.direct import eager_runs


@pytest.fixture
def job(tmp_path):
    with eager_runs():
        yield {"features": ["x"], "output": tmp_path / "out"}


def test_replacing_its_dataset_needs_overwrite(job):
    data = {"x": np.arange(6.0).reshape(3, 2)}
    assert beam_jobs.run(job, data=data)["resumed"] is False
    with pytest.raises(beam_jobs.JobError, match="Pass overwrite=True"):
        beam_jobs.run(job, data=data)
    assert beam_jobs.run(job, data={"x": -data["x"]}, overwrite=True)["status"] == "written"
    (found,) = beam_jobs.lookup(job["output"], 1)
    assert found["file"] is None and found["features"]["x"].tolist() == [-2, -3]
    assert not list(job["output"].rglob("data-*"))


def test_a_failure_leaves_nothing(job):
    with pytest.raises(beam_jobs.JobError, match="the data has no column 'x'"):
        beam_jobs.run(job, data={"y": [1]})
    assert not list(job["output"].iterdir())


def test_a_job_that_names_files_is_refused(job):
    with pytest.raises(beam_jobs.JobError, match="leave out data="):
        beam_jobs.run(job | {"input": "data.csv"}, data={"x": [1]})
