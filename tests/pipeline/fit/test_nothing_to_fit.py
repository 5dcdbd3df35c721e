"""A dataset without rows has no transform, so that none is built on a made-up one."""

import pytest

import beam_jobs
from beam_jobs import JobError
from tests.pipeline.direct import eager_runs
from tests.support import write_csv


def test_the_first_rows_after_an_empty_dataset_fit_the_transform(tmp_path):
    def job(name, values):
        path = write_csv(tmp_path / f"{name}.csv", {"x": values})
        return {"input": path, "features": {"x": {"scale": "min_max"}}, "output": tmp_path / name}

    empty = tmp_path / "empty"
    with eager_runs(fit=True):
        beam_jobs.run(job("empty", []), allow_empty=True)
        with pytest.raises(JobError, match="no rows to fit a transform on"):
            beam_jobs.run(job("reused", [2, 4]) | {"transform": {"reuse": empty}})
        beam_jobs.run(job("full", [2, 4]), after=empty)
    assert beam_jobs.open(tmp_path / "full")[[0, 1]]["x"].tolist() == [0, 1]
    assert not (empty / beam_jobs.describe(empty).serving).exists()
    with pytest.raises(JobError, match="no rows to fit 'x' on"):
        beam_jobs.open(empty).decode("x", 0.5)
