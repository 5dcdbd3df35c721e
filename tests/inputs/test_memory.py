import collections
import datetime
import itertools
import os
import types

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather as feather
import pytest
import tensorflow as tf
from apache_beam.utils.timestamp import Timestamp

from beam_jobs import DataError, JobError, inputs
from beam_jobs.errors import RunError
from beam_jobs.inputs import memory, tf_data

INT, TEXT = {"dtype": "int64"}, {"dtype": "string"}


@pytest.fixture
def read_data(read):
    def read_data(data, features, **options):
        with inputs.spilled(data) as (file,):
            result = read(file.path, features, **options)
        assert not os.path.exists(file.path)
        return result

    return read_data


def test_a_frame_gives_its_named_index_and_columns_of_any_kind(read_data):
    frame = pd.DataFrame(
        {
            0: pd.array([2**62 + 1, None], "Int64"),
            "kind": pd.Categorical(["a", None]),
            "mixed": [1, "b"],
            "grid": [np.ones((2, 2)), np.zeros((2, 2))],
            "inner": [{"x": 1}, {"x": 2}],
            "unused": [object(), {1}],
        },
        index=pd.DatetimeIndex(["1970-01-01 01:00", "1970-01-02 01:00"], name="at", tz="CET"),
    )
    features = {"0": {**INT, "fill": 0}, "kind": TEXT, "mixed": TEXT, "grid": {}, "inner.x": {}}
    found = read_data(frame, {**features, "at": {"dtype": "timestamp"}})
    assert (found["0"], found["at"]) == ([2**62 + 1, None], [0, 86_400 * 10**6])
    assert (found["kind"], found["mixed"]) == ([b"a", None], [b"1", b"b"])
    assert (found["grid"], found["inner.x"]) == ([[1] * 4, [0] * 4], [1, 2])


def test_a_period_is_its_start_and_an_index_of_times_has_a_name(read_data):
    frame = pd.DataFrame({("a", "x"): [1]}, index=pd.period_range("1970-01-02", periods=1))
    found = read_data(frame, {"a.x": {}, "index": {"dtype": "timestamp"}})
    assert (found["a.x"], found["index"]) == ([1], [86_400 * 10**6])


def test_arrays_keep_their_order_and_shapes_across_batches_and_tasks(read_data, monkeypatch):
    monkeypatch.setattr(memory, "BATCH_BYTES", 300)
    images = np.arange(600, dtype=">u2").reshape(3, 2, 100).T
    data = {"image": images, "name": np.arange(100).astype(str), "at": {"n": tf.range(100)}}
    found = read_data(data, {"image": INT, "name": TEXT, "at.n": INT}, task_bytes=2000)
    assert len(found.tasks) > 3
    assert found.source.columns[0].shape == (2, 3)
    assert found["image"] == images.reshape(100, -1).tolist()
    assert found["at.n"] == list(map(int, found["name"])) == list(range(100))


def test_masked_values_and_none_are_missing(read_data):
    data = {"a": np.ma.masked_equal([1, 9], 9), "b": [None, 2.5]}
    found = read_data(data, {"a": {"fill": 0}, "b": {"fill": 0}})
    assert (found["a"], found["b"]) == ([1, None], [None, 2.5])


def test_any_arrow_stream_and_a_feather_file(read_data, read, tmp_path):
    batches = [pa.record_batch({"k": pa.array([k]).dictionary_encode()}) for k in "ab"]
    stream = pa.RecordBatchReader.from_batches(batches[0].schema, batches)
    assert read_data(stream, {"k": TEXT})["k"] == [b"a", b"b"]
    feather.write_feather(pa.table({"x": [1, 2]}), path := tmp_path / "d.feather")
    assert read(path, ["x"])["x"] == [1, 2]
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(DataError, match="cut, damaged or not an Arrow file"):
        read(path, ["x"])


def test_a_dataset_is_read_once_with_nested_and_ragged_fields(read_data):
    numbers = iter(range(1, 150))
    source = tf.data.Dataset.from_generator(
        lambda: numbers, output_signature=tf.TensorSpec([], tf.int64)
    )

    def episode(n):
        steps = tf.data.Dataset.range(n).map(lambda t: {"t": t})
        return {
            "about": {"name": tf.strings.as_string(n)},
            "seen": tf.fill([n, 2], n),
            "steps": steps,
        }

    features = {"about.name": TEXT, "seen": INT, "steps.t": INT}
    with inputs.spilled(source.map(episode)) as (file,):
        table = feather.read_table(file.path, list(features))
    assert table.num_rows == 149
    assert table.slice(1, 1).to_pylist() == [
        {"about.name": b"2", "seen": [[2, 2]] * 2, "steps.t": [0, 1]}
    ]


def test_an_inner_dataset_may_be_empty_and_its_steps_uneven():
    def episode(n):
        return {"steps": tf.data.Dataset.range(n).map(lambda t: {"seen": tf.range(t)})}

    (table,) = tf_data.tables_of(tf.data.Dataset.range(3).map(episode))
    assert table.to_pydict() == {"steps.seen": [[], [[]], [[], [0]]]}


def test_data_of_unknown_length_stops_at_a_limit_or_half_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(tf_data, "_MOST_UNCOUNTED_ROWS", 10)
    unknown = tf.data.Dataset.from_tensor_slices({"x": range(11)}).filter(lambda _: True)
    with pytest.raises(JobError, match="not ended after 10 rows"):
        list(tf_data.tables_of(unknown))
    assert sum(map(len, tf_data.tables_of(unknown.take(99)))) == 11

    monkeypatch.setattr(memory.shutil, "disk_usage", lambda _: types.SimpleNamespace(free=100))
    batch = pa.record_batch({"x": [1]})
    endless = pa.RecordBatchReader.from_batches(batch.schema, itertools.repeat(batch))
    with pytest.raises(RunError, match="half of the disk"), inputs.spilled(endless, str(tmp_path)):
        pass
    assert not os.listdir(tmp_path)


def test_a_long_wait_for_data_of_unknown_length_draws_one_warning(monkeypatch, caplog):
    monkeypatch.setattr(tf_data, "_PATIENCE_SECONDS", 0)
    known = tf.data.Dataset.from_tensor_slices({"x": range(5000)})
    list(tf_data.tables_of(known))
    assert not caplog.messages
    list(tf_data.tables_of(known.filter(lambda _: True)))
    (warning,) = caplog.messages
    assert "4,096 rows so far" in warning


@pytest.mark.parametrize("is_hidden", [False, True])
def test_an_endless_inner_dataset_is_refused(monkeypatch, is_hidden):
    steps = tf.data.Dataset.range(3).map(lambda t: {"seen": tf.range(t)}).repeat()
    if is_hidden:
        monkeypatch.setattr(tf_data, "_MOST_UNCOUNTED_ROWS", 10)
        steps = steps.filter(lambda _: True)
    with pytest.raises(JobError, match="inside an element never ends"):
        list(tf_data.tables_of(tf.data.Dataset.from_tensors({"steps": steps})))
    (table,) = tf_data.tables_of(tf.data.Dataset.from_tensors({"steps": steps.take(10)}))
    assert len(table["steps.seen"][0]) == 10


def test_columns_that_are_not_named_take_no_room(read):
    data = {"Mean Temp": [1.5, 2.5], "at": [{"x": 1, "y": 2}] * 2, "wide": np.ones((2, 10_000))}
    with inputs.spilled(data, names=["mean_temp", "at.x"]) as (file,):
        assert file.size < 5000
        found = read(file.path, ["mean_temp", "at.x"])
        assert (found["mean_temp"], found["at.x"]) == ([1.5, 2.5], [1, 1])
        with pytest.raises(JobError, match="Did you mean 'wide'"):
            read(file.path, ["wyde"])


def test_only_an_endless_dataset_is_refused(read_data):
    endless = tf.data.Dataset.from_tensor_slices({"x": [1, 2, 3]}).repeat()
    odd = endless.filter(lambda row: row["x"] != 2)
    for data in (endless, odd, odd.batch(2).unbatch()):
        with pytest.raises(JobError, match="never ends"):
            read_data(data, ["x"])
    assert read_data(odd.take(3).map(lambda row: row), ["x"])["x"] == [1, 3, 1]


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        ({"x": [1], "y": [1, 2]}, JobError, "'x' has 1, 'y' has 2"),
        ({"x": 1}, JobError, "'x' of the data is no array or list"),
        (np.zeros(3), JobError, "not ndarray. Give its columns names"),
        (pd.Series([1]), JobError, "not Series"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), JobError, "column 'x' twice"),
        ({"y": [1]}, JobError, "features.x: the data has no column 'x'"),
        ({"x": []}, DataError, "no rows in the data"),
    ],
)
def test_mistakes_are_named(read_data, data, error, message):
    with pytest.raises(error, match=message):
        read_data(data, ["x"])


def test_elements_of_a_collection_are_rows_or_batches():
    import apache_beam as beam

    day = datetime.date(2020, 1, 1)
    pair = collections.namedtuple("pair", ["x", "day"])
    elements = [{"x": 1, "day": day}, beam.Row(x=2), pair(3, day), pa.record_batch({"x": [4]})]
    batches, rows = memory.tables_of_elements(elements, ["x", "day"])
    assert batches.to_pydict() == {"x": [4]}
    assert rows.to_pydict() == {"x": [1, 2, 3], "day": [day, None, day]}
    with pytest.raises(JobError, match="not tuple"):
        list(memory.tables_of_elements([(1, 2)], ["x"]))


def test_a_date_does_not_cost_later_times_their_hours(read_data):
    times = [datetime.date(1970, 1, 1), datetime.datetime(1970, 1, 1, 0, 0, 5)]
    data = {"a": times, "b": pd.Series(times), "c": [{"at": time} for time in times]}
    found = read_data(data, dict.fromkeys(["a", "b", "c.at"], {"dtype": "timestamp"}))
    assert found["a"] == found["b"] == found["c.at"] == [0, 5 * 10**6]


def test_dictionaries_of_views_and_in_lists_may_differ_between_chunks(read_data):
    def chunk(word):
        codes = pa.DictionaryArray.from_arrays([0], pa.array([word], pa.string_view()))
        return pa.table({"one": codes, "many": pa.ListArray.from_arrays([0, 1], codes)})

    found = read_data(pa.concat_tables(map(chunk, "ab")), {"one": TEXT, "many": TEXT})
    assert (found["one"], found["many"]) == ([b"a", b"b"], [[b"a"], [b"b"]])


def test_a_timestamp_of_beam_is_a_time_in_utc():
    (table,) = memory.tables_of_elements([{"at": Timestamp(micros=5)}, {}], ["at"])
    assert table["at"].type == pa.timestamp("us", "UTC")
    assert table["at"].cast(pa.int64()).to_pylist() == [5, None]
