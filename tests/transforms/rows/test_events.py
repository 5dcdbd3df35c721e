"""`aggregate`, `until`, local steps and joins, on tiny blocks and against pandas."""

import random

import numpy as np
import pandas as pd
import pytest

from beam_jobs import DataError, JobError

TIME = {"from": "t", "dtype": "timestamp"}
FUNCTIONS = ("sum", "mean", "min", "max", "count", "first", "last")
# Each step, pandas' name for it, and the days that random events are spread over.
STEPS = {
    "30m": ("30min", 0.5),
    "1h": ("h", 1),
    "1d": ("D", 20),
    "1bd": ("B", 25),
    "1w": ("W-MON", 100),
    "1mo": ("MS", 400),
    "1q": ("QS", 900),
    "1y": ("YS", 3000),
}
CLOCK_CHANGES = [
    ("UTC", "2024-02-29"),
    ("Europe/Berlin", "2024-03-31 01:00"),
    ("Europe/Berlin", "2023-10-29 01:00"),
    ("America/New_York", "2023-11-05 06:00"),
    ("Australia/Adelaide", "2024-04-06 16:30"),
]


def random_events(chance, every, middle):
    def times(count):
        spread = pd.to_timedelta(chance.uniform(-0.5, 0.5, count) * STEPS[every][1], "D")
        return (pd.Timestamp(middle, tz="UTC") + spread).floor("10min")

    events = pd.DataFrame({"key": chance.choice(list("abc"), 50), "t": times(50)})
    events["v"] = np.where(chance.random(50) < 0.3, np.nan, chance.normal(size=50))
    events["kind"] = chance.choice(["sale", "return", None], 50)
    prices = pd.DataFrame({"item": chance.choice(list("abd"), 12), "since": times(12)})
    return events, prices.drop_duplicates().assign(price=lambda own: own.index + 1.0)


def events_job(every, zone, prices, **sequence):
    def number(**keys):
        return {"from": "v", "dtype": "float64", "fill": "mean", **keys}

    features = {how: number(aggregate=how) for how in FUNCTIONS} | {
        "rows": {"aggregate": "count"},
        "kinds": {"from": "kind", "aggregate": "count"},
        "returned": number(aggregate="sum", where={"kind": "return"}),
        "held": number(aggregate="last", fill="previous"),
        "kind": {"aggregate": "last", "encode": "index"},
        "price": {"fill": "mean"},
        "key": {"dtype": "string"},
        "start": TIME,
    }
    join = {"path": prices, "by": {"key": "item"}, "as_of": "since"}
    return {
        "input": {"timezone": zone, "join": [join]},
        "features": features,
        "sequence": {"series_by": "key", "order_by": "t", "every": every, **sequence},
    }


def resampled(events, prices, every, zone, to_end):
    events = events.assign(t=events["t"].dt.tz_convert(zone), id=events.index)
    parts = []
    for key, own in events.sort_values(["t", "id"]).groupby("key"):
        if to_end:
            own = pd.concat([own, pd.DataFrame({"t": [events["t"].max()]})])
        own = own.assign(returned=own["v"].where(own["kind"] == "return")).set_index("t")
        steps = own.resample(STEPS[every][0], closed="left", label="left")
        part = (
            steps["v"]
            .agg(list(FUNCTIONS))
            .assign(
                rows=steps["id"].count(),
                kinds=steps["kind"].count(),
                returned=steps["returned"].sum(),
                held=steps["v"].last().ffill(),
                kind=steps["kind"].last(),
                id=steps["id"].first().fillna(-1),
                key=key,
            )
        )
        side = prices[prices["item"] == key].sort_values("since")
        starts = pd.DataFrame({"since": part.index.tz_convert("UTC").as_unit("ns")})
        side = side.assign(since=side["since"].dt.as_unit("ns"))
        part["price"] = pd.merge_asof(starts, side, on="since")["price"].to_numpy()
        parts.append(part.assign(start=part.index.as_unit("us").astype("int64")))
    return pd.concat(parts, ignore_index=True)


@pytest.mark.parametrize("seed", range(10))
def test_steps_equal_those_of_pandas(scan, save, seed):
    chance, every = np.random.default_rng(seed), list(STEPS)[seed % len(STEPS)]
    zone, middle = CLOCK_CHANGES[seed % len(CLOCK_CHANGES)]
    events, prices = random_events(chance, every, middle)
    until = random.Random(seed).choice([None, "end"])
    found = scan(events, block_rows=16, **events_job(every, zone, save(prices), until=until))

    expected = resampled(events, prices, every, zone, until)
    for name in expected.columns:
        values = [None if pd.isna(value) else value for value in expected[name]]
        assert found[name] == (values if name == "start" else pytest.approx(values)), name
    inserted, counts = found["id"].count(-1), found.streams.counts
    assert found["inserted"] == [each == -1 for each in found["id"]]
    assert (counts["inserted"], counts["merged"]) == (inserted, 50 + inserted - len(expected))


@pytest.mark.parametrize("seed", range(3))
def test_nothing_from_the_future_reaches_a_step(scan, save, seed):
    chance, every = np.random.default_rng(seed), ["1h", "1d", "1mo"][seed % 3]
    zone, middle = CLOCK_CHANGES[seed % len(CLOCK_CHANGES)]
    now = pd.Timestamp(middle, tz="UTC") + pd.Timedelta(minutes=7)
    events, prices = random_events(chance, every, middle)
    others, other_prices = random_events(chance, every, middle)

    def finished_steps(later_events, later_prices):
        def both(past, future, time):
            return pd.concat([past[past[time] <= now], future[future[time] > now]])

        job = events_job(every, zone, save(both(prices, later_prices, "since")), until="end")
        rows = scan(both(events, later_events, "t"), block_rows=20, **job).rows
        ends = rows.groupby("key")["start"].shift(-1)
        return rows[ends.astype(float) <= now.value // 1000].reset_index(drop=True)

    steps = finished_steps(events, prices)
    assert len(steps) > 5
    pd.testing.assert_frame_equal(steps, finished_steps(others, other_prices), check_exact=True)


def local(micros, zone="UTC", spelling="%m-%d %H:%M"):
    return pd.to_datetime(micros, unit="us", utc=True).tz_convert(zone).strftime(spelling).tolist()


@pytest.mark.parametrize(
    ("every", "zone", "times", "expected"),
    [
        (
            "1d",
            "America/New_York",
            ["2023-11-04 09:00", "2023-11-07 09:00"],
            "04T09 05T09 06T09 07T09",
        ),
        ("1d", "America/Sao_Paulo", ["2018-11-04", "2018-11-06"], "04T01 05T00 06T00"),
        ("1d", "America/Sao_Paulo", ["2018-11-03", "2018-11-05"], "03T00 04T01 05T00"),
        ("1w", "Europe/Berlin", ["2024-03-20", "2024-04-10"], "20T00 27T00 03T00 10T00"),
        ("1bd", "Europe/Berlin", ["2024-03-28", "2024-04-02"], "28T00 29T00 01T00 02T00"),
        (
            "1mo",
            "Europe/Berlin",
            ["2024-01-31", "2024-02-29", "2024-04-30"],
            "31T00 29T00 01T00 30T00",
        ),
        (
            "1h",
            "Europe/Berlin",
            ["2023-10-29 01:00", "2023-10-29 03:00"],
            "29T01 29T02 29T02 29T03",
        ),
    ],
)
def test_inserted_rows_follow_the_local_calendar(scan, every, zone, times, expected):
    sequence = {"order_by": "t", "every": every}
    found = scan({"t": times}, {"t": TIME}, input={"timezone": zone}, sequence=sequence)
    assert local(found["t"], zone, "%dT%H") == expected.split()


def test_steps_of_hours_start_anew_at_each_local_midnight(scan):
    data = {"t": ["2024-03-31 01:00", "2024-03-31 06:30", "2024-04-01 01:00"]}
    features = {"t": TIME, "n": {"aggregate": "count"}}
    job = {"input": {"timezone": "Europe/Berlin"}, "sequence": {"order_by": "t", "every": "6h"}}
    found = scan(data, features, **job)
    assert local(found["t"], "Europe/Berlin", "%H") == ["00", "06", "12", "18", "00"]
    assert found["n"] == [1, 1, 0, 0, 1]


def test_a_local_day_of_25_hours_is_no_gap(scan):
    days = pd.date_range("2023-10-30", periods=14, tz="America/New_York")
    data = {"t": days.astype(str), "x": range(14)}
    job = {"sequence": {"order_by": "t", "max_gap": "1d"}, "samples": {"context": 1}}
    with pytest.raises((JobError, DataError), match=r"input\.timezone"):
        scan(data, **job)
    assert set(scan(data, input={"timezone": "America/New_York"}, **job)["segment"]) == {0}


def test_a_split_starts_at_local_midnight(scan):
    data = {
        "t": pd.date_range("2024-02-28", periods=4, tz="Europe/Berlin").astype(str),
        "x": range(4),
    }
    job = {"sequence": {"order_by": "t"}, "split": {"by": "time", "starts": {"eval": "2024-03-01"}}}
    assert scan(data, input={"timezone": "Europe/Berlin"}, **job)["split"] == [0, 0, 1, 1]


def test_a_year_that_is_a_feature_follows_from_the_time(scan):
    sequence = {"order_by": {"column": "year", "format": "%Y"}, "every": "1y"}
    assert scan({"year": [1999, 2002]}, ["year"], sequence=sequence)["year"] == [
        1999,
        2000,
        2001,
        2002,
    ]


def test_numbers_are_merged_into_steps_from_zero(scan):
    data = {"t": [-0.05, 0.3, 0.39, 0.6], "x": [1, 2, 3, 4]}
    features = {"t": {"dtype": "float64"}, "x": {"aggregate": "sum", "dtype": "int32"}}
    found = scan(data, features, sequence={"order_by": "t", "every": 0.1, "max_gap": 0.3})
    assert (found["t"], found["x"]) == ([-0.1, 0.3, 0.4, 0.5, 0.6], [1, 5, 0, 0, 4])


def test_a_long_table_becomes_columns(scan):
    data = {
        "t": [0, 0, 1, 1],
        "code": ["pulse", "note", "pulse", "note"],
        "value": [60, "ok", 80, ""],
    }
    features = {
        "pulse": {"from": "value", "aggregate": "max", "where": {"code": "pulse"}},
        "note": {
            "from": "value",
            "aggregate": "first",
            "where": {"code": "note"},
            "dtype": "string",
        },
        "values": {"from": "value", "aggregate": "count"},
    }
    found = scan(data, features, sequence={"order_by": "t", "every": 1})
    assert (found["pulse"], found["note"][0], found["values"]) == ([60, 80], "ok", [2, 1])


def test_each_series_goes_on_until_a_time_and_no_further(scan, save):
    data = {"key": "aabbbc", "t": [0, 2, 1, 5, 7, 9], "x": range(1, 7)}
    features = {"t": {}, "x": {"fill": 0}}
    sequence = {"series_by": "key", "order_by": "t", "every": 2, "until": 6}
    found = scan(data, features, sequence=sequence)
    assert (found["t"], found["id"]) == ([0, 2, 4, 6, 1, 3, 5], [0, 1, -1, -1, 2, -1, 3])
    assert found.streams.counts == {"filtered": 2, "inserted": 3}
    paths = {"train": save(data), "eval": save({"key": "ab", "t": [20, 22], "x": [0, 0]})}
    found = scan(paths, features, sequence=sequence | {"until": "end"})
    assert [(each.first_time, each.last_time) for each in found.streams.extents] == [
        (0, 9),
        (20, 22),
    ]


SUM = {"x": {"aggregate": "sum"}}


@pytest.mark.parametrize(
    ("error", "message", "job"),
    [
        (JobError, r"features\.y: .* needs an `aggregate`", {"features": SUM | {"y": {}}}),
        (
            DataError,
            "nothing to take the mean of.*`fill`",
            {"features": {"x": {"aggregate": "mean"}}},
        ),
        (
            DataError,
            "does not fit into uint8",
            {"features": {"x": {"aggregate": "sum", "dtype": "uint8"}}},
        ),
        (
            JobError,
            "inside a step",
            {"split": {"by": "time", "starts": {"eval": "2024-01-02T12:00"}}},
        ),
        (
            DataError,
            "would insert .* earlier `sequence.until`",
            {"sequence": {"until": "9000-01-01"}},
        ),
        (DataError, "would insert 172,", {"sequence": {"every": "1s"}}),
        (JobError, "`max_gap` would break", {"sequence": {"until": "end", "max_gap": "9d"}}),
        (JobError, "text has no sum", {"features": {"x": {"aggregate": "sum", "encode": "index"}}}),
    ],
)
def test_jobs_that_cannot_be(scan, error, message, job):
    data = {
        "t": ["2024-01-01 01:00", "2024-01-01 02:00", "2024-01-03 01:00"],
        "x": [200] * 3,
        "y": "123",
    }
    sequence = {"order_by": "t", "every": "1d"} | job.get("sequence", {})
    with pytest.raises(error, match=message):
        scan(data, **{"features": SUM} | job | {"sequence": sequence})


def test_melbourne_by_local_day(scan, shared_data):
    path = shared_data / "melbourne_pedestrians.csv.gz"
    found = scan(
        path,
        {"Count": {"aggregate": "sum"}, "day": {"from": "Date_Time", "dtype": "timestamp"}},
        input={"timezone": "Australia/Melbourne"},
        sequence={"series_by": "Sensor", "order_by": "Date_Time", "every": "1d"},
        block_rows=30_000,
    )
    assert (len(found.rows), found["inserted"].count(False)) == (2877, 2752)
    assert sum(found["Count"]) == 45_483_871
    assert set(local(found["day"], "Australia/Melbourne", "%H:%M")) == {"00:00"}


def test_milk_by_month(scan, shared_data):
    path = shared_data / "monthly_milk_incomplete.csv"
    month, pounds = (frame := pd.read_csv(path)).columns
    features = {"milk": {"from": pounds, "fill": "previous"}}
    found = scan(path, features, sequence={"order_by": month, "every": "1mo"}, block_rows=50)
    expected = frame.set_index(pd.to_datetime(frame[month]))[pounds].resample("MS").last().ffill()
    assert found["milk"] == expected.tolist() and found.streams.counts["inserted"] == 13
