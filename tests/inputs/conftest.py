import pickle
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pytest

from beam_jobs import inputs
from beam_jobs.config import Job


@dataclass
class Result:
    """All that reading gave. `result["x"]` is the feature x, or the column of that name."""

    source: inputs.Source
    tasks: list
    table: pa.Table
    files: list
    bad: dict  # row to its column, value and reason
    warnings: set
    filtered: list

    def __getitem__(self, name):
        own = name if name in self.table.column_names else inputs.feature_column(name)
        return self.table[own].to_pylist()

    def good(self, name):
        return [value for row, value in enumerate(self[name]) if row not in self.bad]

    def reason(self, row):
        return self.bad[row]["reason"]


def _read(path, features, *, task_bytes=None, batch_bytes=None, sequence=None, job=None, **options):
    paths = [str(one) for one in path] if isinstance(path, list) else str(path)
    job = Job.model_validate(
        {
            "input": {"path": paths, **options},
            "features": features,
            "sequence": sequence or {},
            "output": "unused",
            **(job or {}),
        }
    )
    files = inputs.find_files(job.input, skips_images=inputs.names_images(job))
    source = pickle.loads(pickle.dumps(inputs.open_source(job, files)))
    source = replace(source, task_bytes=task_bytes or source.task_bytes)
    if batch_bytes:
        source = replace(source, request=replace(source.request, batch_bytes=batch_bytes))
    groups = inputs.group_files(files, source.task_bytes)
    tasks = [task for group in groups for task in inputs.plan_tasks(source, group)]
    assert [task.key for task in tasks] == sorted({task.key for task in tasks})
    assert sum(task.size for task in tasks) == sum(file.size for file in files)
    batches = [batch for task in tasks for batch in inputs.read_task(source, task)]
    bad, rows = {}, 0
    for batch in batches:
        batch.table.validate(full=True)
        assert batch.table.schema == pa.schema({c.name: c.arrow_type for c in source.columns})
        assert not any(batch.table[c.name].null_count for c in source.columns if c.shape)
        assert len(batch.files) == batch.table.num_rows
        assert (np.diff(batch.bad["index"].to_numpy()) > 0).all()
        bad |= {rows + fault.pop("index"): fault for fault in batch.bad.to_pylist()}
        rows += batch.table.num_rows
    return Result(
        source,
        tasks,
        pa.concat_tables(batch.table for batch in batches),
        np.concatenate([batch.files for batch in batches]).tolist(),
        bad,
        {*source.warnings, *(warning for batch in batches for warning in batch.warnings)},
        np.concatenate([batch.filtered for batch in batches]).tolist(),
    )


@pytest.fixture(scope="session")
def read():
    """Reads input as a job does, and checks the promises that hold for every batch."""
    return _read


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read_cells(read, write):
    """Reads some CSV cells as the feature x, or as the order key where `feature` is None."""

    def read_cells(cells, feature, **options):
        path = write("n,x\n" + "".join(f'{n},"{cell}"\n' for n, cell in enumerate(cells)))
        if feature is None:
            return read(path, ["n"], sequence={"order_by": "x"}, **options)
        return read(path, {"x": feature}, **options)

    return read_cells
