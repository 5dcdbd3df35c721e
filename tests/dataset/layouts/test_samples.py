"""Samples against Keras and published figures, their size on disk, and what is refused."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import beam_jobs
from beam_jobs import storage
from beam_jobs.cli.main import main
from beam_jobs.dataset.read.verification import verify
from tests.pipeline.direct import Direct
from tests.support import load_all

LARGE = {"block_bytes": 1 << 24, "task_bytes": 1 << 24, "chunk_bytes": 1 << 24}


def write(folder, columns, features, output=None, **job):
    pq.write_table(pa.table(columns), folder / "in.parquet")
    output = {"path": folder / "out"} | (output or {})
    Direct(
        {"input": folder / "in.parquet", "features": features, "output": output} | job, **LARGE
    ).write()
    return folder / "out"


def lists(values):
    return pa.FixedSizeListArray.from_arrays(values.reshape(-1), values[0].size)


def everything(data):
    return data[np.arange(len(data))]


VALUES = np.random.default_rng(0).random((500, 3), np.float32)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    columns = {"x": lists(VALUES), "n": np.arange(500)}
    features, samples = {"x": {}, "n": {"dtype": "int64"}}, {"context": 7, "horizon": 3}
    folder = tmp_path_factory.mktemp("plain")
    return write(folder, columns, features, {"shard_mb": 0.002}, samples=samples)


@pytest.mark.parametrize(("context", "horizon", "stride"), [(7, 3, 1), (20, 1, 4), (150, 30, 7)])
def test_they_are_the_sequences_that_keras_cuts(plain, context, horizon, stride):
    cut = tf.keras.utils.timeseries_dataset_from_array(
        VALUES, None, context + horizon, stride, batch_size=500
    )
    expected = next(iter(cut)).numpy()
    found = everything(beam_jobs.open(plain, context=context, horizon=horizon, stride=stride))
    assert np.array_equal(found["x"], expected[:, :context])
    assert np.array_equal(found["future_x"], expected[:, context:])


def test_load_gives_what_open_gives(plain):
    loaded, opened = load_all(plain, edges="pad"), everything(beam_jobs.open(plain, edges="pad"))
    assert loaded.keys() == opened.keys()
    for name, values in opened.items():
        assert values.dtype == loaded[name].dtype and np.array_equal(values, loaded[name])
        assert values.flags.writeable and values.flags.c_contiguous


@pytest.mark.parametrize("workers", [1, 3])
def test_steps_that_were_planned_ahead_are_the_same(plain, workers):
    data = beam_jobs.open(plain, context=3, horizon=1, edges="pad")
    steps = data.batches(6, shuffle=1, shard=(1, 2))
    for step in [*range(0, len(steps), workers), len(steps) - 1, 5, 5]:
        batch = steps[step]
        expected = data[batch["future_example_id"][:, 0]]
        alone = data.batches(6, shuffle=1, shard=(1, 2))[step]
        for name, values in batch.items():
            assert np.array_equal(values, expected[name]) and np.array_equal(values, alone[name])
            values[...] = 0  # which must not reach a later call


def test_an_object_store_gives_the_same_with_and_without_a_cache(plain, memory, tmp_path):
    for path in (path for path in plain.rglob("*") if path.is_file()):
        storage.write(f"{memory}/{path.relative_to(plain)}", path.read_bytes())
    expected = list(beam_jobs.open(plain).batches(50, shuffle=0))
    for cache in (None, tmp_path):
        found = beam_jobs.open(memory, cache=cache).batches(50, shuffle=0)
        np.testing.assert_equal(list(found), expected)


def test_a_feature_brings_its_future_along(plain):
    flags = {"example_id", "reset", "valid", "future_example_id", "future_valid", "series_id"}
    assert beam_jobs.open(plain, features=["n"])[0].keys() == flags | {"n", "future_n"}
    assert beam_jobs.open(plain, features=["future_x"])[0].keys() == flags | {"future_x"}


def test_mixing_shards_gives_each_sample_once(plain):
    steps = beam_jobs.open(plain, stride=3).batches(16, shuffle=0, mix_shards=2)
    rows = np.concatenate([batch["future_n"][:, 0] for batch in steps])
    assert sorted(rows) == list(range(7, 498, 3)) != rows.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"context": 0}, "1 or more"),
        ({"horizon": 1.5}, "whole number"),
        ({"edges": "wrap"}, "'repeat'"),
        ({"future": ["y"]}, "no feature 'y'"),
        ({"features": ["future_y"]}, "no feature 'future_y'"),
        ({"context": 600}, "longest series has 500 rows"),
        ({"context": 10**12, "edges": "pad"}, "limit on one batch"),
    ],
)
def test_arguments_that_cannot_work_are_refused(plain, arguments, message):
    with pytest.raises(beam_jobs.JobError, match=message):
        beam_jobs.open(plain, **arguments)


def test_a_batch_that_would_exhaust_memory_is_refused(plain):
    with pytest.raises(beam_jobs.JobError, match="limit on one batch"):
        beam_jobs.open(plain, context=10**6, edges="pad").batches(500)[0]


def test_damage_to_a_shard_or_to_the_table_is_found(plain, tmp_path):
    out = shutil.copytree(plain, tmp_path / "out")
    split = beam_jobs.describe(out).splits["train"]
    for path in (out / split.shards[2].path, out / split.spans):
        content = path.read_bytes()
        path.write_bytes(content[:100] + bytes([content[100] ^ 1]) + content[101:])
        for read in (lambda: everything(beam_jobs.open(out)), lambda: verify(str(out))):
            with pytest.raises(beam_jobs.DataError, match=path.name):
                read()
        path.write_bytes(content)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document: document["splits"]["train"].update(samples=7), "gives 491 samples"),
        (lambda document: document["features"]["x"]["stored"].update(shape=[4]), "values of 'x'"),
    ],
)
def test_verify_holds_the_records_against_the_manifest(plain, tmp_path, change, message):
    out = shutil.copytree(plain, tmp_path / "out")
    document = json.loads((out / "manifest.json").read_text())
    change(document)
    (out / "manifest.json").write_text(json.dumps(document))
    with pytest.raises(beam_jobs.DataError, match=message):
        verify(str(out))


def test_the_records_are_plain_examples(plain):
    paths = [str(plain / shard.path) for shard in beam_jobs.describe(plain).splits["train"].shards]
    examples = [tf.train.Example.FromString(r.numpy()) for r in tf.data.TFRecordDataset(paths)]
    features = [example.features.feature for example in examples]
    assert [x for each in features for x in each["x"].float_list.value] == VALUES.ravel().tolist()
    assert b"".join(each["n"].bytes_list.value[0] for each in features) == np.arange(500).tobytes()


@pytest.mark.parametrize(("order", "width"), [("interleaved", 1), ("shuffled", 4)])
def test_ids_out_of_order_add_little_to_the_floats(tmp_path, order, width):
    random = np.random.default_rng(0)
    places = np.arange(40_000) if order == "interleaved" else random.permutation(40_000)
    values = random.random((40_000, width), np.float32)
    columns = {"key": places % 20, "time": places // 20, "x": lists(values)}
    sequence = {"series_by": "key", "order_by": "time"}
    out = write(tmp_path, columns, ["x"], sequence=sequence, samples={"context": 50})
    assert sum(s.bytes for s in verify(str(out)).splits["train"].shards) < 1.3 * values.nbytes
    batch = beam_jobs.open(out).batches(500, shuffle=0)[0]
    assert np.array_equal(batch["x"].reshape(500, 50, width), values[batch["example_id"]])
    assert (np.diff(places[batch["example_id"]]) == 20).all()


def test_short_documents_of_tokens_with_a_target_take_little_over_two_bytes(tmp_path):
    random = np.random.default_rng(0)
    documents = [random.integers(50_000, size=n) for n in random.integers(1, 30, 10_000)]
    tokens = np.concatenate(documents)
    pq.write_table(pa.table({"token": documents}), tmp_path / "in.parquet")
    job = {
        "input": {"path": tmp_path / "in.parquet", "steps": ["token"]},
        "features": {"token": {"dtype": "uint16"}},
        "targets": {"next": {"feature": "token"}},
        "samples": {"context": 64, "stride": 64, "across_series": True},
        "output": tmp_path / "out",
    }
    Direct(job, **LARGE).write()
    files = (path for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert sum(path.stat().st_size for path in files) < 2.5 * len(tokens)
    found = everything(beam_jobs.open(tmp_path / "out"))
    assert found["token"].dtype == np.uint16
    assert np.array_equal(found["token"].ravel(), tokens[: len(tokens) // 64 * 64])
    assert np.array_equal(found["valid"].ravel()[:-1], ~found["reset"].ravel()[1:])


def test_rows_that_are_larger_than_a_usual_record(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(6, 300, 400, 3), dtype=np.uint8)
    features = {"image": {"dtype": "uint8", "decode": "raw", "shape": [300, 400, 3]}}
    samples = {"context": 2, "horizon": 2, "shift": 0, "edges": "repeat"}
    out = write(tmp_path, {"image": list(map(bytes, images))}, features, samples=samples)
    found = beam_jobs.open(out)[[0, 5]]
    assert np.array_equal(found["image"], images[[[0, 0], [4, 5]]])
    assert np.array_equal(found["future_image"], images[[[0, 1], [5, 5]]])


def test_a_series_that_is_too_short_is_named_in_a_warning(tmp_path):
    columns = {"key": [1] * 9 + [2] * 3, "x": range(12)}
    samples = {"context": 3, "horizon": 2}
    out = write(tmp_path, columns, ["x"], sequence={"series_by": "key"}, samples=samples)
    (warning,) = beam_jobs.describe(out).warnings
    assert "1 of 2 series is too short" in warning and "needs 5 rows" in warning


def test_the_published_counts_and_errors_of_etth1(shared_data, tmp_path):
    starts = {"val": "2017-06-26", "test": "2017-10-24", "rest": "2018-02-21"}
    job = {
        "input": shared_data / "ETTh1.csv.gz",
        "features": {
            "load": {"from": {"first": "HUFL", "last": "OT"}, "scale": "z_score"},
            "hour": {"from": "date", "calendar": "hour"},
            "day": {"from": "date", "calendar": "weekday", "encode": "one_hot"},
        },
        "sequence": {"order_by": "date", "every": "1h"},
        "split": {"by": "time", "starts": starts},
        "samples": {"context": 96, "horizon": 96},
        "output": tmp_path,
    }
    Direct(job, **LARGE).write()
    counts = [len(beam_jobs.open(tmp_path, split)) for split in ("train", "val", "test")]
    assert counts == [8449, 2785, 2785]
    test = everything(beam_jobs.open(tmp_path, "test", features=["load"]))
    errors = test["future_load"] - test["load"][:, -1:]
    assert (np.square(errors).mean(), abs(errors).mean()) == pytest.approx((1.294, 0.713), abs=1e-3)

    # What is to come after train is what the next split's first sample has.
    latest, first = beam_jobs.open(tmp_path).latest(), beam_jobs.open(tmp_path, "val")[[0]]
    assert latest.pop("last_time").astype("M8[us]") == np.datetime64("2017-06-25T23:00")
    assert latest.keys() == first.keys() - {"future_load", "future_example_id", "future_valid"}
    for name, values in latest.items():
        assert values.dtype == first[name].dtype and np.array_equal(values, first[name])


@pytest.mark.parametrize(
    ("columns", "every", "hour"),
    [
        ({"t": [75_600, 82_800]}, 3600, {"from": "t", "format": "s"}),
        ({"t": [75_600_000, 82_800_000]}, 3_600_000, {"from": "t", "format": "ms"}),
        (
            {"t": ["1970-01-01"] * 2, "c": ["21:00", "23:00"]},
            "1h",
            {"from": "c", "format": "%H:%M"},
        ),
    ],
)
def test_the_calendar_goes_on_past_midnight_however_time_is_given(tmp_path, columns, every, hour):
    day = {"from": "t"} | (hour if hour["from"] == "t" else {})
    features = {"hour": hour | {"calendar": "hour"}, "day": day | {"calendar": "day"}}
    sequence, samples = {"order_by": list(columns), "every": every}, {"context": 1, "horizon": 2}
    folder = write(tmp_path, columns, features, sequence=sequence, samples=samples)
    latest = beam_jobs.open(folder).latest()
    assert (latest["future_hour"].tolist(), latest["future_day"].tolist()) == ([[0, 1]], [[1, 1]])


@pytest.mark.parametrize(
    ("times", "every", "zone", "part", "expected"),
    [
        (["2026-03-27", "2026-03-28"], "1d", "Europe/Berlin", "hour", [0, 0, 0]),
        (["2026-03-29T00:00", "2026-03-29T01:00"], "1h", "Europe/Berlin", "hour", [3, 4, 5]),
        (["2025-11-30", "2025-12-31"], "1mo", "UTC", "month", [0, 1, 2]),
        (["2026-01-07", "2026-01-08"], "1bd", "UTC", "weekday", [4, 0, 1]),
    ],
)
def test_the_calendar_goes_on_along_local_grids(tmp_path, times, every, zone, part, expected):
    pq.write_table(pa.table({"t": times}), tmp_path / "in.parquet")
    job = {
        "input": {"path": tmp_path / "in.parquet", "timezone": zone},
        "features": {"part": {"from": "t", "calendar": part}},
        "sequence": {"order_by": "t", "every": every},
        "samples": {"context": 1, "horizon": 3, "edges": "pad"},
        "output": tmp_path / "out",
    }
    Direct(job).write()
    assert beam_jobs.open(tmp_path / "out").latest()["future_part"].tolist() == [expected]


@pytest.mark.parametrize("horizon", [0, 1])
def test_latest_reaches_into_earlier_splits_and_gives_the_time(tmp_path, horizon):
    columns = {"t": np.arange(10) / 2, "y": np.arange(1, 11)}
    job = {"sequence": {"order_by": "t"}, "split": {"by": "time", "starts": {"eval": 4}}}
    samples = {"context": 5, "horizon": horizon, "edges": "pad"}
    latest = beam_jobs.open(
        write(tmp_path, columns, ["y"], samples=samples, **job), "eval"
    ).latest()
    assert (latest["y"].tolist(), latest["last_time"].tolist()) == ([[6, 7, 8, 9, 10]], [4.5])


def test_padding_that_would_leave_most_rows_unused_is_refused(tmp_path):
    columns = {"key": [0] * 11 + [1] * 12, "x": range(23)}
    samples = {"context": 16, "stride": 16, "edges": "pad"}
    with pytest.raises(beam_jobs.JobError, match="21 of the 23 rows .*`samples.pack"):
        write(tmp_path, columns, ["x"], sequence={"series_by": "key"}, samples=samples)


def test_an_inserted_row_with_a_constant_fill_is_valid_and_a_label(tmp_path):
    job = {"sequence": {"order_by": "t", "every": 1}, "samples": {"context": 2, "horizon": 3}}
    out = write(tmp_path, {"t": [0, 4], "sold": [3, 1]}, {"sold": {"fill": 0}}, **job)
    (sample,) = beam_jobs.open(out)
    assert sample["future_sold"].tolist() == [0, 0, 1]
    assert sample["valid"].all() and sample["future_valid"].all()


def test_what_a_function_makes_of_a_made_up_value_is_no_label(tmp_path):
    (tmp_path / "fn.py").write_text('def f(x):\n    return {"twice": 2 * x["y"], "same": x["z"]}\n')
    columns = {"y": [1, 2, None, None, 5], "z": range(5)}
    job = {"preprocessing_fn": f"{tmp_path}/fn.py:f", "samples": {"context": 1, "horizon": 4}}
    out = write(tmp_path, columns, {"y": {"fill": "previous"}, "z": {}}, **job)
    assert beam_jobs.open(out, future="twice")[0]["future_valid"].tolist() == [1, 0, 0, 1]
    assert beam_jobs.open(out, future="same")[0]["future_valid"].all()


@pytest.mark.parametrize("edges", ["pad", "repeat"])
def test_a_long_string_is_stored_and_held_once(tmp_path, edges):
    text, samples = "x" * 4_000_000, {"context": 2048, "edges": edges}
    out = write(tmp_path, {"note": [text]}, {"note": {"dtype": "string"}}, samples=samples)
    held = {id(value): value for value in beam_jobs.open(out)[[0] * 50]["note"].flat if value}
    assert list(held.values()) == [text.encode()]
    assert main(["inspect", str(out)]) == 0
    if edges == "repeat":
        with pytest.raises(beam_jobs.JobError, match="7.6 GiB.*beam_jobs.open"):
            beam_jobs.load(out)
    else:
        assert next(iter(beam_jobs.load(out)))["note"][-1] == text
