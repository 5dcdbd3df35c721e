"""The series, order and grid that `init` finds in a table."""

import re

import numpy as np
import pandas as pd
import pytest
import yaml

import beam_jobs
from beam_jobs.tools.init import infer_job, opening

SPACINGS = {
    "1h": "h",
    "15m": "15min",
    "1d": "D",
    "1bd": "B",
    "1w": "W-FRI",
    "1mo": "ME",
    "1q": "QS",
    "1y": "YS",
}


@pytest.fixture
def job_of(tmp_path):
    def call(frame, name="data.csv", is_planned=True):
        path = tmp_path / name
        frame.to_csv(path, index=False) if name.endswith("csv") else frame.to_parquet(path)
        text = infer_job([str(path)])
        job = yaml.safe_load(re.sub(r"(?m)^# (?=(split|targets|windows|samples): )", "", text))
        if is_planned:
            beam_jobs.plan(job)  # which stops where a run would
        return {"sequence": None, "text": text} | yaml.safe_load(text)

    return call


def panel(**axes):
    """Every combination of the axes, with columns that a careless rule would take for keys."""
    frame = pd.MultiIndex.from_product(axes.values(), names=list(axes)).to_frame(index=False)
    rng = np.random.default_rng(len(frame))
    return frame.assign(
        promo=rng.integers(2, size=len(frame)),
        sky=rng.choice(["sun", "rain", "fog"], len(frame)),
        sold=rng.poisson(20, len(frame)),
        price=rng.normal(size=len(frame)),
    )


def days(count, start="2024-01-01", step="D", **others):
    return pd.date_range(start, periods=count, freq=step, **others)


@pytest.mark.parametrize("seed", range(24))
def test_random_panels(job_of, seed):
    rng = np.random.default_rng(seed)
    every = list(SPACINGS)[seed % len(SPACINGS)]
    names = list(rng.permutation(["Filiale", "Abteilung", "Kanal"])[: rng.integers(4)])
    spellings = (lambda n: 7 * n + 3, lambda n: f"k{n}", lambda n: n / 4 + 0.25)
    keys = {n: list(map(spellings[rng.integers(3)], range(rng.integers(2, 6)))) for n in names}
    frame = panel(**keys, Datum=days(rng.integers(15, 40), "1990-01-01", SPACINGS[every]))
    frame["weekday"] = frame["Datum"].dt.day_name()
    if names:
        frame["area"] = frame.groupby(names[0]).ngroup() * 1.5
    inner = frame.index[frame["Datum"].between(*frame["Datum"].quantile([0.2, 0.8]), "neither")]
    holes = rng.choice(inner, seed % 3, replace=False)
    frame = frame.drop(holes)
    orders = frame, frame[::-1], frame.sort_values("Datum"), frame.sample(frac=1, random_state=seed)
    job = job_of(orders[rng.integers(4)], ("data.csv", "data.parquet")[rng.integers(2)])
    series = {"series_by": names} if names else {}
    assert job["sequence"] == {**series, "order_by": ["Datum"], "every": every}
    assert job["features"]["price"].get("fill") == ("previous" if len(holes) else None)


def test_numbered_series_are_codes(job_of):
    job = job_of(panel(Nr=[1, 2, 3], Date=days(20, step="7D")))
    assert job["sequence"] == {"series_by": ["Nr"], "order_by": ["Date"], "every": "1w"}
    assert job["features"]["Nr"] == {"encode": "index"}
    assert "\n# samples: {context: 6, horizon: 1}\n" in job["text"]


MONTHS = days(30, step="MS")
TIMES = {
    "years": ({"Year": range(1990, 2020)}, {"every": 1}),
    "years of any name": ({"Jahr": range(1990, 2020)}, {"every": 1}),
    "every fifth year": ({"year": range(1952, 2008, 5)}, {"every": 5}),
    "a counter": ({"Periode": range(1, 30)}, {"every": 1}),
    "fractions": ({"t": (np.arange(30) / 10).round(1)}, {"every": 0.1}),
    "compact dates": ({"date": days(40).strftime("%Y%m%d")}, {"every": "1d"}),
    "compact months": ({"month": MONTHS.strftime("%Y%m")}, {"every": "1mo"}),
    "firsts of months": ({"d": MONTHS.strftime("%m/%d/%Y")}, {"every": "1mo"}),
    "seconds since 1970": ({"ts": 1_700_000_000 + 60 * np.arange(30)}, {"every": "1m"}),
    "half years": ({"d": days(20, "2000-03-01", "6MS")}, {"every": "6mo"}),
    "named months": ({"Year": range(2001, 2005), "Month": ["Jan", "Feb", "Mar", "Apr"]}, {}),
    "quarters": ({"Year": range(2001, 2009), "Quarter": ["Q1", "Q2", "Q3", "Q4"]}, {}),
    "spelled quarters": (
        {"d": [f"{y} Q{q}" for y in range(2001, 2009) for q in "1234"]},
        {"every": "1q"},
    ),
    "year and month": ({"Year": range(2001, 2005), "Month": range(1, 13)}, {}),
    "date and hour": ({"Date": days(5), "Hour": range(24)}, {}),
    "date and clock": ({"Date": days(5), "Time": [f"{h}:00" for h in range(24)]}, {"every": "1h"}),
}


@pytest.mark.parametrize("name", TIMES)
def test_spellings_of_time(job_of, name):
    axes, grid = TIMES[name]
    job = job_of(panel(land=["se", "no", "dk"], **axes)[::-1])
    order = [
        key if isinstance(key, str) else key["column"] for key in job["sequence"].pop("order_by")
    ]
    assert (order, job["sequence"]) == (list(axes), {"series_by": ["land"], **grid})


def test_what_is_constant_in_a_series_goes_on_through_its_holes(job_of):
    frame = panel(shop=["a", "b", "c"], day=days(20)).drop(5)
    features = job_of(frame.assign(region=np.where(frame["shop"] == "a", "n", "s")))["features"]
    assert features["region"] == {"encode": "one_hot", "fill": "previous"}
    assert features["sky"] == features["shop"] == {"encode": "one_hot"}


def test_nights_end_a_series(job_of):
    frame = panel(time=days(24 * 60, step="5min"))
    job = job_of(frame[frame["time"].dt.hour.between(9, 15)])
    assert job["sequence"] == {"order_by": ["time"], "every": "5m", "max_gap": "50m"}


def test_sensors_with_clocks_of_their_own(job_of):
    frame = panel(time=days(50, step="min"), probe=["a", "b", "c"]).drop(30)
    frame["time"] += pd.to_timedelta(np.random.default_rng(0).integers(2000, size=149), "ms")
    expected = {"series_by": ["probe"], "order_by": ["time"], "max_gap": "84s"}
    assert job_of(frame)["sequence"] == expected


@pytest.mark.parametrize("copies", [3, 60])
def test_rows_that_tie_are_not_passed_off_as_events(job_of, copies):
    frame = panel(shop=["a", "b"], day=days(30))
    job = job_of(pd.concat([frame, frame[:copies]]), is_planned=False)
    assert job["sequence"] == {"series_by": ["shop"], "order_by": ["day"]}
    assert f"{copies} rows repeat a time" in job["text"]


def test_a_key_that_changes_only_after_the_head(job_of, monkeypatch):
    monkeypatch.setattr(opening, "ROWS", 60)
    job = job_of(panel(store=["a", "b"], dept=[1, 2, 3], day=days(20)))
    assert job["sequence"]["series_by"] == ["store", "dept"]


def test_the_head_of_a_shuffled_panel_shows_its_grid(job_of, monkeypatch):
    monkeypatch.setattr(opening, "ROWS", 400)
    job = job_of(panel(shop=list("abcdefghijkl"), day=days(200)).sample(frac=1, random_state=0))
    assert job["sequence"] == {"series_by": ["shop"], "order_by": ["day"], "every": "1d"}


def receipts():
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.integers(30 * 86400, size=600))
    return pd.DataFrame(
        {
            "receipt_id": np.arange(600) // 3,
            "time": pd.Timestamp("2024-03-01") + pd.to_timedelta(np.repeat(seconds[::3], 3), "s"),
            "store": np.repeat(rng.integers(4, size=200), 3),
            "units": rng.integers(1, 9, 600),
            "price": rng.normal(size=600),
        }
    )


def test_a_log_of_events(job_of):
    job = job_of(receipts())
    series = {"series_by": ["store"], "order_by": ["time"]}
    assert job["sequence"] == series | {"irregular": True}
    lines = [line[4:] for line in job["text"].splitlines() if line.startswith("#   ")][2:]
    summed = yaml.safe_load("\n".join(lines))
    assert summed["sequence"] == series | {"every": "1d"}
    assert beam_jobs.plan({"input": job["input"]} | summed)["rows"]["merged"] > 400
    merges = {name: keys.get("aggregate") for name, keys in summed["features"].items()}
    assert merges == {
        "events": "count",
        "time": None,
        "store": None,
        "units": "sum",
        "price": "mean",
    }


def test_independent_rows_with_a_date_are_no_series(job_of):
    frame = receipts().drop(columns=["store", "receipt_id"]).sample(frac=1, random_state=0)
    assert job_of(frame)["sequence"] is None


@pytest.mark.parametrize("name", ["data.csv", "data.parquet"])
@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kolkata", "Australia/Adelaide"])
def test_times_with_offsets(job_of, zone, name):
    job = job_of(panel(day=days(60, "2024-03-01", tz=zone)), name)
    assert job["input"]["timezone"] == zone
    assert job["sequence"] == {"order_by": ["day"], "every": "1d"}


@pytest.mark.parametrize("names", [range(1990, 2000), [f"d_{n}" for n in range(1, 120)]])
def test_a_column_for_each_time(job_of, names):
    values = np.random.default_rng(0).normal(size=(4, len(names)))
    job = job_of(pd.DataFrame(values, list("abcd"), names).rename_axis("land").reset_index())
    assert job["input"]["steps"] == {"first": str(names[0]), "last": str(names[-1])}
    assert list(job["features"]) == ["value", "land"]


def test_files_in_which_time_starts_again(tmp_path):
    for name in "ab":
        panel(day=days(20)).to_csv(tmp_path / f"{name}.csv", index=False)
    job = yaml.safe_load(infer_job([str(tmp_path)]))
    assert job["sequence"] == {"series_per_file": True, "order_by": ["day"], "every": "1d"}


def test_flags_at_the_ends_of_episodes(job_of):
    frame = pd.DataFrame({"reward": np.arange(12) / 7, "done": np.arange(12) % 4 == 3})
    assert job_of(frame)["sequence"] == {"ends_when": ["done"]}


def test_the_index_of_a_frame_is_no_feature(job_of):
    job = job_of(pd.DataFrame({"x": np.arange(30) / 7}, days(30)), "data.parquet")
    assert list(job["features"]) == ["x"]
    assert job["sequence"] == {"order_by": ["__index_level_0__"], "every": "1d"}


@pytest.mark.parametrize("start", ["2022-12-28", "2023-03-01"])
def test_a_time_in_several_columns_is_ordered_by_each_part_but_the_week(tmp_path, start):
    times = pd.date_range(start, periods=200, freq="h")
    parts = {name: getattr(times, name) for name in ("year", "month", "day", "hour")}
    others = {"week": times.isocalendar().week.to_numpy(int), "x": np.sin(np.arange(200))}
    pd.DataFrame(parts | others).to_csv(tmp_path / "data.csv", index=False)
    job = yaml.safe_load(infer_job([str(tmp_path / "data.csv")]))
    assert job["sequence"]["order_by"] == list(parts)
