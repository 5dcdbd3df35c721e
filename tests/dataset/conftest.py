import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.pipeline.direct import Direct
from tests.support import write_csv


def write(folder, compression, **job):
    """The text is long enough that a shard has several seek points."""
    columns = {"x": range(100, 190), "text": [f"{n}" * 1500 for n in range(90)]}
    Direct(
        {
            "input": write_csv(folder / "data.csv", columns),
            "features": {"x": {"dtype": "uint8"}, "text": {"dtype": "string"}},
            "output": {"path": folder / "out", "shard_mb": 0.11, "compression": compression},
        }
        | job,
        block_bytes=50_000,
        task_bytes=1 << 20,
        chunk_bytes=50_000,
    ).write()
    return folder / "out"


@pytest.fixture(scope="package", params=["none", "gzip"])
def windows(request, tmp_path_factory):
    sizes = {"batch_size": 4, "time_depth": 3}
    return write(tmp_path_factory.mktemp("windows"), request.param, windows=sizes)


@pytest.fixture(scope="package")
def rows(tmp_path_factory):
    return write(tmp_path_factory.mktemp("rows"), "none")


@pytest.fixture
def copy(windows, tmp_path):
    return shutil.copytree(windows, tmp_path / "copy")


def write_columns(folder, columns, features, **job):
    """A dataset in `folder/out`, from lists or arrays."""
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({n: list(each) for n, each in columns.items()}), folder / "in.parquet")
    output = {"path": folder / "out"} | job.pop("output", {})
    job |= {"input": folder / "in.parquet", "features": features, "output": output}
    Direct(job, block_bytes=1 << 20, task_bytes=1 << 20, chunk_bytes=1 << 20).write()
    return folder / "out"


@pytest.fixture(scope="package")
def uneven_columns():
    """Small rows whose records differ in length, so that finding one takes a walk."""
    random, count = np.random.default_rng(0), 4000
    return {
        "number": random.integers(-(2**63), 2**63, count) >> random.integers(0, 64, count),
        "vector": random.random((count, 3), np.float32),
        "word": np.array([b"\n" * n + b"x" for n in random.integers(0, 140, count)], object),
    }


@pytest.fixture(scope="package", params=["none", "gzip"])
def uneven(request, uneven_columns, tmp_path_factory):
    features = {"number": {"dtype": "int64"}, "vector": {}, "word": {"dtype": "string"}}
    output = {"shard_mb": 0.2, "compression": request.param}
    return write_columns(tmp_path_factory.mktemp("uneven"), uneven_columns, features, output=output)
