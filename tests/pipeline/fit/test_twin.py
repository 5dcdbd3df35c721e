"""The encodings in NumPy, the saved graph and the serving model agree on seeded random rows."""

import datetime
import zoneinfo

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import beam_jobs
from beam_jobs import blocks
from beam_jobs.dataset.encoder import Encoder
from tests.pipeline.direct import Direct

ROWS, ZONE = 200, "Australia/Lord_Howe"  # whose clocks change by half an hour
SIZES = {"block_bytes": 20_000, "task_bytes": 10**6, "chunk_bytes": 10**6}
WORDS = ["", "a", "b", "a\\n", "a\n", "a\r", "\\", "é", "\0", "end 000000", "a,b", "b,,c", None]
BY_KEY = {"scale_by": "series"}
FEATURES = {
    "z": {"from": "x", "scale": "z_score", "fill": "mean", "flag_missing": True, **BY_KEY},
    "logged": {"from": "x", "log": True, "fill": 0},
    "log_z": {"from": "x", "log": True, "scale": "z_score", "fill": "mean"},
    "tails": {"from": "x", "scale": "quantile", "fill": "previous"},
    "own_tails": {"from": "x", "log": True, "scale": "quantile", "fill": 1, **BY_KEY},
    "exact": {"from": "x", "dtype": "float64", "fill": "mean"},
    "huge": {"dtype": "int64", "scale": "min_max", "fill": "mean", **BY_KEY},
    "small": {"dtype": "uint8", "fill": "previous", "flag_missing": True},
    "seven": {"from": "small", "dtype": "int32", "fill": 7},
    "list": {"max_length": 3, "scale": "quantile", "fill": "mean", "flag_missing": True},
    "items": {"max_length": 2, "encode": "index"},
    "word": {"encode": "index", "top_k": 9, "flag_missing": True},
    "held": {"from": "word", "encode": "one_hot", "fill": "previous", "oov_buckets": 0, "top_k": 3},
    "dense": {"from": "word", "encode": "one_hot", "store": "dense", "capacity": 20},
    "tags": {"from": "word", "encode": "multi_hot", "top_k": 4},
    "note": {"from": "word", "dtype": "string", "flag_missing": True},
    "minute": {"from": "time", "calendar": "minute", "fill": "2020-01-01T00:07"},
    "hour": {"from": "time", "calendar": "hour", "encode": "cyclic", "fill": "previous"},
    "day": {"from": "time", "calendar": "day_of_year", "encode": "one_hot", "fill": "previous"},
    "packed": {"decode": "raw", "dtype": "uint8", "shape": [2], "fill": "previous"},
}


def random_rows(seed):
    random = np.random.default_rng(seed)

    def gappy(values, kind=None):
        return pa.array(values, kind, mask=random.random(ROWS) < 0.15)

    def lists(make):
        return [make(length) for length in random.integers(5, size=ROWS)]

    # Around changes of the clocks, and from before the first to long after the last listed one.
    years = random.choice([1700, 1895, 1981, 2024, 2050, 2700, 9000], ROWS).astype(str)
    springs = np.char.add(years, "-10-01").astype("M8[m]") + random.integers(7 * 1440, size=ROWS)
    return pa.table(
        {
            "key": np.sort(random.integers(3 + seed, size=ROWS)).astype(str),
            "x": gappy(random.lognormal(size=ROWS).astype(np.float32)),
            "huge": gappy(2**60 + random.integers(1000, size=ROWS)),
            "small": gappy(random.integers(256, size=ROWS)),
            "list": lists(lambda n: [None if v > 1 else v for v in random.normal(size=n)]),
            "items": lists(lambda n: random.integers(4 + seed, size=n).astype(str).tolist()),
            "word": [WORDS[n] for n in random.integers(len(WORDS), size=ROWS)],
            "time": gappy(springs.astype("M8[us]"), pa.timestamp("us", "UTC")),
            "packed": gappy([random.bytes(2) for _ in range(ROWS)]),
        }
    )


def job_of(folder, seed):
    pq.write_table(random_rows(seed), folder / "rows.parquet")
    return {
        "input": {"path": folder / "rows.parquet", "timezone": ZONE},
        "features": FEATURES,
        "sequence": {"series_by": ["key"], "order_by": []},
        "output": folder / "out",
    }


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    job = job_of(tmp_path_factory.mktemp("twin"), 0)
    Direct(job, **SIZES, fit=True).write()
    return job["output"]


@pytest.fixture(scope="module")
def rows(out):
    return beam_jobs.open(out)[:]


def test_the_twin_equals_the_graph_on_rows_that_the_fit_has_not_seen(out, tmp_path):
    twin, graph = (Encoder.of_dataset(str(out), beam_jobs.describe(out)) for _ in range(2))
    graph._has_twin = False
    for seed in range(5):
        direct = Direct(job_of(tmp_path, seed) | {"output": tmp_path / str(seed)}, **SIZES)
        for block in direct.streams().blocks:
            table = blocks.read_block(direct.run.work, block)
            expected = graph.encode(table)
            for name, values in twin.encode(table).items():
                if isinstance(values, pa.Array):
                    assert values == expected[name]
                else:
                    np.testing.assert_array_equal(values, expected[name], name, strict=True)
    assert not twin._graph.cache_info().currsize


def test_some_features_need_only_their_own_columns(out, tmp_path):
    direct = Direct(job_of(tmp_path, 0), **SIZES)
    table = blocks.read_block(direct.run.work, direct.streams().blocks[0])
    encoder = Encoder.of_dataset(str(out), beam_jobs.describe(out))
    expected = encoder.encode(table)["word"].tolist()
    for encoder._has_twin in (True, False):
        assert encoder.encode(table.select(["feature/word"]), ["word"])["word"].tolist() == expected


def test_any_token_finds_its_slot(out, rows):
    words = random_rows(0)["word"].to_pylist()
    assert beam_jobs.open(out).decode("dense", rows["dense"]).tolist() == [w or "" for w in words]
    assert len({*rows["dense"].argmax(axis=1)[rows["dense"].any(axis=1)]}) == len(WORDS) - 1


def test_calendars_are_local(rows):
    clocks, times = zoneinfo.ZoneInfo(ZONE), random_rows(0)["time"].to_pylist()
    for row, time in enumerate(times):
        local = time.astimezone(clocks) if time else datetime.datetime(2020, 1, 1, 0, 7)
        assert rows["minute"][row] == local.minute
        assert not time or rows["day"][row].argmax() == local.timetuple().tm_yday - 1


def test_log_and_quantile_and_back(out, rows):
    x = random_rows(0)["x"].to_numpy().astype(np.float64)
    keys, has, logs = random_rows(0)["key"].to_numpy(), ~np.isnan(x), np.log1p(x)

    def by_tails(values):
        low, high = np.nanpercentile(values, [1, 99])
        return 2 * (values - low) / (high - low) - 1

    expected = {
        "logged": logs,
        "log_z": (logs - np.nanmean(logs)) / np.nanstd(logs),
        "tails": by_tails(x),
        "own_tails": np.concatenate([by_tails(logs[keys == key]) for key in np.unique(keys)]),
    }
    data = beam_jobs.open(out)
    for name, values in expected.items():
        np.testing.assert_allclose(rows[name][has], values[has], 1e-6, 1e-6, err_msg=name)
        raw = data.decode(name, rows[name], rows["series_id"])
        np.testing.assert_allclose(raw[has], x[has], 1e-5, 1e-5, err_msg=name)


def test_serving_equals_the_records(out, rows):
    serve = tf.saved_model.load(str(out / beam_jobs.describe(out).serving)).signatures
    table = random_rows(0).append_column("row", pa.array(range(ROWS))).drop_null()
    columns = {name: table[name].to_pylist() for name in table.column_names}
    columns["time"] = table["time"].cast(pa.int64()).to_pylist()
    for name, blank in (("list", np.nan), ("items", "")):
        columns[f"{name}_length"] = list(map(len, columns[name]))
        columns[name] = [[v or blank for v in own + [None] * 4][:4] for own in columns[name]]
    raw = {
        name: tf.constant(columns[FEATURES.get(name, {}).get("from", name)], form.dtype)
        for name, form in serve["serving_default"].structured_input_signature[1].items()
    }
    for name, values in serve["serving_default"](**raw).items():
        assert values.numpy().tolist() == rows[name][columns["row"]].tolist(), name
    with pytest.raises(tf.errors.InvalidArgumentError, match="logged.*must be over -1"):
        serve["serving_default"](**raw | {"logged": -tf.ones_like(raw["logged"])})
