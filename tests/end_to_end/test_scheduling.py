"""Runs that follow one another: up to date, overwritten, continued."""

import json
import shutil

import numpy as np
import pytest

import beam_jobs
from beam_jobs import DataError, JobError
from beam_jobs.cli.main import main
from tests.end_to_end import faults
from tests.pipeline.direct import eager_runs
from tests.support import load_all, shard_bytes, write_csv

FEATURES = {"x": {"scale": "z_score"}, "kind": {"encode": "one_hot"}}


@pytest.fixture(scope="module")
def monday(tmp_path_factory):
    folder = tmp_path_factory.mktemp("days")
    write_csv(folder / "monday.csv", {"x": [4, 8, 4, 8], "kind": ["rain", "sun", "sun", "sun"]})
    write_csv(folder / "tuesday.csv", {"x": [10, 6, 6], "kind": ["rain", "rain", "hail"]})
    job = {"input": folder / "monday.csv", "features": FEATURES, "output": folder / "monday"}
    with eager_runs():
        beam_jobs.run(job)
    return job


@pytest.fixture
def eagerly():
    with eager_runs():
        yield


@pytest.fixture
def job(monday, tmp_path):
    return monday | {"output": shutil.copytree(monday["output"], tmp_path / "out")}


def test_the_same_job_is_up_to_date_even_if_its_input_was_touched(job):
    before = (job["output"] / "manifest.json").read_bytes()
    job["input"].touch()
    assert (
        beam_jobs.run(job)["status"] == beam_jobs.run(job, overwrite=True)["status"] == "up to date"
    )
    assert (job["output"] / "manifest.json").read_bytes() == before


def test_another_job_or_input_is_refused(job):
    with pytest.raises(JobError, match="differs in ids.*overwrite=True"):
        beam_jobs.run(job | {"ids": {"start": 1}})
    content = job["input"].read_bytes()
    try:
        job["input"].write_bytes(content.replace(b"4", b"5"))
        with pytest.raises(JobError, match="monday.csv has changed"):
            beam_jobs.run(job)
    finally:
        job["input"].write_bytes(content)


def test_overwriting_keeps_one_earlier_run_and_every_foreign_file(job, eagerly):
    out = job["output"]
    first = beam_jobs.describe(out).run
    foreign = [out / "notes.txt", out / "run-mine" / "a.tfrecord", out / first / "serving" / "mine"]
    for path in foreign:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    reader, plain = beam_jobs.load(out), job | {"features": ["x"]}
    second = beam_jobs.run(plain, overwrite=True)["run"]
    assert [int(row["example_id"]) for row in reader] == [0, 1, 2, 3]

    # The same job mends its own damaged output without being told to.
    next(out.glob(f"{second}/*.tfrecord")).write_bytes(b"")
    assert beam_jobs.run(plain)["status"] == "written"
    assert [path for path in (out / first).rglob("*") if path.is_file()] == foreign[2:]
    assert all(path.read_text() == "mine" for path in foreign) and (out / second).is_dir()
    assert main(["verify", str(out)]) == 0


def test_a_foreign_manifest_is_never_replaced(job):
    (job["output"] / "manifest.json").write_text('{"name": "a web app"}')
    with pytest.raises(JobError, match="not from beam-jobs"):
        beam_jobs.run(job, overwrite=True)


def test_tomorrow_continues_the_ids_and_keeps_each_slot(monday, tmp_path):
    (tmp_path / "job.yaml").write_text(json.dumps({"features": FEATURES}))
    paths = ["--input", monday["input"].with_name("tuesday.csv"), "--output", tmp_path / "tuesday"]
    arguments = ["run", tmp_path / "job.yaml", *paths, "--after", monday["output"]]
    log = tmp_path / "log"
    assert (
        faults.finish(
            faults.start([*arguments, "--json", "--set", "output.shard_mb=1"], log, is_eager=True)
        )
        == 0
    )
    summary = json.loads(log.read_text().splitlines()[-1])
    assert summary["ids"] == {"start": 4, "next": 7}
    assert summary["splits"]["train"]["out_of_vocabulary"] == {"kind": {"rows": 1, "rate": 1 / 3}}
    rows = load_all(tmp_path / "tuesday")
    assert rows["example_id"].tolist() == [4, 5, 6] and rows["x"].tolist() == [2, 0, 0]
    assert rows["kind"].argmax(1).tolist() == [1, 1, 2]
    assert beam_jobs.lookup(tmp_path / "tuesday", 6)[0]["row"] == 3
    assert main(["verify", str(tmp_path / "tuesday")]) == 0


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (FEATURES | {"x": {"scale": "min_max"}}, "(?s)fitted: .*z_score.*this job: .*min_max"),
        (FEATURES | {"y": {"from": "x"}}, "(?s)features.y.*fitted: +absent"),
        ({"x": FEATURES["x"]}, "(?s)features.kind.*this job: absent"),
    ],
)
def test_features_that_no_longer_match_are_refused(monday, tmp_path, features, message):
    job = monday | {"features": features, "output": tmp_path / "out"}
    with pytest.raises(JobError, match=message):
        beam_jobs.run(job | {"transform": {"reuse": monday["output"]}})


def test_shards_are_the_same_bytes_for_any_workers_and_block_size(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for part in range(3):
        columns = {"x": rng.normal(size=300), "kind": rng.choice(list("abc"), 300)}
        write_csv(tmp_path / "in" / f"{part}.csv", columns | {"t": rng.integers(50, size=300)})
    job = {
        "input": tmp_path / "in",
        "features": FEATURES,
        "sequence": {"series_by": "kind", "order_by": "t", "irregular": True},
        "split": {"by": "time", "fractions": {"train": 0.8, "eval": 0.2}},
        "targets": {"next": {"feature": "x"}},
        "shuffle": {"seed": 3},
    }
    output = {"compression": "gzip", "shard_mb": 0.02}
    beam_jobs.run(job | {"output": output | {"path": tmp_path / "one"}}, workers=1)
    monkeypatch.setattr("beam_jobs.job.preparation.Run", with_tiny_blocks)
    job["transform"] = {"reuse": tmp_path / "one"}
    beam_jobs.run(job | {"output": output | {"path": tmp_path / "three"}}, workers=3)
    assert len(shard_bytes(tmp_path / "one")) > 3
    assert shard_bytes(tmp_path / "one") == shard_bytes(tmp_path / "three")
    ids = load_all(tmp_path / "one")["example_id"]
    assert abs(np.corrcoef(ids, np.arange(len(ids)))[0, 1]) < 0.15 and 650 < len(ids) < 790


def test_a_job_that_runs_in_phases_writes_the_same_and_fails_alike(tmp_path, monkeypatch):
    times = np.random.default_rng(0).permutation(600)
    columns = {"x": times * 0.5, "kind": np.array(list("abc"))[times % 3], "t": times // 3}
    job = {
        "input": write_csv(tmp_path / "in.csv", columns),
        "features": FEATURES,
        "sequence": {"series_by": "kind", "order_by": "t"},
        "split": {"by": "time", "fractions": {"train": 0.8, "eval": 0.2}},
        "samples": {"context": 4},
    }
    monkeypatch.setattr("beam_jobs.job.preparation.Run", with_tiny_blocks)
    with eager_runs():
        beam_jobs.run(job | {"output": tmp_path / "whole"})
    monkeypatch.setattr("beam_jobs.api.launch._starts_early", lambda *_: True)
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    beam_jobs.run(job | {"output": tmp_path / "phases"}, beam_args=["--direct_num_workers=2"])
    assert not list(temporary.glob("beam-*"))
    assert shard_bytes(tmp_path / "phases") == shard_bytes(tmp_path / "whole")
    write_csv(job["input"], columns | {"t": times // 6})
    with pytest.raises(DataError, match="irregular"):
        beam_jobs.run(job | {"output": tmp_path / "ties"})
    assert not list(tmp_path.glob("ties/run-*"))


def with_tiny_blocks(**fields):
    from beam_jobs.job.run import Run, Tuning

    return Run(**fields, tuning=Tuning(block_bytes=2000, chunk_bytes=3000, fan_out=4))


def test_a_bad_value_exits_with_3_and_leaves_no_manifest(tmp_path):
    write_csv(tmp_path / "data.csv", {"x": [1, 2, "three\x1b[2J"]})
    (tmp_path / "job.yaml").write_text("{input: data.csv, features: [x], output: out}")
    assert faults.finish(faults.start(["run", tmp_path / "job.yaml"], tmp_path / "log")) == 3
    message = (tmp_path / "log").read_text()
    assert "data.csv, row 3, column 'x', value 'three" in message
    assert "Traceback" not in message and "\x1b" not in message
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("feature", "kind", "message"),
    [
        ({"encode": "one_hot"}, DataError, "features.blank is empty in every row"),
        ({"scale": "z_score", "fill": "mean"}, DataError, "features.blank has no value"),
    ],
)
def test_a_column_that_is_empty_throughout_is_named(eagerly, tmp_path, feature, kind, message):
    data = write_csv(tmp_path / "data.csv", {"x": [1, 2], "blank": ["", ""]})
    with pytest.raises(kind, match=message):
        beam_jobs.run({"input": data, "features": {"blank": feature}, "output": tmp_path / "out"})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return {'y': inputs['nope']}", r"own.py, line 2: KeyError: 'nope'"),
        ("return {'x': inputs['x'] + 1}", "a name that the output already has"),
        ("return {'y': inputs['x'][0]}", "one entry per row"),
    ],
)
def test_a_mistake_in_the_users_function_is_a_job_error(job, tmp_path, body, message):
    (tmp_path / "own.py").write_text(f"def extend(inputs):\n    {body}\n")
    job |= {"features": ["x"], "preprocessing_fn": f"{tmp_path}/own.py:extend"}
    with pytest.raises(JobError, match=message):
        beam_jobs.run(job, overwrite=True)


def test_empty_days_pass_the_ids_and_the_transform_on(tmp_path, eagerly):
    def day(number, rows, **options):
        (tmp_path / f"{number}.csv").write_text("t,a,b\n" + rows)
        job = {
            "input": tmp_path / f"{number}.csv",
            "features": {"x": {"from": {"first": "a", "last": "b"}, "scale": "z_score"}},
            "sequence": {"order_by": "t", "max_gap": "1h"},
            "output": tmp_path / "sets" / str(number),
        }
        after = tmp_path / "sets" / str(number - 1) if number else None
        return beam_jobs.run(job, after=after, **options)

    with pytest.raises(DataError, match="no rows.*allow_empty=True"):
        day(0, "")
    assert day(0, "", allow_empty=True)["ids"] == {"start": 0, "next": 0}
    day(1, "2026-01-01,4,0\n2026-01-02,8,2\n")
    assert day(2, "", allow_empty=True)["splits"]["train"]["records"] == 0
    assert day(3, "2026-01-04,10,1\n")["ids"] == {"start": 2, "next": 3}
    for empty in ("0", "2"):
        assert main(["verify", str(tmp_path / "sets" / empty)]) == 0
        assert not list(beam_jobs.load(tmp_path / "sets" / empty))
    days = beam_jobs.open(str(tmp_path / "sets" / "*"))
    assert days[[0, 1, 2]]["x"].tolist() == [[-1, -1], [1, 1], [2, 0]]
