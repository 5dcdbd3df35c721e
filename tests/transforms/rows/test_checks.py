"""Rows that do not belong together, and values that are missing, stop the job."""

import random
import statistics

import numpy as np
import pandas as pd
import pytest

import beam_jobs
from beam_jobs import DataError, JobError

SAMPLES = {"context": 1}
BY_TIME = {"by": "time", "fractions": {"train": 0.5, "eval": 0.5}}


def days(*numbers):
    return [str(np.datetime64("2026-01-01") + n) for n in numbers]


@pytest.mark.parametrize(
    "joining",
    [
        {"samples": SAMPLES},
        {"windows": {"batch_size": 1, "time_depth": 2}},
        {"targets": {"next": {"feature": "x"}}},
        {"features": {"x": {"fill": "previous"}}},
        {"split": BY_TIME},
    ],
)
def test_a_forgotten_series_key_stops_a_job_that_depends_on_order(scan, joining):
    data = {"day": days(*range(6)) * 2, "city": list("AAAAAABBBBBB"), "x": range(12)}
    message = (
        r"6 rows have the same 'day'.*2026-01-01 \(.*row 1 and .*row 7\).*series_by.*irregular"
    )
    with pytest.raises(DataError, match=message):
        scan(data, sequence={"order_by": "day"}, **joining)
    assert scan(data, sequence={"order_by": "day", "series_by": "city"}, **joining)
    events = scan(data, sequence={"order_by": "day", "irregular": True}, **joining)
    assert events["x"][:4] == [0, 6, 1, 7]


def test_ties_do_no_harm_to_rows_that_stand_alone(scan):
    data = {"t": [1, 1, 0], "x": range(3)}
    targets = {"same": {"feature": "x", "shift": 0}}
    assert scan(data, sequence={"order_by": "t"}, targets=targets)["x"] == [2, 0, 1]


def test_exports_that_overlap(scan, save):
    paths = [save({"day": days(*range(n, n + 3)), "x": range(3)}) for n in (0, 2)]
    with pytest.raises(DataError, match=r"2026-01-03 \(.*0.csv, row 3 and .*1.csv, row 1\)"):
        scan(paths, sequence={"order_by": "day"}, split=BY_TIME)


def test_the_steps_of_one_source_row_do_not_tie(scan):
    sessions = pd.DataFrame(
        {"user": list("aaab"), "t": [2, 1, 2, 1], "x": [[3, 4], [1, 2], [5], [6, 7]]}
    )
    job = {"input": {"steps": "x"}, "sequence": {"series_by": "user", "order_by": "t"}}
    with pytest.raises(DataError, match=r"1 row has.*row 1, step 1 and .*row 3, step 0"):
        scan(sessions, samples=SAMPLES, **job)
    assert scan(sessions.drop(2), samples=SAMPLES, **job)["x"] == [1, 2, 3, 4, 6, 7]


def test_a_hole_in_a_regular_series(scan):
    data = {"day": days(0, 1, 2, 3, 4, 400, 401), "x": range(7)}
    message = r"1d apart, but 2026-01-05 is followed by 2027-02-05.*every: 1d.*max_gap.*irregular"
    with pytest.raises(DataError, match=message):
        scan(data, sequence={"order_by": "day"}, samples=SAMPLES)
    broken = scan(data, sequence={"order_by": "day", "max_gap": "1d"}, samples=SAMPLES)
    assert broken["segment"] == [0] * 5 + [1] * 2
    assert scan(data, sequence={"order_by": "day", "irregular": True}, samples=SAMPLES)
    assert scan(data, sequence={"order_by": "day"}, split=BY_TIME)


def test_holes_are_found_by_the_median_step(scan):
    stops = []
    for seed in range(16):
        chance = random.Random(seed)
        usual = chance.choice([0.6, 0.8, 1])
        steps = [
            chance.choice([9, 10, 10, 11] if chance.random() < usual else [8, 14, 15])
            for _ in range(12)
        ]
        times = [np.cumsum([chance.randrange(99), *own]) for own in (steps[:5], steps[5:])]
        data = {"key": "a" * 6 + "b" * 8, "t": np.concatenate(times), "x": range(14)}
        median = statistics.median(steps)
        is_regular = sum(10 * abs(step - median) <= median for step in steps) > 8
        try:
            scan(
                data, sequence={"series_by": "key", "order_by": "t"}, samples=SAMPLES, block_rows=9
            )
            stops.append(False)
        except DataError:
            stops.append(True)
        assert stops[-1] == (is_regular and max(steps) >= 1.5 * median)
    assert 2 < sum(stops) < 13


@pytest.mark.parametrize(
    "keys", [("Rome", "Rome "), ("Malm\u00f6", "Malmo\u0308"), ("\u00a0a", "a")]
)
def test_keys_that_look_alike(scan, keys):
    with pytest.raises(DataError, match=r"'city' has the keys .* outer spaces or Unicode form"):
        scan({"city": ["Oslo", *keys], "x": range(3)}, sequence={"series_by": "city"})


def test_a_target_cannot_reach_across_a_split_by_row(scan):
    with pytest.raises(JobError, match=r"targets\.next: with `split\.by: row`"):
        scan({"x": range(3)}, targets={"next": {"feature": "x"}}, split=BY_TIME | {"by": "row"})


def test_an_inserted_row_needs_a_fill_for_each_number_and_time(scan):
    data = {
        "shop": "sss",
        "t": ["2024-06-03T01:00Z", "2024-06-03T02:00Z", "2024-06-03T04:00Z"],
        "local": ["2024-06-03"] * 3,
        "area": [120] * 3,
        "region": ["coast"] * 3,
    }
    sequence = {"series_by": "shop", "order_by": "t", "every": "1h"}
    known = {"shop": {"encode": "index"}, "hour": {"from": "t", "calendar": "hour"}}
    others = {"area": {}, "weekday": {"from": "local", "calendar": "weekday"}}
    region = {"region": {"encode": "index"}}
    with pytest.raises(DataError, match=r"^'area', 'weekday' have no value.*03:00:00.*`fill`"):
        scan(data, known | others | region, sequence=sequence)
    assert scan(data, known | region, sequence=sequence)["region"][2] is None
    filled = {name: keys | {"fill": "previous"} for name, keys in (others | region).items()}
    rows = scan(data, known | filled, sequence=sequence)
    assert (rows["area"], rows["region"]) == ([120] * 4, ["coast"] * 4)
    assert len(set(rows["weekday"])) == 1
    assert rows["made_up/region"] == rows["inserted"] == [False, False, True, False]


def test_a_value_is_carried_across_blocks_that_have_none(scan):
    data = {"key": "a" * 21 + "b" * 9, "x": [7, *[""] * 29]}
    rows = scan(data, {"x": {"fill": "previous"}}, sequence={"series_by": "key"})
    assert rows["x"] == [7] * 21 + [None] * 9


def test_a_bad_row_inside_a_series(scan):
    data = {"t": range(6), "x": [0, 1, 2, "two", 4, 5]}
    job = {"bad_rows": {"max": 1}, "samples": SAMPLES}
    assert scan(data, **job)["id"] == [0, 1, 2, 4, 5]  # as the job has asked
    with pytest.raises(DataError, match=r"every.*max_gap.*irregular"):
        scan(data, sequence={"order_by": "t"}, **job)
    assert scan(data, sequence={"order_by": "t", "max_gap": 1}, **job)["segment"] == [0, 0, 0, 1, 1]
    assert scan(data, bad_rows={"max": 1})["id"] == [0, 1, 2, 4, 5]


@pytest.mark.parametrize("times", [days(3, 2, 1), np.array(days(3, 2, 1), "M8[ns]")])
def test_an_unused_column_of_falling_times_stops_rows_in_memory_too(tmp_path, times):
    job = {"features": ["x"], "samples": SAMPLES, "output": tmp_path / "out"}
    with pytest.raises(JobError, match="The times in 'day' fall"):
        beam_jobs.run(job, data={"day": times, "x": [1, 2, 3]})


def test_the_advice_for_years_as_numbers_works(scan):
    rows, features = {"year": [2020, 2022], "x": [1, 2]}, {"x": {"fill": 0}}
    with pytest.raises(JobError, match="as in {column: year, format: '%Y'}"):
        scan(rows, features, sequence={"order_by": "year", "every": "1y"})
    sequence = {"order_by": {"column": "year", "format": "%Y"}, "every": "1y"}
    assert scan(rows, features, sequence=sequence)["x"] == [1, None, 2]


@pytest.mark.parametrize("keys", [[], ["shop"]])
def test_the_files_of_two_splits_may_not_share_a_time(scan, save, keys):
    def run(first, **more):
        spans = {"train": days(*range(9)), "eval": days(*range(first, first + 4))}
        files = {
            n: save({"day": d, "x": range(len(d)), "shop": "a" * len(d)}) for n, d in spans.items()
        }
        return scan(files, sequence={"order_by": "day", "series_by": keys, **more}, samples=SAMPLES)

    with pytest.raises(DataError, match="both 'train' and 'eval' have a row at 2026-01-08"):
        run(7)
    assert len(run(9).rows) == len(run(7, series_per_file=True).rows) == 13


def test_different_keys_may_share_their_times_across_splits(scan, save):
    files = {n: save({"day": days(0, 1), "x": [1, 2], "shop": [n] * 2}) for n in ("train", "eval")}
    assert (
        len(scan(files, sequence={"order_by": "day", "series_by": "shop"}, samples=SAMPLES).rows)
        == 4
    )
