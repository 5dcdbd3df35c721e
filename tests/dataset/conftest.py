import shutil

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
