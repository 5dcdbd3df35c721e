import pytest

from beam_jobs import blocks
from tests.pipeline.direct import Direct
from tests.support import write_csv


@pytest.fixture
def arrange(tmp_path):
    """Gives each split's stream as columns. `data` is a path, or CSV columns."""

    def arrange(data, **job):
        path = write_csv(tmp_path / "d.csv", data) if isinstance(data, dict) else data
        direct = Direct({"input": path, "features": ["x"], "output": tmp_path / "out"} | job)
        streams = direct.streams()
        splits = {name: {} for name in direct.run.job.split_names}
        for block in streams.blocks:
            for name, values in blocks.read_block(direct.run.work, block).to_pydict().items():
                own = splits[direct.run.job.split_names[block.split]]
                own.setdefault(name.removeprefix("feature/"), []).extend(values)
        return splits

    return arrange
