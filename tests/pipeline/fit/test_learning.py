"""Moments, percentiles and scalings by series, without TensorFlow."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import beam_jobs
from beam_jobs import DataError
from beam_jobs.blocks import learning
from beam_jobs.transforms.encodings import fitting
from beam_jobs.transforms.encodings.plain import Numbers
from tests.pipeline.direct import Direct
from tests.support import write_csv


def summary_of(parts, spec, order, is_by_key=True):
    tree = {}
    for number in order:
        measures = fitting.measure(parts[number], [spec], is_by_key)
        learning.add_summary(tree, int(number), 1, learning.Summary(1, measures))
    return fitting.learn_scalings([spec], learning.total(tree).measures)[0]


@pytest.mark.parametrize("is_by_key", [True, False])
def test_percentiles_are_near_in_rank_and_the_same_in_any_order(is_by_key):
    random = np.random.default_rng(0)
    keys = np.repeat([b"a", b"b", b"c", b"d"], [150_000, 40, 700, 90_000])
    keys = keys if is_by_key else np.roll(keys, 60_000)
    values = np.sort(random.standard_cauchy(len(keys))) * np.where(keys == b"d", -1, 1)
    table = pa.table({"feature/x": values, "key/0": pa.array(keys, pa.large_binary())})
    parts = [table.slice(start, 6500) for start in range(0, len(table), 6500)]
    spec = Numbers(name="x", raw_dtype="float64", scale="quantile", series_inputs=("k",))
    orders = [random.permutation(len(parts)) for _ in range(2)]
    first, second = (summary_of(parts, spec, order, is_by_key) for order in orders)
    scaling = first.specs[0].scaling
    assert np.array(scaling).tobytes() == np.array(second.specs[0].scaling).tobytes()
    for row, key in enumerate([*first.series_keys.to_pylist(), None]):
        own = values[keys == key] if key else values
        tails = scaling.origin[row] + scaling.centre[row] + scaling.unit[row] * np.array([-1, 1])
        if len(own) < 1000:
            np.testing.assert_allclose(tails, np.percentile(own, [1, 99]), atol=1e-6)
        else:
            np.testing.assert_allclose((own[:, None] < tails).mean(0), [0.01, 0.99], atol=3e-4)


def write(folder, columns, scale, **more):
    pq.write_table(pa.table(columns), folder / "rows.parquet")
    job = {
        "input": folder / "rows.parquet",
        "features": {"x": {"scale": scale, "scale_by": "series"}},
        "sequence": {"series_by": ["key"], "order_by": ["t"]},
        "output": folder / "out",
    }
    Direct(job | more).write()
    return job["output"]


@pytest.mark.parametrize(("scale", "unit"), [("z_score", 1000), ("min_max", 4000)])
def test_a_series_that_is_constant_in_train_takes_the_overall_unit(tmp_path, scale, unit):
    x = [0, 0, 0, 0, 50_000, -2000, 0, 0, 2000, 0]
    columns = {"key": ["a"] * 5 + ["b"] * 5, "t": [*range(5)] * 2, "x": x}
    out = write(tmp_path, columns, scale, split={"by": "time", "starts": {"eval": 4}})
    data = beam_jobs.open(out, "eval")
    assert data[0]["x"] == 50_000 / unit
    assert data.decode("x", data[0]["x"], data[0]["series_id"]) == 50_000


def test_a_key_that_is_no_utf8_keeps_its_statistics(tmp_path):
    keys = [bytes([200 + n] * 16) for n in range(2)]
    x = [1, 2, 3, 1000, 2000, 3000]
    columns = {"key": [keys[0]] * 3 + [keys[1]] * 3, "t": [*range(3)] * 2, "x": x}
    data = beam_jobs.open(write(tmp_path, columns, "z_score"))
    np.testing.assert_allclose(data.decode("x", data[:]["x"], data[:]["series_id"]), x, 1e-6)
    assert data.series_keys([0, 1]) == [(key,) for key in keys]


def read(folder, values, **keys):
    path = write_csv(folder / "rows.csv", {"x": values, "kind": ["a"] * (len(values) - 1) + ["b"]})
    where = keys.pop("where", {})
    job = {"input": {"path": path, "where": where}, "features": {"x": keys}}
    return Direct(job | {"output": folder / "out"}).counts()


@pytest.mark.parametrize(
    ("values", "keys", "stops"),
    [
        (range(1_700_000_000, 1_700_000_100), {"scale": "z_score"}, True),
        ([100_000.001, 100_000.002] * 50, {}, True),  # into one value, and not even scaled
        ([*range(1_700_000_000, 1_700_000_100), 0], {"where": {"kind": "a"}}, True),
        (range(1_700_000_000, 1_700_000_100), {"dtype": "float64"}, False),
        (range(1_700_000_000, 1_700_030_000, 100), {}, False),  # though each block varies little
        ([2**24, 2**24 + 2] * 50, {}, False),  # which float32 holds exactly
        ([0.1] * 100, {}, False),
    ],
)
def test_float32_is_refused_where_it_shows(tmp_path, values, keys, stops):
    refusal = pytest.raises(DataError, match="features.x: float32 .* `dtype: float64`")
    with refusal if stops else contextlib.nullcontext():
        assert sum(read(tmp_path, values, **keys).file_rows) == len(values)


def test_float32_is_judged_by_the_earlier_rows_too_under_reuse(tmp_path):
    def day(name, values, reuse=None):
        job = {"input": write_csv(tmp_path / f"{name}.csv", {"x": values}), "features": ["x"]}
        return Direct(
            job | {"transform": {"reuse": reuse and tmp_path / reuse}, "output": tmp_path / name}
        )

    day("first", [50.1, 54.9]).write()
    assert day("calm", [52.520001, 52.520002], "first").counts().file_rows == [2]
    with pytest.raises(DataError, match="features.x: float32 .* fitted anew"):
        day("coarse", [1_700_000_001, 1_700_000_002], "first").counts()


def test_float32_is_refused_in_a_side_table(tmp_path):
    side = write_csv(tmp_path / "side.csv", {"k": ["a", "b"], "x": [1_700_000_001, 1_700_000_002]})
    rows = write_csv(tmp_path / "rows.csv", {"k": ["a", "b"]})
    job = {"input": {"path": rows, "join": [{"path": side, "by": ["k"]}]}, "features": ["x"]}
    with pytest.raises(DataError, match="features.x: float32"):
        Direct(job | {"output": tmp_path / "out"}).write()


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_minus_one_has_no_logarithm(tmp_path, dtype):
    with pytest.raises(DataError, match="1 of .*\n.*row 2, .* is -1 or less"):
        read(tmp_path, [0, -1, 3], log=True, dtype=dtype)
