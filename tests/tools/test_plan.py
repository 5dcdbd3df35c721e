import gzip
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import beam_jobs
from beam_jobs.cli.main import main
from beam_jobs.tools.plan import estimates
from tests.pipeline.direct import Direct
from tests.support import write_csv

FEATURES = {
    "x": {"scale": "z_score"},
    "step": {"dtype": "int64"},
    "kind": {"encode": "one_hot", "min_count": 2},
    "tags": {"encode": "multi_hot"},
    "text": {"from": "tags", "dtype": "string"},
}
JOBS = {
    "aligned": {
        "sequence": {"series_by": "series", "order_by": "step", "max_gap": 4, "irregular": True},
        "split": {"by": "time", "fractions": {"train": 0.7, "eval": 0.3}},
        "targets": {"next": {"feature": "kind"}},
        "windows": {"batch_size": 3, "time_depth": 4, "align_series": True, "end": "drop"},
    },
    "hashed": {
        "sequence": {"series_by": "series", "starts_when": "opens", "irregular": True},
        "split": {"by": "series", "fractions": {"train": 0.6, "eval": 0.4}},
        "windows": {"batch_size": 4, "time_depth": 5, "inter_cursor_space": 70, "end": "wrap"},
        "ids": {"start": 1000},
        "features": {"x": {}},
    },
    "dated": {
        "features": {"x": {}, "step": {"dtype": "float64"}},
        "sequence": {"order_by": "step", "series_per_file": True},
        "split": {"by": "time", "starts": {"test": 500, "eval": 300}},
        "windows": {"batch_size": 4, "time_depth": 3, "inter_cursor_space": 40},
    },
}


@pytest.fixture
def plan(tmp_path, capsys):
    def call(job, *arguments, code=0):
        path = tmp_path / "job.yaml"
        path.write_text(json.dumps(job))
        capsys.readouterr()
        before = sorted(tmp_path.rglob("*"))
        assert main(["plan", str(path), *arguments]) == code
        assert sorted(tmp_path.rglob("*")) == before
        return capsys.readouterr()

    return call


def write_series(folder):
    random = np.random.default_rng(0)
    for part in range(2):
        steps = random.permutation(600)[:150]
        columns = {
            "series": random.choice(["7", "7.0", "10", "9"], 150, p=[0.5, 0.4, 0.05, 0.05]),
            "step": steps,
            "x": np.where(random.random(150) < 0.05, "bad", steps.astype(str)),
            "opens": random.random(150) < 0.1,
            "kind": [f"k{step // 12}" for step in steps],
            "tags": [f"t{step // 50},u{step % 3}" for step in steps],
        }
        write_csv(folder / f"part-{part}.csv", columns)
    return str(folder)


def split_table(text):
    lines = re.search(r"^  split .*?\n\n", text, re.MULTILINE | re.DOTALL)[0].strip().splitlines()
    head, *rows = (re.split(r"\s\s+", line.strip()) for line in lines)
    return {row[0]: dict(zip(head, row, strict=True)) for row in rows}


def number(cell):
    return float(cell.split()[0].lstrip("~").replace(",", ""))


def grids(text):
    blocks = text.split("Positions in window")[1:]
    return [[row.split() for row in re.findall(r"^  t\d+(.*)", b, re.MULTILINE)] for b in blocks]


@pytest.mark.parametrize("name", JOBS)
def test_the_plan_is_what_the_run_writes(tmp_path, plan, name):
    out = tmp_path / "out"
    job = {"input": write_series(tmp_path / "in"), "features": FEATURES, **JOBS[name]}
    job |= {"bad_rows": {"max": 0.2}, "output": {"path": str(out), "shard_mb": 0.004}}
    text, errors = plan(job)
    manifest = Direct(job).write()

    rows = "{read} read = {written} written + {rejected} rejected + {dropped} dropped"
    assert rows.format(**manifest.row_counts) in text
    for feature, loaded in manifest.layout.element(manifest.features).items():
        assert re.search(
            rf"  {feature} +{loaded.dtype} +{re.escape(str(list(loaded.shape)))}", text
        )
    expected = [w for w in manifest.warnings if "out of vocabulary" not in w]
    assert errors.splitlines() == [f"warning: {warning}" for warning in expected]
    shown = iter(grids(text))
    for split, planned in split_table(text).items():
        written, records = manifest.splits[split], beam_jobs.open(out, split)[:]
        ids = records["example_id"]
        real = ids[ids >= 0]
        actual = {"rows": written.rows, "dropped": written.dropped, "shards": len(written.shards)}
        actual |= {"windows": len(ids), "padding": ids.size - real.size}
        actual["repeated"] = real.size - len(set(real))
        assert {key: number(planned[key]) for key in actual} == actual
        assert number(planned["size"]) * 1000 == pytest.approx(written.bytes, rel=0.03)
        for window in range(2 if split == "train" else 0):
            cells = np.array(next(shown))
            assert (np.char.startswith(cells, "*") == records["reset"][window]).all()
            assert ((cells == ".") == (ids[window] < 0)).all()


def test_samples_inserted_and_filtered_rows_are_what_the_run_counts(tmp_path):
    steps = [*range(20), *range(23, 40), 0, 1, 2, 0]
    columns = {"key": ["long"] * 37 + ["short"] * 3 + ["other"], "t": steps, "x": steps}
    job = {
        "input": {
            "path": write_csv(tmp_path / "d.csv", columns),
            "where": {"key": {"not": "other"}},
        },
        "features": {"x": {"fill": "previous"}},
        "sequence": {"series_by": "key", "order_by": "t", "every": 1},
        "split": {"by": "time", "starts": {"eval": 30}},
        "samples": {"context": 4, "horizon": 2},
        "output": tmp_path / "out",
    }
    planned, manifest = beam_jobs.plan(job), Direct(job, 1000).write()
    assert [split["samples"] for split in planned["splits"].values()] == [30 - 5, 10 - 1]
    assert [split.samples for split in manifest.splits.values()] == [30 - 5, 10 - 1]
    assert planned["rows"] == manifest.row_counts
    assert "41 read + 3 inserted = 43 written + 0 rejected + 1 filtered" in repr(planned)
    assert planned["warnings"] == list(manifest.warnings)
    assert "1 of 2 series is too short" in planned["warnings"][0]
    assert planned["features"]["future_x"] == {"dtype": "float32", "shape": [2]}
    assert re.search(r"scratch +about \d", repr(planned))


@pytest.mark.parametrize(("by", "feature"), [("bytes", {}), ("words", {"encode": "index"})])
def test_tokens_in_memory_show_as_text_and_stay_text_in_a_notebook(by, feature):
    job = {"input": {"tokenize": {"by": by}}, "features": {"token": feature}}
    planned = beam_jobs.plan(job, data={"text": np.array(["<b>caf\u00e9</b> \x1b[2J", "more"])})
    assert "2 documents with" in repr(planned) and "<b>caf\u00e9</b> \\x1b[2J" in repr(planned)
    assert "&lt;b&gt;caf\u00e9" in planned._repr_html_() and "<b>" not in planned._repr_html_()
    with pytest.raises(beam_jobs.JobError, match="data="):
        beam_jobs.plan({"input": "a.csv", "features": ["x"]}, data={"x": np.zeros(1)})


def test_events_are_merged_and_joined_as_the_run_does(tmp_path):
    times = ["2024-03-01 08:00", "2024-03-01 23:30", "2024-03-04 00:30"] * 2 + ["2024-03-02 12:00"]
    events = {"shop": [*"aaabbb", "c"], "time": times, "units": range(1, 8)}
    shops = write_csv(tmp_path / "shops.csv", {"shop": ["a", "c"], "area": [10, 30]})
    source = {"path": write_csv(tmp_path / "events.csv", events), "timezone": "Europe/Berlin"}
    job = {
        "input": source | {"join": [{"path": shops, "by": "shop"}]},
        "features": {"units": {"aggregate": "sum"}, "area": {"fill": "mean"}},
        "sequence": {"series_by": "shop", "order_by": "time", "every": "1d"},
        "split": {"by": "time", "starts": {"eval": "2024-03-04"}},
        "samples": {"context": 2, "horizon": 1},
        "output": tmp_path / "out",
    }
    planned, manifest = beam_jobs.plan(job), Direct(job).write()
    assert planned["rows"] == manifest.row_counts
    for name, split in manifest.splits.items():
        for key in ("rows", "series", "samples", "first_time", "last_time"):
            assert planned["splits"][name][key] == getattr(split, key)
    shown = re.sub(" +", " ", repr(planned))
    assert "7 read + 4 inserted = 9 written + 2 merged" in shown
    assert "9 steps of 1d, in Europe/Berlin" in shown
    assert "shops.csv: 44.4% of the rows have no match" in shown
    assert "train 2024-03-01 2024-03-03 7 3 2 " in shown
    assert "context 2024-03-01 0 3 10\n 2024-03-02 . 0 10\n future 2024-03-03 . 0 10" in shown
    assert beam_jobs.open(tmp_path / "out")[0]["units"].tolist() == [3, 0]


def test_packed_documents_are_what_the_run_writes(tmp_path):
    rows = {"q": ["one", "three", "five"], "a": ["1", "333", "55555"]}
    tokenize = {"by": "bytes", "prompt": "{q}=", "column": "a"}
    job = {
        "input": {"path": write_csv(tmp_path / "d.csv", rows), "tokenize": tokenize},
        "features": {"token": {"dtype": "uint8"}, "loss": {"dtype": "bool"}},
        "samples": {"context": 15, "pack": "best_fit"},
        "output": tmp_path / "out",
    }
    planned, manifest = beam_jobs.plan(job), Direct(job).write()
    assert planned["splits"]["train"]["samples"] == manifest.splits["train"].samples == 2
    for words in ("3 documents with 24 tokens", "37.5% of the tokens", "80.0%", "'one=⟦1⟧'"):
        assert words in repr(planned)


def test_one_large_text_is_estimated(tmp_path, monkeypatch):
    monkeypatch.setattr(estimates, "SECONDS", 0)
    (tmp_path / "a.txt").write_text("one two three four\n" * 600_000)
    source = {"path": tmp_path / "a.txt", "format": "text", "tokenize": {"by": "words"}}
    features = {"token": {"encode": "index"}}
    planned = beam_jobs.plan({"input": source, "features": features, "samples": {"context": 8}})
    assert not planned["exact"]
    assert planned["splits"]["train"]["samples"] == pytest.approx(2_400_000, rel=0.01)


def counting(folder, rows, **sections):
    source = write_csv(folder / "rows.csv", {"x": range(rows), "empty": [""] * rows})
    return {"input": str(source), "features": ["x"], **sections}


def test_positions_without_an_output(tmp_path, plan):
    job = counting(tmp_path, 7, windows={"batch_size": 9, "time_depth": 3})
    assert grids(plan(job, "--set", "windows.batch_size=2").out) == [
        [["*0", "*4"], ["1", "5"], ["2", "6"]],
        [["3", "."], [".", "."], [".", "."]],
    ]
    assert "before gzip" in plan(job | {"output": {"compression": "gzip"}}).out


def test_splits_by_path(tmp_path, plan):
    paths = {
        name: str(write_csv(tmp_path / f"{name}.csv", {"kind": list(values)}))
        for name, values in {"eval": "xyzw", "train": "aab"}.items()
    }
    text = plan({"input": {"path": paths}, "features": {"kind": {"encode": "one_hot"}}}).out
    assert [(n, s["rows"]) for n, s in split_table(text).items()] == [("train", "3"), ("eval", "4")]
    assert re.search(r"kind +float32 +\[3\]", text)


def test_warnings_of_width_and_growth(tmp_path, plan):
    features = {"x": {"encode": "one_hot", "store": "dense"}}
    errors = plan(counting(tmp_path, 10_001, features=features)).err
    assert "features.x is 10,002 wide" in errors
    assert "times larger than the input" in errors


@pytest.mark.parametrize(
    ("sections", "code", "message"),
    [
        ({"windows": {"batch_size": 2, "time_depth": 3, "end": "drop"}}, 3, "one window needs 6"),
        ({"features": ["empty"]}, 3, "rows.csv, row 1, column 'empty'"),
        ({"features": {"x": {}, "empty": {"encode": "index"}}}, 3, "has no vocabulary"),
        ({"features": {"x": {}, "empty": {"fill": "mean"}}}, 3, "has no value in any row"),
        ({"features": ["y"]}, 2, "has no column 'y'"),
        ({"windws": {}}, 2, "Did you mean 'windows'"),
    ],
)
def test_errors(tmp_path, plan, sections, code, message):
    assert message in plan(counting(tmp_path, 5, **sections), code=code).err


def write_large(path, rows):
    values = np.random.default_rng(0).random(rows)
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"x": values}), path)
    elif path.suffix == ".npz":
        np.savez(path, x=values, other=np.zeros(3))
    else:
        lines = "".join(f'{n},{x},"two\nlines"\n' for n, x in enumerate(values))
        content = f"n,x,text\n{lines}".encode()
        path.write_bytes(gzip.compress(content, 1) if path.suffix == ".gz" else content)


@pytest.mark.parametrize(
    ("name", "rows"),
    [("a.csv", 300_000), ("a.csv.gz", 300_000), ("a.parquet", 900_000), ("a.npz", 900_000)],
)
def test_large_input_is_estimated(tmp_path, plan, monkeypatch, name, rows):
    monkeypatch.setattr(estimates, "SECONDS", 0)
    write_large(tmp_path / name, rows)
    split = {"by": "row", "fractions": {"train": 0.9, "eval": 0.1}}
    text = plan({"input": name, "features": ["x"], "split": split}).out
    assert "estimated from the first" in text
    assert number(split_table(text)["eval"]["rows"]) == pytest.approx(rows / 10, rel=0.03)


@pytest.mark.parametrize("order", ["forwards", "backwards", "shuffled"])
def test_inserted_rows_are_estimated_in_any_order(tmp_path, monkeypatch, order):
    monkeypatch.setattr(estimates, "SECONDS", 0)
    random, steps = np.random.default_rng(0), 1_200_000
    times = np.flatnonzero(random.random(steps) < 0.75)
    times = {"forwards": times, "backwards": times[::-1], "shuffled": random.permutation(times)}
    pq.write_table(pa.table({"t": times[order]}), tmp_path / "a.parquet")
    job = {"features": ["t"], "sequence": {"order_by": "t", "every": 1}}
    planned = beam_jobs.plan(job | {"input": tmp_path / "a.parquet"})
    assert not planned["exact"]
    assert planned["splits"]["train"]["rows"] == pytest.approx(steps, rel=0.01)
    assert planned["rows"]["inserted"] == pytest.approx(planned["rows"]["read"] / 3, rel=0.03)


def test_series_of_real_weather(shared_data):
    job = {
        "input": shared_data / "nyc_airport_weather_hourly.csv",
        "features": ["precip"],
        "sequence": {"series_by": "origin", "order_by": "time_hour", "max_gap": "1h"},
        "output": "unused",
    }
    assert re.search(
        r"train +2013-01-01 06:00 +2013-12-30 23:00 +26,115 +3 ", repr(beam_jobs.plan(job))
    )
