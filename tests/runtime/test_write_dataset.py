"""`WriteDataset` as a part of the user's own pipeline."""

import collections
import json

import apache_beam as beam
import pytest
import tensorflow as tf
from apache_beam.utils.timestamp import Timestamp

import beam_jobs
from beam_jobs.cli.main import main
from tests.pipeline import serial_runner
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
    assert {"Sort", "Fit"} <= {stage for stage, _ in totals}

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


def write(rows, job, out):
    (summary,) = serial_runner.run(rows, beam_jobs.WriteDataset(job | {"output": out}))
    return summary, beam_jobs.open(out)[:]


def test_serialized_examples_need_no_order_and_get_dense_ids(tmp_path):
    def example(number):
        features = {"n": {"int64_list": {"value": [number]}}}
        features["pair"] = {"float_list": {"value": [number, 0.5]}}
        return tf.train.Example(features={"feature": features}).SerializeToString()

    job = {"features": {"n": {"dtype": "int64"}, "pair": {}}, "ids": {"start": 5}}
    job |= {"input": {"where": {"n": [1, 2, 4, 7]}}}
    _, rows = write([example(number) for number in range(9)], job, tmp_path / "out")
    assert rows["example_id"].tolist() == [5, 6, 7, 8]
    assert sorted(rows["n"]) == [1, 2, 4, 7]
    assert rows["pair"].tolist() == [[number, 0.5] for number in rows["n"]]


def test_beams_timestamps_are_times(tmp_path):
    micros = [1_700_000_000_000_001, -5, 1_600_000_000_000_000]
    job = {"features": {"t": {"dtype": "timestamp"}}, "sequence": {"order_by": "t"}}
    _, rows = write([{"t": Timestamp(micros=each)} for each in micros], job, tmp_path / "out")
    assert rows["t"].tolist() == sorted(micros)


def test_events_are_summed_by_local_day_and_joined(tmp_path):
    (tmp_path / "items.csv").write_text("item,price\na,3\n")
    job = {
        "input": {"timezone": "Asia/Tokyo", "join": {"path": tmp_path / "items.csv", "by": "item"}},
        "features": {"n": {"aggregate": "count"}, "price": {}},
        "sequence": {"series_by": "item", "order_by": "t", "every": "1d"},
    }
    events = [{"item": "a", "t": f"2024-01-01T{hour}:00Z"} for hour in (16, 14, 20)]
    _, rows = write(events, job, tmp_path / "out")
    assert (rows["n"].tolist(), rows["price"].tolist()) == ([1, 2], [3, 3])


def test_a_job_that_joins_rows_needs_an_order(tmp_path):
    job = {"features": ["v"], "samples": {"context": 2}, "output": tmp_path / "out"}
    with pytest.raises(beam_jobs.JobError, match="sequence.order_by"):
        beam_jobs.WriteDataset(job)
