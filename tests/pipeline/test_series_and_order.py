"""Worked cases of keys, ties, gaps and grids: series are never merged or interleaved silently."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import beam_jobs
from beam_jobs import DataError, JobError, blocks
from tests.pipeline.direct import Direct
from tests.support import write_csv

SAMPLES = {"context": 1}
FILLED = {"x": {"fill": 0}}
LONG = 10**37


@pytest.mark.parametrize(
    "ascending",
    [
        ["-2", "1.1", "1.10", "007", "07.00", "7", "7.00", "9", "1e1"],
        [str(LONG + n) for n in range(4)],
        ["007", "10", "7", "9", "a"],
    ],
)
def test_keys_that_differ_as_text_are_different_series(arrange, ascending):
    numbers = [*range(len(ascending))][::-1] * 2
    data = {"key": [ascending[n] for n in numbers], "x": numbers}
    train = arrange(data, sequence={"series_by": "key"}, samples=SAMPLES)["train"]
    assert train["x"] == train["segment"] == train["series_id"] == sorted(numbers)


def test_a_whole_number_may_end_in_point_zero(arrange):
    data = {"key": ["7", "10.0", "7.0", "10"], "x": range(4)}
    train = arrange(data, sequence={"series_by": "key"}, samples=SAMPLES)["train"]
    assert (train["x"], train["segment"]) == ([0, 2, 1, 3], [0, 0, 1, 1])


def test_keys_keep_the_splits_that_the_first_release_gave_them(arrange):
    data = {"key": ["1.5", "2", "3.0", "04", "5", "6", "7", "8", "9", "1e3"], "x": range(10)}
    split = {"by": "series", "fractions": {"train": 0.5, "eval": 0.5}}
    assert arrange(data, sequence={"series_by": "key"}, split=split)["eval"]["x"] == [
        0,
        2,
        5,
        6,
        7,
        8,
        9,
    ]


def test_a_key_has_one_series_id_in_every_file_and_split(arrange, tmp_path):
    keys = {"train": "ccac", "eval": "dbc"}
    paths = {
        name: write_csv(tmp_path / f"{name}.csv", {"key": list(own), "x": [0] * len(own)})
        for name, own in keys.items()
    }
    splits = arrange(None, input={"path": paths}, sequence={"series_by": "key"}, samples=SAMPLES)
    assert [each["series_id"] for each in splits.values()] == [[0, 2, 2, 2], [1, 2, 3]]
    assert [each["segment"] for each in splits.values()] == [[0, 1, 1, 1], [2, 3, 4]]
    splits = arrange(None, input={"path": paths}, samples=SAMPLES)
    assert [each["series_id"] for each in splits.values()] == [[0] * 4, [0] * 3]


@pytest.mark.parametrize("x", [{}, {"fill": "previous"}], ids=["as read", "rewritten"])
def test_series_without_a_key_are_counted(arrange, x):
    flags = [int(n in (7, 8, 30)) for n in range(40)]
    data = {"x": range(40), "opens": flags}
    job = {"features": {"x": x}, "sequence": {"starts_when": "opens"}, "samples": SAMPLES}
    assert arrange(data, **job)["train"]["series_id"] == np.cumsum(flags).tolist()


def test_series_without_a_key_run_across_the_pages_of_a_block(tmp_path):
    opens = np.random.default_rng(0).random(400_000) < 0.001
    opens[0] = True
    pq.write_table(pa.table({"x": opens.cumsum() - 1, "opens": opens}), tmp_path / "d.parquet")
    job = {"features": ["x"], "sequence": {"starts_when": "opens"}, "samples": SAMPLES}
    direct = Direct(job | {"input": tmp_path / "d.parquet", "output": tmp_path / "out"}, 1 << 24)
    table = pa.concat_tables(blocks.read_block(direct.run.work, b) for b in direct.streams().blocks)
    assert (table["series_id"].to_numpy() == table["feature/x"].to_numpy()).all()


def test_the_hour_that_a_clock_repeats(arrange):
    clock = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"]
    data = {"t": [f"2023-10-29 {time}" for time in clock], "x": range(6)}
    message = "2 rows have the same 't'.*2023-10-29 02:00:00.*row 2 and.*row 4.*UTC offset"
    with pytest.raises(DataError, match=message):
        arrange(data, sequence={"order_by": "t"}, samples=SAMPLES)
    data["t"] = [f"{time}+0{2 - (n > 2)}:00" for n, time in enumerate(data["t"])]
    assert arrange(data, sequence={"order_by": "t"}, samples=SAMPLES)["train"]["x"] == [*range(6)]


@pytest.mark.parametrize(
    "times",
    [
        (np.arange(300) / 10).astype(np.float32),
        np.arange(300, dtype=np.float32) * np.float32(0.1),
        np.arange(300) * 0.1,
    ],
)
def test_rounded_steps_are_neither_gaps_nor_off_the_grid(arrange, tmp_path, times):
    kept = np.delete(np.arange(300), [7, 8, 200])
    pq.write_table(pa.table({"t": times[kept], "x": kept}), tmp_path / "d.parquet")
    job = {"samples": SAMPLES, "split": {"by": "time", "starts": {"eval": 0.8, "test": 20.3}}}
    job["features"] = FILLED
    splits = arrange(tmp_path / "d.parquet", sequence={"order_by": "t", "max_gap": 0.1}, **job)
    assert [set(each["segment"]) for each in splits.values()] == [{0}, {1, 2}, {2}]
    sequence = {"order_by": "t", "every": 0.1, "max_gap": 0.3}
    splits = arrange(tmp_path / "d.parquet", sequence=sequence, **job)
    assert [each["segment"] for each in splits.values()] == [[0] * 8, [0] * 195, [0] * 97]


def hourly(*times):
    return {"t": [f"2024-01-{t}" for t in times], "key": ["A"] * len(times), "x": range(len(times))}


GRID = {"series_by": "key", "order_by": "t", "every": "1h"}


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("01 03:30", r"03:30:00 is off that grid.* after 2024-01-01 01:00:00 .*key = 'A'.*row 3"),
        ("01 01:00", r"two rows stand on the step 2024-01-01 01:00:00 .*key = 'A'.*row 3"),
    ],
)
def test_rows_that_do_not_fit_the_grid(arrange, last, message):
    with pytest.raises(DataError, match=message):
        arrange(hourly("01 00:00", "01 01:00", last), sequence=GRID)


def test_a_gap_that_would_swamp_the_data(arrange):
    data = hourly("01 00:00", "01 02:00") | {"key": "AAA", "x": range(3)}
    data["t"].append("9024-01-01 00:20")
    with pytest.raises(DataError, match=r"would insert .* to 9024-01-01 00:20:00 .*'A'.*max_gap"):
        arrange(data, sequence=GRID | {"every": "1s"})
    # Past `max_gap` a new series starts, and with it a new grid.
    assert arrange(data, features=FILLED, sequence=GRID | {"max_gap": "1d"})["train"]["id"] == [
        0,
        -1,
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"every": 5}, "give 5 a unit"),
        ({"every": "0s"}, "more than 0|neither"),
        ({"every": "1 month"}, "nor a duration"),
        ({"max_gap": "30m"}, "less than the step"),
        ({"order_by": []}, "needs an `order_by`"),
    ],
)
def test_grids_that_cannot_be(arrange, keys, message):
    with pytest.raises(JobError, match=message):
        arrange(hourly("01 00:00"), sequence=GRID | keys)


def test_inserted_rows_have_their_time_in_each_feature_s_unit(arrange):
    data = {"t": [2**60, 2**60 + 3], "x": [5, 6]}
    features = {"t": {"dtype": "int64"}, "both": {"from": ["x", "t"], "dtype": "int64", "fill": 0}}
    train = arrange(data, features=features, sequence={"order_by": "t", "every": 1})["train"]
    assert train["both"] == [[x, 2**60 + n] for n, x in enumerate([5, None, None, 6])]

    data = {"t": [1_700_000_000, 1_700_000_120], "x": [5, 6]}
    features = {
        "t": {"dtype": "timestamp", "format": "s"},
        "seconds": {"from": "t", "dtype": "int64"},
    }
    train = arrange(data, features=features, sequence={"order_by": "t", "every": 60})["train"]
    assert (train["t"][1], train["seconds"][1]) == (1_700_000_060 * 10**6, 1_700_000_060)


def test_a_grid_along_a_date_and_a_time_of_day(arrange):
    data = {"day": ["2020-03-13", "2020-03-14"], "clock": ["22:00", "01:00"], "x": [1, 2]}
    splits = arrange(
        data,
        features={"day": {"dtype": "timestamp"}},
        sequence={"order_by": ["day", "clock"], "every": "1h"},
        split={"by": "time", "starts": {"eval": "2020-03-13T23:00"}},
    )
    days = {n: [str(np.datetime64(t, "us"))[8:13] for t in s["day"]] for n, s in splits.items()}
    assert days == {"train": ["13T00"], "eval": ["13T00", "14T00", "14T00"]}


@pytest.mark.parametrize(
    "sections",
    [
        {"samples": SAMPLES},
        {"windows": {"batch_size": 2, "time_depth": 2, "align_series": True}},
        {"shuffle": {}, "targets": {"next": {"feature": "x"}}},
    ],
)
def test_no_rows_pass_through_every_stage(tmp_path, sections):
    path = write_csv(tmp_path / "d.csv", hourly("01 00:00"))
    job = {
        "input": {"path": path, "where": {"key": "B"}},
        "features": ["x"],
        "sequence": GRID,
        "split": {"by": "time", "fractions": {"train": 0.5, "eval": 0.5}},
        "output": tmp_path / "out",
    }
    manifest = Direct(job | sections, allow_empty=True).write()
    assert [split.records for split in manifest.splits.values()] == [0, 0]
    assert len(beam_jobs.open(tmp_path / "out")) == 0


def test_rows_that_are_only_checked_are_not_copied(tmp_path):
    job = {"input": write_csv(tmp_path / "d.csv", {"key": "aab", "x": range(3)}), "features": ["x"]}
    streams = Direct(job | {"sequence": {"series_by": "key"}, "output": tmp_path / "out"}).streams()
    assert {block.name.partition("/")[0] for block in streams.blocks} == {"read"}
    assert streams.extents[0].series == 2
