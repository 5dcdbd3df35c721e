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


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ({"input": {"where": {"kind": "b"}}}, [2]),
        ({"sequence": {"order_by": "t"}}, [2, 1]),
        ({"features": {"x": {"from": {"first": "x", "last": "t"}}}}, [[1, 5, 9], [2, 6, 8]]),
        ({"input": {"steps": "at"}, "features": {"x": {"from": "at.x"}}}, [3, 4, 7]),
    ],
)
def test_every_column_that_the_job_uses_is_copied(job, sections, expected):
    data = {"x": [1, 2], "y": [5, 6], "t": [9, 8], "kind": ["a", "b"]}
    beam_jobs.run(job | sections, data=data | {"at": [[{"x": 3}, {"x": 4}], [{"x": 7}]]})
    assert beam_jobs.open(job["output"])[:]["x"].tolist() == expected


def test_a_failure_leaves_nothing(job):
    with pytest.raises(beam_jobs.JobError, match="the data has no column 'x'"):
        beam_jobs.run(job, data={"y": [1]})
    assert not list(job["output"].iterdir())


def test_a_job_that_names_files_is_refused(job):
    with pytest.raises(beam_jobs.JobError, match="leave out data="):
        beam_jobs.run(job | {"input": "data.csv"}, data={"x": [1]})
