"""`input.join`: matching, missing values and what is refused."""

import datetime

import pandas as pd
import pytest

from beam_jobs import DataError, JobError, limits
from beam_jobs.config import read_job
from beam_jobs.job import preparation

SALES = {"store": ["7.0", "8", "", "007", "7"], "x": range(5)}
STORES = {
    "store": ["7", "8", "", ""],
    "region": ["north", "south", "a", "b"],
    "area": [70, "", 1, 2],
}
JOINED = {"x": {}, "region": {"dtype": "string"}, "area": {"fill": "mean"}}


def test_keys_compare_as_series_keys_do_and_no_match_is_missing(scan, save):
    stores = pd.DataFrame({"no": [7.0, 8.0], "region": ["north", "south"], "area": [70, None]})
    found = scan(
        SALES, JOINED, input={"join": {"path": save(stores, "stores"), "by": {"store": "no"}}}
    )
    assert found["region"] == ["north", "south", None, None, "north"]
    assert found["area"] == [70, None, None, None, 70]
    assert found.streams.counts == {
        "matched/stores.parquet": 3,
        "unmatched/stores.parquet": 2,
        "measured_rows": 5,
        "text_bytes/region": 15,
    }


def test_a_time_matches_by_its_value_in_real_and_inserted_rows(scan, save):
    days = [datetime.date(2024, 2, n) for n in (2, 3)]
    typed = save(pd.DataFrame({"day": days, "holiday": [1, 2]}))
    spelled = save({"day": ["03/02/2024"], "rain": [5]})
    found = scan(
        {"day": ["01/02/2024", "03/02/2024"]},
        {"holiday": {"fill": 0}, "rain": {"fill": 0}},
        input={"join": [{"path": path, "by": "day"} for path in (typed, spelled)]},
        sequence={"order_by": {"column": "day", "format": "%d/%m/%Y"}, "every": "1d"},
    )
    assert (found["holiday"], found["rain"]) == ([None, 1, 2], [None, None, 5])


def test_a_join_may_match_by_what_an_earlier_one_brings(scan, save):
    regions = save({"region": ["south", "north"], "x": [20, 10]})
    listed = [{"path": save(STORES), "by": "store"}, {"path": regions, "by": "region"}]
    with pytest.raises(JobError, match=r"features\.x: both the input and 0\.csv .*`prefix`"):
        scan(SALES, input={"join": listed})
    listed[1]["prefix"] = "region_"
    found = scan(SALES, {"x": {}, "region_x": {"fill": 0}}, input={"join": listed})
    assert (found["x"], found["region_x"]) == ([0, 1, 2, 3, 4], [10, 20, None, None, 10])


def test_what_is_aggregated_is_joined_to_each_source_row(scan, save):
    join = {"path": save({"since": [0, 3], "price": [10, 20]}), "as_of": "since"}
    features = {"price": {}, "paid": {"from": "price", "aggregate": "sum"}}
    found = scan(
        {"t": [1, 3, 4, 12]}, features, input={"join": join}, sequence={"order_by": "t", "every": 5}
    )
    assert (found["price"], found["paid"]) == ([10, 20, 20], [50, 0, 20])


@pytest.mark.parametrize(
    ("error", "message", "stores", "features"),
    [
        (DataError, "two rows with store = '8'", {"store": ["8", "7", "8.0"], "area": "123"}, None),
        (DataError, "no row of the input has a match", {"store": ["9"], "area": [1]}, None),
        (
            DataError,
            r"'area' has no value where s.csv .*row [234].*`fill`",
            {"store": "7", "area": "1"},
            ["area"],
        ),
        (
            DataError,
            r"s.csv, row 2, column 'area', value 'big'",
            {"store": "78", "area": [1, "big"]},
            None,
        ),
        (JobError, r"s.csv has no column 'store'", {"shop": "7", "area": "1"}, None),
    ],
)
def test_side_tables_that_stop_the_job(scan, save, error, message, stores, features):
    join = {"path": save(stores, "s"), "by": "store"}
    with pytest.raises(error, match=message):
        scan(SALES, features or {"area": {"fill": 0}}, input={"join": join}, block_rows=1)


def test_merged_rows_are_matched_only_by_key_and_time(scan, save):
    with pytest.raises(JobError, match=r"matched by 'store'.*series_by"):
        scan(
            SALES,
            {"n": {"aggregate": "count"}, "area": {"fill": 0}},
            input={"join": {"path": save(STORES), "by": "store"}},
            sequence={"order_by": "x", "every": 2},
        )


@pytest.mark.parametrize("limit", ["SIDE_TABLE_ROWS", "SIDE_TABLE_BYTES"])
def test_a_side_table_past_the_limit_is_refused(scan, save, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(JobError, match="past the limit on a side table"):
        scan(SALES, JOINED, input={"join": {"path": save(STORES), "by": "store"}})


def test_a_side_table_is_no_input_but_counts_for_the_up_to_date_check(tmp_path, save):
    sales, join = save(SALES), {"path": save(STORES, "stores"), "by": "store"}
    job = read_job({"input": {"path": tmp_path, "join": join}, "features": JOINED, "output": "out"})
    assert [file.path for file in preparation.find_input(job)] == [str(sales)]
    before = preparation.declare(job).job_sha256
    assert preparation.declare(job).job_sha256 == before
    save(STORES | {"area": [71, 80, 1, 2]}, "stores")
    assert preparation.declare(job).job_sha256 != before


@pytest.mark.parametrize("sequence", [{}, {"series_by": "store"}])
@pytest.mark.parametrize(("ours", "theirs"), [("b", "b "), (" b", "b"), ("\u00e9", "e\u0301")])
def test_a_key_that_only_looks_like_a_side_tables_stops_the_job(scan, save, ours, theirs, sequence):
    side = save(pd.DataFrame({"store": ["a", theirs], "area": [1, 2]}))
    rows = save(pd.DataFrame({"store": ["a", ours, "z"]}))
    with pytest.raises(DataError, match="'store' has the key .* outer spaces or Unicode form"):
        scan(
            rows,
            {"area": {"fill": 0}},
            input={"join": {"path": side, "by": "store"}},
            sequence=sequence,
        )


def test_dates_in_as_of_need_the_zone_of_times_that_have_an_offset(scan, save):
    def prices(starts, **keys):
        rows = {"t": ["2024-01-01T23:30-05:00", "2024-01-02T00:30-05:00"]}
        join = {"path": save({"from": starts, "price": [1, 2]}), "as_of": "from"}
        return scan(rows, ["price"], input={"join": join, **keys}, sequence={"order_by": "t"})[
            "price"
        ]

    dates = ["2024-01-01", "2024-01-02"]
    with pytest.raises(JobError, match="`as_of` .* Set `input.timezone`"):
        prices(dates)
    assert prices(dates, timezone="America/New_York") == [1, 2]
    assert prices([f"{date}T00:00-05:00" for date in dates]) == [1, 2]
