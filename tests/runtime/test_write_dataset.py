"""`WriteDataset` as a part of the user's own pipeline."""

import collections
import json

import apache_beam as beam
import pytest

import beam_jobs
from beam_jobs.cli.main import main
from tests.support import load_all


def pipeline_of(rows_file, job, **options):
    def read(path):
        with open(path) as file:
            return [beam.Row(**row) for row in json.load(file)]

    pipeline = beam.Pipeline(runner="FnApiRunner")
    rows = pipeline | beam.Create([str(rows_file)]) | beam.FlatMap(read)
    rows | beam_jobs.WriteDataset(job | {"sequence": {"order_by": "t"}}, **options)
    return pipeline


def test_each_execution_writes_a_run_of_its_own_with_the_shapes_it_finds(tmp_path):
    rows, out = tmp_path / "rows.json", tmp_path / "out"
    pipeline = pipeline_of(rows, {"features": ["v"], "output": out}, overwrite=True)
    assert not out.exists()

    rows.write_text(json.dumps([{"t": 2, "v": [3, 4]}, {"t": 1, "v": [1, 2]}]))
    counters = pipeline.run().metrics().query()["counters"]
    first = beam_jobs.describe(out)
    assert load_all(out)["v"].tolist() == [[1, 2], [3, 4]]
    totals = collections.Counter()
    for counter in counters:
        totals[counter.key.step.split("/")[1], counter.key.metric.name] += counter.result
    assert totals["ReadRows", "rows_written"] == 2 <= totals["Renumber", "rows_read"]
    assert {"AssignIds", "Sort", "Fit"} <= {stage for stage, _ in totals}

    before = (out / first.splits["train"].shards[0].path).read_bytes()
    rows.write_text(json.dumps([{"t": 1, "v": [5, 6, 7]}]))
    pipeline.run()
    assert load_all(out)["v"].tolist() == [[5, 6, 7]] and main(["verify", str(out)]) == 0
    assert (out / first.splits["train"].shards[0].path).read_bytes() == before


def test_an_error_is_in_plain_words(tmp_path):
    rows = tmp_path / "rows.json"
    rows.write_text(json.dumps([{"t": 1, "v": "1"}, {"t": 2, "v": "not a number"}]))
    with pytest.raises(
        Exception, match="<PCollection>, column 'v', value 'not a number'"
    ) as raised:
        pipeline_of(rows, {"features": ["v"], "output": tmp_path / "out"}).run()
    assert "%20" not in str(raised.value)
