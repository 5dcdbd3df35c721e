"""Worked cases of ordering, splitting and bad rows, and the real data sets."""

import csv
import json
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import beam_jobs
from beam_jobs import DataError, JobError, blocks
from beam_jobs.blocks.sorting import SequenceOrder
from beam_jobs.pipeline.sort import Sort
from tests.pipeline import serial_runner
from tests.pipeline.direct import Direct
from tests.pipeline.serial_runner import ClusterRunner, DirectRunner
from tests.support import load_all, write_csv


@pytest.fixture
def write(tmp_path):
    def write(columns, **job):
        data = write_csv(tmp_path / "data.csv", columns) if columns else tmp_path
        features = {"x": {"dtype": "int64"}}
        return Direct(
            {"input": data, "features": features, "output": tmp_path / "out"} | job
        ).write()

    return write


def loaded(tmp_path, name="example_id", split="train"):
    return load_all(tmp_path / "out", split)[name].tolist()


def test_steps_shuffled_over_three_files(write, tmp_path):
    steps = random.Random(0).sample(range(12), 12)
    for part in range(3):
        write_csv(tmp_path / f"{part}.csv", {"x": steps[part::3]})
    write(None, sequence={"order_by": "x"}, windows={"batch_size": 2, "time_depth": 3})
    assert loaded(tmp_path, "x") == [[[0, 6], [1, 7], [2, 8]], [[3, 9], [4, 10], [5, 11]]]


@pytest.mark.parametrize(
    ("ascending", "key"),
    [
        (["Feb 1 2000", "Apr 1 2000", "Jan 1 2001"], "t"),
        (["1700000000.25", "1700000000.50", "1700000001"], "t"),
        ([2**60, 2**60 + 1, 2**60 + 2], "t"),
        (["2020-01-01T02:00+02:00", "2020-01-01T00:00:00.000001Z", "2020-01-01T01:00Z"], "t"),
        (["10", "9", "a"], {"column": "t", "dtype": "string"}),
    ],
)
def test_order_is_by_value_at_full_precision(write, tmp_path, ascending, key):
    write({"x": [2, 1, 0], "t": ascending[::-1]}, sequence={"order_by": [key]})
    assert loaded(tmp_path, "x") == [0, 1, 2]


def test_a_step_of_exactly_max_gap_is_no_gap(write, tmp_path):
    sequence = {"order_by": "t", "max_gap": 0.1}
    windows = {"batch_size": 1, "time_depth": 4}
    write({"x": range(4), "t": [0.6, 0.7, 0.8, 0.91]}, sequence=sequence, windows=windows)
    assert np.ravel(loaded(tmp_path, "reset")).tolist() == [True, False, False, True]


@pytest.mark.parametrize(
    ("times", "rules", "message"),
    [
        (["2020-01-01"], {"sequence": {"order_by": "t", "max_gap": 5}}, "give 5 a unit"),
        ([1], {"sequence": {"order_by": "t", "max_gap": "1h"}}, "1h is 3600"),
        (
            [1],
            {
                "sequence": {"order_by": "t"},
                "split": {"by": "time", "starts": {"eval": "2020-01-01"}},
            },
            "a number",
        ),
        ([1], {"split": {"by": "series", "fractions": {"train": 1}}}, "needs series_by"),
    ],
)
def test_rules_that_do_not_fit_the_column(write, times, rules, message):
    with pytest.raises(JobError, match=message):
        write({"x": [0], "t": times}, **rules)


def test_a_series_stays_in_one_split_whatever_else_is_there(write, tmp_path):
    def train_keys(count):
        keys = [f"user{n % count}" for n in range(3 * count)]
        split = {"by": "series", "fractions": {"train": 0.5, "eval": 0.5}}
        write({"x": range(3 * count), "key": keys}, sequence={"series_by": "key"}, split=split)
        train, held_out = ({keys[i] for i in loaded(tmp_path, split=s)} for s in ("train", "eval"))
        assert train and held_out and not train & held_out
        return train

    assert train_keys(20) == train_keys(40) & {f"user{n}" for n in range(20)}


def test_ids_follow_natural_file_order_and_lead_back(write, tmp_path):
    for name in ("s10.csv", "s2.csv"):
        write_csv(tmp_path / name, {"x": [7, 7]})
    write(None)
    found = [(e["file"], e["row"]) for e in beam_jobs.lookup(tmp_path / "out", range(4))]
    assert found == [(str(tmp_path / n), row) for n in ("s2.csv", "s10.csv") for row in (1, 2)]
    assert write(None).rows.read == 4  # the output, which lies in the input, is no input


def test_drop_with_five_six_and_seven_rows(write):
    windows = {"batch_size": 2, "time_depth": 3, "inter_cursor_space": 3, "end": "drop"}
    with pytest.raises(DataError, match="has 5 rows.*needs 6"):
        write({"x": range(5)}, windows=windows)
    for rows, dropped in ((6, 0), (7, 1)):
        train = write({"x": range(rows)}, windows=windows).splits["train"]
        assert (train.rows, train.records, train.dropped) == (rows, 1, dropped)


@pytest.mark.parametrize(
    ("end", "warning"), [("wrap", "repeat each other"), ("pad", "2 of 4 lanes are empty")]
)
def test_lanes_that_overlap_or_are_empty(write, end, warning):
    windows = {"batch_size": 4, "time_depth": 3, "inter_cursor_space": 5, "end": end}
    (found,) = write({"x": range(10)}, windows=windows).warnings
    assert warning in found


def test_similar_split_names_and_an_empty_split(tmp_path):
    split = {"by": "time", "fractions": {"dev": 0.25, "dev_b": 0.25, "none": 0, "train": 0.5}}
    data = write_csv(tmp_path / "data.csv", {"x": range(8)})
    job = {"input": data, "features": ["x"], "split": split, "output": tmp_path / "out"}
    assert Direct(job, allow_empty=True).write().warnings == ("The split 'none' has no rows.",)
    assert [loaded(tmp_path, split=s) for s in ("dev", "dev_b", "none")] == [[4, 5], [6, 7], []]


BAD = {"x": [0 if n % 25 else f"bad{n}" for n in range(1, 201)]}


@pytest.mark.parametrize("limit", [8, 0.04])
def test_bad_rows_up_to_the_limit_are_set_aside(write, tmp_path, limit):
    manifest = write(BAD, bad_rows={"max": limit})
    assert (manifest.rows.read, manifest.rows.written, manifest.rows.rejected) == (200, 192, 8)
    assert loaded(tmp_path) == [n for n in range(200) if n % 25 != 24]
    lines = (tmp_path / "out" / manifest.rejected).read_text().splitlines()
    found = [
        tuple(json.loads(line)[key] for key in ("file", "row", "column", "value")) for line in lines
    ]
    assert found == [(str(tmp_path / "data.csv"), n, "x", f"bad{n}") for n in range(25, 201, 25)]
    with pytest.raises(JobError, match="rejected"):
        beam_jobs.lookup(tmp_path / "out", 24)


@pytest.mark.parametrize("limit", [0, 7, 0.039])
def test_bad_rows_past_the_limit_stop_the_job(write, limit):
    with pytest.raises(DataError, match="row 25, column 'x', value 'bad25'") as raised:
        write(BAD, bad_rows={"max": limit})
    assert "bad200" not in str(raised.value)


@pytest.mark.parametrize("series", [1, 4000])
@pytest.mark.parametrize("runner", [DirectRunner, ClusterRunner])
def test_a_sort_is_spread_evenly_over_tasks_whatever_the_series(tmp_path, series, runner):
    rng = np.random.default_rng(0)
    columns = {"key": rng.integers(series, size=4000), "t": rng.integers(3, size=4000)}
    job = {
        "input": write_csv(tmp_path / "d.csv", columns),
        "features": ["t"],
        "output": tmp_path / "o",
    }
    direct = Direct(job | {"sequence": {"series_by": "key", "order_by": "t"}}, 5000, 4000)

    def sort(streams):
        stage = Sort(direct.run.work, SequenceOrder(), is_large=True)
        return serial_runner.run([streams], stage, runner)[0]

    streams = sort(direct.counts().streams)
    assert len(streams.blocks) > 20 and max(block.rows for block in streams.blocks) < 300
    table = pa.concat_tables(blocks.read_block(direct.run.work, b) for b in streams.blocks)
    assert table["id"].to_pylist() == np.lexsort([columns["t"], columns["key"]]).tolist()
    kept = {path.parent.name for path in Path(direct.run.work.path).rglob("*.arrow")}
    assert ("read" in kept, "presort" in kept) == (runner is ClusterRunner,) * 2


def test_input_that_is_in_order_is_not_copied(tmp_path):
    data = write_csv(tmp_path / "d.csv", {"key": np.arange(900) // 50, "t": np.arange(900)})
    job = {"input": data, "features": ["t"], "output": tmp_path / "o"}
    direct = Direct(job | {"sequence": {"series_by": "key", "order_by": "t"}}, 2000, 1000)
    stage = Sort(direct.run.work, SequenceOrder(), is_large=True)
    (streams,) = serial_runner.run([direct.counts().streams], stage)
    assert len(streams.blocks) > 5 and all(b.name.startswith("read/") for b in streams.blocks)


def test_the_airport_weather_has_48_series(shared_data, tmp_path):
    path = shared_data / "nyc_airport_weather_hourly.csv"
    job = {
        "input": path,
        "features": {"hour": {"dtype": "int64"}},
        "sequence": {"series_by": "origin", "order_by": "time_hour", "max_gap": "1h"},
        "windows": {"batch_size": 1, "time_depth": 500},
        "output": tmp_path / "out",
    }
    Direct(job, 100_000, 200_000, chunk_bytes=1 << 20).write()
    windows = load_all(tmp_path / "out")
    assert (windows["reset"].sum(), windows["valid"].sum()) == (48, 26_115)
    with open(path, newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: (row["origin"], row["time_hour"]))
    assert windows["hour"][windows["valid"]].tolist() == [int(row["hour"]) for row in rows]


def test_the_cartpole_episodes_start_only_on_first_steps(shared_data, tmp_path):
    path = shared_data / "expert_cartpole.npz"
    job = {
        "input": path,
        "features": ["obs"],
        "sequence": {"starts_when": "episode_starts"},
        "targets": {"next": {"feature": "obs"}},
        "windows": {"batch_size": 1, "time_depth": 128, "align_series": True},
        "output": tmp_path / "out",
    }
    Direct(job, 200_000, chunk_bytes=1 << 20).write()
    windows = load_all(tmp_path / "out")
    assert windows["reset"].sum() == windows["reset"][:, 0].sum() == 100
    assert windows["valid"].sum() == 49_527 - 100
    later = np.load(path)["obs"][windows["example_id"][windows["valid"]] + 1]
    assert (windows["next"][windows["valid"]] == later.astype(np.float32)).all()
