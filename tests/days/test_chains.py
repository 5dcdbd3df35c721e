"""What `--after` refuses, and which days open together."""

import json
import pickle
import re
import shutil
import subprocess
from unittest import mock

import apache_beam as beam
import pytest

import beam_jobs
from beam_jobs import DataError, JobError
from beam_jobs.cli.main import main
from tests.days.conftest import run_day
from tests.pipeline import serial_runner
from tests.pipeline.direct import eager_runs
from tests.support import ROOT, write_csv

JOB = {
    "features": {"x": {}},
    "sequence": {"series_by": ["key"], "order_by": ["t"], "irregular": True},
    "samples": {"context": 2, "horizon": 1},
}


def rows(**times):
    """Each row's value is its time."""
    listed = [t for own in times.values() for t in own]
    return {"key": [key for key, own in times.items() for _ in own], "t": listed, "x": listed}


def sequences(data):
    batch = data[:]
    pairs = zip(batch["x"].tolist(), batch["future_x"].tolist(), strict=True)
    return [context + future for context, future in pairs]


def with_sequence(**keys):
    return JOB | {"sequence": {"series_by": ["key"], "order_by": ["t"]} | keys}


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    folder, paths = tmp_path_factory.mktemp("chain"), []
    for number, own in enumerate([rows(b=[1, 2, 3]), rows(a=[7], b=[4]), rows(), rows(a=[8, 9])]):
        paths.append(run_day(JOB, folder, f"day-{number}", own, *paths[-1:]))
    return paths


def test_new_keys_are_numbered_on(days):
    data = beam_jobs.open(days[1], edges="pad")
    assert data[:]["series_id"].tolist() == [1, 0]
    assert data.series_keys([0, 1]) == [("b",), ("a",)]


def test_history_lends_rows_to_the_samples_that_end_in_a_day(days):
    assert sequences(beam_jobs.open(days)) == [[1, 2, 3], [2, 3, 4], [7, 8, 9]]
    assert sequences(beam_jobs.open(days[1], history=days[0])) == [[2, 3, 4]]
    assert sequences(beam_jobs.open(days[2], history=days[:2])) == []
    data = beam_jobs.open(days[3], history=days[0].parent / "day-*")
    assert sequences(pickle.loads(pickle.dumps(data))) == [[7, 8, 9]]
    assert data.latest()["x"].tolist() == [[8, 9]]
    (loaded,) = beam_jobs.load(days[3], history=days[1:3]).as_numpy_iterator()
    assert loaded["x"].tolist() == [7, 8]
    with pytest.warns(UserWarning, match="days before as history="):
        alone = beam_jobs.open(days[3])
    assert not len(alone) and alone.prepare(rows(b=[1]))["series_id"].tolist() == [0]


def test_across_series_the_keys_come_in_their_order_and_not_in_that_of_the_days(run):
    job = JOB | {"samples": JOB["samples"] | {"across_series": True}}
    first = run(job, "first", rows(b=[1]))
    second = run(job, "second", rows(a=[7, 8], b=[2]), first)
    assert sorted(sequences(beam_jobs.open([first, second]))) == [[7, 8, 1], [8, 1, 2]]


def test_mixing_shards_gives_each_sample_of_the_days_once(days):
    (batch,) = beam_jobs.open(days, edges="pad").batches(7, shuffle=0, mix_shards=2)
    assert sorted(batch["future_x"][:, 0]) == [1, 2, 3, 4, 7, 8, 9]


@pytest.mark.parametrize(
    ("order", "message"),
    [
        ([1, 0], "out of order"),
        ([0, 3, 1], "out of order"),
        ([0, 1, 3], "1 day is missing between .*day-1 and .*day-3"),
        ([0, 3], "2 days are missing"),
    ],
)
def test_days_must_be_in_order_and_complete(days, order, message):
    *history, last = listed = [days[number] for number in order]
    for arguments in ({"path": listed}, {"path": last, "history": history}):
        with pytest.raises(JobError, match=message):
            beam_jobs.open(**arguments)


def test_a_day_of_another_chain_is_refused(days, run):
    first = run(JOB | {"ids": {"start": 100}}, "other-0", rows(b=[0, 1]))
    second = run(JOB, "other-1", rows(b=[5]), first)
    for listed in ([days[0], second], [*days[:2], first, second]):
        with pytest.raises(JobError, match="different chains"):
            beam_jobs.open(listed)


def test_reuse_continues_nothing(days, run):
    job = JOB | {"transform": {"reuse": days[0]}, "ids": {"start": 100}}
    data = beam_jobs.open([days[0], run(job, "other", rows(b=[0, 1, 2]))])
    assert sequences(data) == [[1, 2, 3], [0, 1, 2]]


@pytest.mark.parametrize(
    ("job", "late"),
    [
        (JOB, [1, 2]),
        (with_sequence(max_gap=5), [1, 2, 3]),
        (with_sequence(every=2) | {"features": {"x": {"aggregate": "sum"}}}, [1, 2, 3, 3.5]),
    ],
)
def test_a_late_row_is_a_bad_row(run, job, late):
    first = run(job, "first", rows(a=[2, 2.5, 3], b=[1]))
    later = rows(a=[1, 2, 3, 3.5, 4], c=[0])
    with pytest.raises(DataError, match=f"{len(late)} of .*6 rows are bad(.|\n)*the days before"):
        run(job, "second", later, first)
    second = run(job | {"bad_rows": {"max": 5}}, "second", later, first)
    rejected = (second / beam_jobs.describe(second).rejected).read_text().splitlines()
    assert [float(json.loads(line)["value"]) for line in rejected] == late


def test_a_series_never_goes_on_from_evaluation_into_training(run):
    job = JOB | {"split": {"by": "time", "last": {"eval": 1}}}
    first = run(job, "first", rows(a=[1, 2, 3, 4]))
    paths = [first, run(job, "second", rows(a=[5, 6, 7, 8]), first)]
    paths.append(run(job, "third", rows(a=[9]), paths[-1]))
    assert sequences(beam_jobs.open(paths)) == [[1, 2, 3], [5, 6, 7]]
    assert sequences(beam_jobs.open(paths, "eval")) == [[2, 3, 4], [6, 7, 8], [7, 8, 9]]


def test_a_day_may_have_only_evaluation_rows(tmp_path):
    job = {
        "features": {"x": {"scale": "z_score"}},
        "sequence": {"order_by": ["t"]},
        "split": {"by": "time", "starts": {"eval": 2}},
    }
    first = run_day(job, tmp_path, "first", rows(a=range(4)))
    job |= {"input": write_csv(tmp_path / "2.csv", rows(a=[4, 5])), "output": tmp_path / "second"}
    with eager_runs():
        splits = beam_jobs.run(job, after=first)["splits"]
    assert (splits["train"]["rows"], splits["eval"]["rows"]) == (0, 2)


def test_one_series_goes_on_without_a_key_and_from_an_empty_first_day(run):
    job = JOB | {"sequence": {"order_by": ["t"], "every": 1}, "features": {"x": {"fill": 0}}}
    paths = []
    for number, own in enumerate([rows(), rows(a=[1]), rows(a=[3, 4])]):
        paths.append(run(job, f"day-{number}", own, *paths[-1:]))
    assert sequences(beam_jobs.open(paths)) == [[1, 0, 3], [0, 3, 4]]


def test_a_later_day_may_add_the_fill_that_its_gaps_need(run):
    job = with_sequence(every=1) | {"features": {"x": {}, "y": {"from": "x", "fill": "previous"}}}
    first = run(job, "first", rows(a=[1, 2]))
    job["features"]["x"] = {"fill": 0}
    paths = [first, run(job, "second", rows(a=[4]), first)]
    for label, expected in (("x", [True, True]), ("y", [False, True])):
        assert beam_jobs.open(paths, future=label)[:]["future_valid"][:, 0].tolist() == expected


def test_series_go_on_in_a_pipeline_of_ones_own(tmp_path):
    job = JOB | {"features": {"x": {}, "key": {"encode": "index"}}}
    paths = [tmp_path / "first", tmp_path / "second"]
    by_day = [[("b", 1, 1), ("b", 2, 2)], [("b", 5, 4), ("a", 1, 7), ("b", 2, 3)]]
    for path, after, own in zip(paths, (None, paths[0]), by_day, strict=True):
        given = beam.Create([{"key": key, "t": t, "x": x} for key, t, x in own])
        with eager_runs():
            write = beam_jobs.WriteDataset(job | {"output": path}, after=after)
            serial_runner.values(serial_runner.pipeline() | given | write)
    data = beam_jobs.open(paths)
    assert sequences(data) == [[1, 2, 3], [2, 3, 4]]
    assert data[:]["future_example_id"].tolist() == [[3], [4]]


def test_a_key_that_has_passed_min_rows_stays(run):
    job = with_sequence(min_rows=2)
    first = run(job, "first", rows(a=[1, 2]))
    second = run(job, "second", rows(a=[3], b=[3]), first)
    assert sequences(beam_jobs.open([first, second])) == [[1, 2, 3]]
    assert beam_jobs.describe(second).rows.filtered == 1


def test_series_that_the_job_now_defines_otherwise_cannot_go_on(days, run):
    with pytest.raises(JobError, match="sequence.series_by has changed"):
        run(JOB | {"sequence": {"order_by": ["t"]}}, "keyless", rows(a=[20]), days[0])
    with pytest.raises(JobError, match="order_by"):
        run(JOB, "timed", rows(a=[1]) | {"t": ["2026-01-01"]}, days[0])


def test_a_run_needs_no_shard_of_the_day_before_and_changes_nothing_of_it(days, run, tmp_path):
    first = shutil.copytree(days[0], tmp_path / "first")
    for shard in first.rglob("*.tfrecord"):
        shard.unlink()

    def files():
        return {path: path.read_bytes() for path in first.rglob("*") if path.is_file()}

    before = files()
    with pytest.raises(DataError):
        run(JOB, "second", rows(b=[0]), first)
    killed = mock.patch("beam_jobs.pipeline.manifest._account", side_effect=KeyboardInterrupt)
    with killed, pytest.raises(KeyboardInterrupt):
        run(JOB, "second", rows(b=[4]), first)
    for _ in range(2):
        second = run(JOB, "second", rows(b=[4]), first)
        assert sequences(beam_jobs.open(second, history=days[0])) == [[2, 3, 4]]
    assert files() == before


def test_the_days_after_a_replaced_one_are_refused_until_they_are_run_again(run):
    first = run(JOB, "first", rows(a=[1, 2]))
    second = run(JOB, "second", rows(a=[5]), first)
    run(JOB, "first", rows(a=[1, 3]), overwrite=True)
    with pytest.raises(JobError, match="written anew"):
        beam_jobs.open([first, second])
    run(JOB, "second", rows(a=[5]), first, overwrite=True)
    assert sequences(beam_jobs.open([first, second])) == [[1, 3, 5]]


def test_the_documented_script_makes_up_for_days_without_a_scheduler(tmp_path, monkeypatch):
    page = (ROOT / "docs/daily.md").read_text()
    (script,) = re.findall(r"(?s)# catch_up.py\n(.*?)```", page)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(subprocess, "call", lambda command: main(command[3:]))
    (tmp_path / "daily.yaml").write_text(json.dumps(JOB))
    for day in (1, 2, 3):
        write_csv(tmp_path / f"days/{day}.csv", rows(a=[day]))
    with eager_runs():
        assert main(["run", "daily.yaml", "--input", "days/1.csv", "--output", "sets/1"]) == 0
        exec(script, {})
    assert sequences(beam_jobs.open("sets/*")) == [[1, 2, 3]]


def test_a_continued_day_is_verified_and_inspected_by_itself(days, tmp_path, capsys):
    alone = shutil.copytree(days[3], tmp_path / "alone")
    assert [main(["verify", str(each)]) for each in (alone, days[2])] == [0, 0]
    assert main(["inspect", str(alone)]) == 0 and "4 of a chain" in capsys.readouterr().out
    (alone / beam_jobs.describe(alone).day.last_rows).write_bytes(b"damaged")
    assert main(["verify", str(alone)]) != 0


def test_a_chain_that_began_in_format_1_goes_on(tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "old")
    paths = [folder / "windows", tmp_path / "second", tmp_path / "third"]
    with eager_runs(fit=True):
        for before, path in zip(paths, paths[1:], strict=False):
            command = ["run", folder / "windows.yaml", "--output", path, "--after", before]
            assert main(list(map(str, command))) == 0
    old, together = beam_jobs.open(paths[0])[:], beam_jobs.open(paths)[:]
    ids = old.pop("example_id").reshape(-1).tolist()
    expected = [n if n < 0 else n + 5 * day for day in range(3) for n in ids]
    assert together["example_id"].reshape(-1).tolist() == expected
    for name, values in old.items():  # each day has the same rows
        assert together[name].tolist() == 3 * values.tolist()
