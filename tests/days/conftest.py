import pytest

import beam_jobs
from tests.pipeline.direct import eager_runs
from tests.support import write_csv


def run_day(job, folder, name, columns, after=None, **options):
    """Writes `columns` to a file, runs the job on that, and gives the dataset's folder."""
    path = write_csv(folder / f"{name}.csv", columns)
    places = {
        "input": job.get("input", {}) | {"path": path},
        "output": job.get("output", {}) | {"path": folder / "sets" / name},
    }
    with eager_runs(block_bytes=700, task_bytes=400):
        beam_jobs.run(job | places, after=after, allow_empty=True, **options)
    return folder / "sets" / name


@pytest.fixture
def run(tmp_path):
    return lambda job, *arguments, **options: run_day(job, tmp_path, *arguments, **options)
