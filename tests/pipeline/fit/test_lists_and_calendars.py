"""`max_length` and `calendar`: what is stored, served, counted and decoded."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import beam_jobs
from beam_jobs.dataset.read.decoding import Decoders
from tests.pipeline.direct import Direct

ROWS = 400
EDGES = ["1969-12-31T23:59:59.999999", "1900-03-01", "2000-02-29", "2024-12-31T23:00", "0001-01-01"]
RANDOM_TIMES = np.random.default_rng(0).integers(-(6 * 10**16), 2 * 10**17, ROWS - len(EDGES))
TIMES = np.append(np.array(EDGES, "M8[us]"), RANDOM_TIMES.astype("M8[us]"))
CLOCK = pd.DatetimeIndex(TIMES)
PARTS = {
    "minute": (CLOCK.minute, 60),
    "hour": (CLOCK.hour, 24),
    "weekday": (CLOCK.weekday, 7),
    "day": (CLOCK.day - 1, 31),
    "month": (CLOCK.month - 1, 12),
    "day_of_year": (CLOCK.dayofyear - 1, 366),
}
CALENDARS = {part: {"from": "time", "calendar": part} for part in PARTS} | {
    "hot": {"from": "time", "calendar": "weekday", "encode": "one_hot"},
    "dense": {"from": "time", "calendar": "month", "encode": "one_hot", "store": "dense"},
    "circle": {"from": "time", "calendar": "day_of_year", "encode": "cyclic"},
}
LISTS = {
    "prices": {"max_length": 4, "scale": "min_max"},
    "counts": {"from": "prices", "max_length": 2, "dtype": "uint16"},
    "words": {"max_length": 2, "encode": "index"},
}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    prices, words = [[2, 6, 4], [], [3], [2, 2]], [["a", "b", "c"], [], ["a"], ["b", "a"]]
    table = pa.table({"time": TIMES, "prices": prices * 100, "words": words * 100})
    pq.write_table(table, folder / "rows.parquet")
    job = {
        "input": folder / "rows.parquet",
        "features": CALENDARS | LISTS,
        "output": folder / "out",
    }
    Direct(job, block_bytes=10**6, task_bytes=10**6, chunk_bytes=10**6, fit=True).write()
    return job["output"]


@pytest.fixture(scope="module")
def rows(out):
    return beam_jobs.open(out)[np.arange(ROWS)]


def test_calendar_parts_equal_those_of_pandas(rows):
    for part, (values, _) in PARTS.items():
        assert rows[part].dtype == np.int64 and rows[part].tolist() == list(values), part
    assert (rows["hot"] == np.eye(7)[CLOCK.weekday]).all()
    assert (rows["dense"] == np.eye(12)[CLOCK.month - 1]).all()
    angles = 2 * np.pi * (CLOCK.dayofyear - 1) / 366
    np.testing.assert_allclose(rows["circle"].T, [np.sin(angles), np.cos(angles)], atol=1e-7)


def test_calendars_without_the_graph_and_back(out, rows):
    decoders = Decoders(str(out), beam_jobs.describe(out))
    for name in CALENDARS:
        computed = decoders.calendar(name, TIMES.astype(np.int64))
        np.testing.assert_array_equal(computed, rows[name], strict=True)
    assert decoders.calendar("prices", TIMES.astype(np.int64)) is None
    assert decoders.decode("circle", rows["circle"] / 2).tolist() == rows["day_of_year"].tolist()
    assert decoders.decode("hot", rows["hot"]).tolist() == list(map(str, CLOCK.weekday))


def test_lists_are_cut_and_padded_and_padding_is_no_value(out, rows):
    assert rows["prices"][:4].tolist() == [[0, 1, 0.5, 0], [0] * 4, [0.25, 0, 0, 0], [0] * 4]
    assert rows["counts"].dtype == np.uint16
    assert rows["counts"][:4].tolist() == [[2, 6], [0, 0], [3, 0], [2, 2]]
    assert rows["words"][:4].tolist() == [[0, 1], [3, 3], [0, 3], [1, 0]]
    assert rows["prices_length"][:4].tolist() == [3, 0, 1, 2]
    assert rows["words_length"][:4].tolist() == [2, 0, 1, 2]
    assert beam_jobs.open(out).decode("words", [1, 0, 3]).tolist() == ["b", "a", ""]
    manifest = beam_jobs.describe(out)
    split = manifest.splits["train"]
    assert split.cut == {"prices": 0, "counts": 100, "words": 100}
    assert split.missing == split.out_of_vocabulary == {"words": 0}
    assert "In 'train', 'words' is cut to its `max_length` in 100 rows." in manifest.warnings


def test_serving_takes_lists_of_any_width(out, rows):
    model = tf.saved_model.load(str(out / beam_jobs.describe(out).serving))
    prices, lengths = [[2, 6, 4], [9, 9, 9], [3, 9, 9]], tf.constant([3, 0, 1], tf.int64)
    served = model.signatures["serving_default"](
        **dict.fromkeys(CALENDARS, tf.constant(TIMES[:3].astype(np.int64))),
        **{f"{name}_length": lengths for name in LISTS},
        prices=tf.constant(prices, tf.float32),
        counts=tf.constant(prices, tf.uint16),
        words=tf.constant([list("abc"), list("aaa"), list("abb")]),
    )
    assert served.keys() == rows.keys() - {"example_id"}
    for name, values in served.items():
        np.testing.assert_array_equal(values.numpy(), rows[name][:3], name, strict=True)


def test_transform_dataset_takes_the_raw_metadata_and_gives_what_the_records_hold(out, tmp_path):
    import apache_beam as beam
    import tensorflow_transform as tft
    import tensorflow_transform.beam as tft_beam

    manifest = beam_jobs.describe(out)
    transform = tft.TFTransformOutput(str(out / manifest.transform))
    raw = dict.fromkeys(CALENDARS, int(TIMES[0].astype(np.int64)))
    raw |= {"prices": [2.0, 6.0, 4.0, 0.0], "counts": [2, 6], "words": [b"a", b"b"]}
    raw |= {f"{name}_length": 3 for name in LISTS}
    with tft_beam.Context(str(tmp_path)), beam.Pipeline(FnApiRunner()) as pipeline:
        function = pipeline | tft_beam.ReadTransformFn(str(out / manifest.transform))
        dataset = pipeline | beam.Create([raw]), transform.raw_metadata
        results, _ = (dataset, function) | tft_beam.TransformDataset()
        results | beam.Map(lambda row, path: np.save(path, row), str(tmp_path / "row"))
    result = np.load(tmp_path / "row.npy", allow_pickle=True).item()
    record = next(iter(tf.data.TFRecordDataset(str(out / manifest.split("train").shards[0].path))))
    parsed = tf.io.parse_single_example(record, transform.transformed_feature_spec())
    assert result.keys() == parsed.keys()
    for name, values in parsed.items():
        assert np.ravel(result[name]).tolist() == np.ravel(values.numpy()).tolist(), name
