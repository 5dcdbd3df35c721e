import itertools
import json
import types

import numpy as np
import pyarrow as pa
import pytest

from beam_jobs import blocks
from beam_jobs.blocks import provenance
from beam_jobs.dataset import sources
from beam_jobs.inputs import feature_column
from tests.pipeline.direct import Direct


class Intake:
    """What the read stage makes of a job. `intake["x"]` is the feature x, row by row."""

    def __init__(self, job, **sizes):
        direct = Direct(job, **sizes)
        self.run, self.counts = direct.run, direct.counts()
        stream = self.counts.streams.blocks
        self.table = pa.concat_tables(blocks.read_block(self.run.work, block) for block in stream)
        self.ids = self.table["id"].to_pylist()
        self.warnings = "\n".join([*self.run.source.warnings, *self.counts.warnings])
        self.rejects = list(provenance.rejected_rows(self.run.work, self.counts))

    def __getitem__(self, name):
        return self.table[feature_column(name)].to_pylist()

    def series(self, name):
        rows = zip(self.table["origin"].to_pylist(), self[name], strict=True)
        return [[value for _, value in own] for _, own in itertools.groupby(rows, lambda r: r[0])]

    def places(self):
        """Each id's file, row and step, as `lookup` finds them in the published account."""
        manifest = types.SimpleNamespace(
            run=self.run.name,
            inputs=provenance.publish(self.run.work, self.counts, None)[0],
            ids=self.run.job.ids,
        )
        found = sources.locate(self.run.job.output.path, manifest, np.array(self.ids))
        return [
            (place["file"].rpartition("/")[2], place["row"], place.get("step")) for place in found
        ]


@pytest.fixture
def intake(tmp_path):
    """Takes a file's content, JSON rows, a path, or a mapping from file names to such."""
    numbers = itertools.count()

    def write(path, content):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    def intake(content, features, job=None, sizes=None, **options):
        folder = tmp_path / str(next(numbers))
        (folder / "in").mkdir(parents=True)
        if not hasattr(content, "exists"):
            name = "d.jsonl" if isinstance(content, list) else "d.csv"
            for own, text in (content if isinstance(content, dict) else {name: content}).items():
                write(folder / "in" / own, text)
            content = folder / "in"
        paths = {"input": {"path": content, **options}, "output": folder / "out"}
        return Intake({**paths, "features": features, **(job or {})}, **(sizes or {}))

    return intake
