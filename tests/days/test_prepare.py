"""`prepare`, and the future that it and `latest` take."""

import datetime
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import beam_jobs
from beam_jobs import DataError, JobError
from tests.days.conftest import run_day
from tests.support import ROOT, write_csv

ROWS = {
    "shop": list("aaabb"),
    "day": ["2026-01-01", "2026-01-02", "2026-01-04", "2026-01-01", "2026-01-02"],
    "units": [1, 2, 4, 10, 20],
    "price": [5, 6, 7, 8, 9],
}
FUTURE = {
    "shop": list("bbaaac"),
    "day": [f"2026-01-0{day}" for day in (4, 3, 5, 6, 7, 1)],
    "price": [1, 2, None, 3, 4, 5],
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sales")
    shops = write_csv(folder / "shops.csv", {"shop": ["a", "b"], "area": [100, 200]})
    job = {
        "input": {"join": {"path": shops, "by": ["shop"]}},
        "features": {
            "units": {"fill": 0},
            "price": {"fill": "previous"},
            "area": {"fill": -1},
            "weekday": {"from": "day", "calendar": "weekday"},
        },
        "sequence": {"series_by": ["shop"], "order_by": ["day"], "every": "1d"},
        "samples": {"context": 2, "horizon": 2, "known": ["price", "area", "weekday"]},
    }
    return beam_jobs.open(run_day(job, folder, "sales", ROWS))


def test_known_features_have_a_future_but_are_no_labels(data):
    (sample,) = data
    assert (sample["future_units"].tolist(), sample["future_price"].tolist()) == ([0, 4], [6, 7])
    assert sample["future_valid"].tolist() == [True, True]
    as_label = beam_jobs.open(data.datasets.folders, future=["price"])
    assert as_label[0]["future_valid"].tolist() == [False, True]


@pytest.mark.parametrize("kind", [dict, pa.table, pd.DataFrame])
def test_rows_come_in_any_order_and_with_new_keys(data, kind):
    days = [datetime.date(2026, 2, day) for day in (3, 9, 1)]
    rows = {"shop": ["b", "B", "b"], "day": days, "units": [3, 9, 1], "price": [None, 2, 4]}
    batch = {name: values.tolist() for name, values in data.prepare(kind(rows)).items()}
    assert batch["series_id"] == [-1, 1]
    assert batch["example_id"] == [[-1, 1], [-1, 0]]
    assert (batch["units"], batch["price"]) == ([[0, 9], [0, 3]], [[0, 2], [4, 4]])
    assert batch["area"] == [[0, -1], [200, 200]]
    assert batch["future_weekday"] == [[1, 2], [2, 3]]
    assert np.array(batch["last_time"], "M8[us]").astype("M8[D]").tolist() == [days[1], days[0]]


def test_the_future_of_known_features(data):
    for batch in (data.latest(future=FUTURE), data.prepare(ROWS, future=FUTURE)):
        assert batch["future_price"].tolist() == [[7, 3], [2, 1]]
        assert batch["future_area"].tolist() == [[100, 100], [200, 200]]
        assert batch["future_weekday"].tolist() == [[0, 1], [5, 6]]
    given = data.latest(future=FUTURE | {"area": range(6)})
    assert given["future_area"].tolist() == [[2, 3], [1, 0]]
    chunk = beam_jobs.open(data.datasets.folders, shift=0).latest(future=FUTURE)
    assert chunk["future_price"].tolist() == [[7, 7], [9, 2]]


def test_tables_take_the_place_of_side_files(data):
    shops = {"shop": ["a"], "area": [1]}
    for join in (shops, [pa.table(shops)], {"shops.csv": shops}, {"shops": pd.DataFrame(shops)}):
        assert data.prepare(ROWS, join=join)["area"][:, 0].tolist() == [1, -1]
    with pytest.raises(JobError, match="no side file 'stores'"):
        data.prepare(ROWS, join={"stores": shops})


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"rows": ROWS | {"units": [1, 2, "x", 4, 5]}}, DataError, r"rows\[2\], column 'units'"),
        ({"rows": ROWS | {"shop": ["a"] * 5}}, DataError, r"rows\[0\] and rows\[3\]"),
        ({"rows": ROWS | {"units": [[1, 2]] * 5}}, DataError, "column 'units'"),
        ({"rows": {n: ROWS[n] for n in ("shop", "day", "units")}}, JobError, "no column 'price'"),
        ({"rows": {name: [] for name in ROWS}}, DataError, "no rows"),
        ({"future": {n: v[1:] for n, v in FUTURE.items()}}, DataError, "no row at 2026-01-04.*'b'"),
        ({"future": {n: v + v for n, v in FUTURE.items()}}, DataError, "2 rows at 2026-01-05"),
        ({"future": {n: FUTURE[n] for n in ("shop", "day")}}, JobError, "no column 'price'"),
    ],
)
def test_nothing_is_padded_over(data, arguments, error, message):
    with pytest.raises(error, match=message):
        data.prepare(**{"rows": ROWS} | arguments)


def test_it_needs_neither_beam_nor_tensorflow(data):
    code = (
        "import sys; sys.modules.update(apache_beam=None, tensorflow=None); import beam_jobs;"
        f"print(beam_jobs.open({data.datasets.folders}).prepare({ROWS}, {FUTURE})['units'].sum())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT)
    assert printed == "34.0\n"


def test_a_dataset_of_rows_gives_every_row_and_may_do_without_its_label(run):
    job = {"features": {"x": {"scale": "min_max"}, "y": {"encode": "index"}}}
    path = run(job, "rows", {"x": [0, 10, 5], "y": list("aab")})
    rows = {"x": [20, 5], "y": ["b", "new"]}
    batch = beam_jobs.open(path).prepare(rows)
    expected = {"x": [2, 0.5], "y": [1, 2], "example_id": [0, 1]}
    assert {name: values.tolist() for name, values in batch.items()} == expected
    assert beam_jobs.open(path, features=["x"]).prepare({"x": [5]})["x"].tolist() == [0.5]


def test_dates_are_read_as_in_training_where_a_few_rows_leave_that_open(run):
    job = {
        "features": {"x": {}},
        "sequence": {"order_by": ["day"], "irregular": True},
        "samples": {"context": 2},
    }
    data = beam_jobs.open(run(job, "dates", {"day": ["30/01/2026", "31/01/2026"], "x": [1, 2]}))
    batch = data.prepare({"day": ["01/03/2026", "02/02/2026"], "x": [3, 4]})
    assert (batch["x"].tolist(), batch["series_id"].tolist()) == ([[4, 3]], [0])


def test_a_chain_that_an_earlier_release_began_goes_on_and_serves(run, tmp_path):
    old = shutil.copytree(ROOT / "tests/fixtures/format-2/samples", tmp_path / "old")
    job = {
        key: v for key, v in beam_jobs.describe(old).job.items() if key not in ("input", "output")
    }
    paths = [old]
    for hours in ([7, 8], [9]):
        rows = {"site": ["b"] * len(hours), "time": [f"2026-01-01T0{n}:00" for n in hours]}
        rows |= {"load": hours, "kind": ["sun"] * len(hours), "depth": hours}
        paths.append(run(job, f"from-{hours[0]}", rows, paths[-1]))
    data, before = beam_jobs.open(paths, "eval"), beam_jobs.open(old, "eval")
    np.testing.assert_equal(data[:2], before[:])
    assert [each["depth"].tolist() for each in data][2:] == [[7, 8]]
    assert data.series_keys(data[:]["series_id"]) == [("a",), ("b",), ("b",)]
    served = before.prepare(rows)
    np.testing.assert_equal(served["load"][:, -1], data.latest()["load"][1:, -1])
    assert served["future_hour"].tolist() == [[10]]
