"""Splits without records, what a shard's task carries, and shards that a run need not repeat."""

import pathlib

import apache_beam as beam
import pytest

import beam_jobs
from beam_jobs.blocks import writing
from beam_jobs.dataset.read.verification import verify
from tests.pipeline import serial_runner
from tests.pipeline.direct import Direct, draft_of
from tests.support import write_csv

LATE = {"sequence": {"order_by": "x"}, "split": {"by": "time", "starts": {"eval": 1000}}}


def job(folder, rows=20, **sections):
    output = {"path": folder / "out", "shard_mb": 0.0005}
    data = write_csv(folder / "in.csv", {"x": range(rows)})
    return {"input": data, "features": {"x": {"dtype": "int64"}}, "output": output} | sections


@pytest.mark.parametrize(
    "layout", [{}, {"windows": {"batch_size": 2, "time_depth": 2}}, {"samples": {"context": 2}}]
)
def test_a_named_split_without_rows_stops_unless_that_is_allowed(tmp_path, layout):
    with pytest.raises(beam_jobs.DataError, match="'eval' has no rows.*allow_empty=True"):
        Direct(job(tmp_path, **LATE, **layout)).write()
    assert Direct(job(tmp_path, **LATE, **layout), allow_empty=True).write().rows.written == 20
    assert len(beam_jobs.open(tmp_path / "out", "eval")) == 0


def test_a_split_whose_rows_fill_no_window_stops(tmp_path):
    split = {"by": "time", "starts": {"eval": 17}}
    windows = {"batch_size": 2, "time_depth": 2, "end": "drop"}
    with pytest.raises(beam_jobs.DataError, match="'eval' has 3 rows.*needs 4.*end: pad"):
        Direct(job(tmp_path, **LATE | {"split": split}, windows=windows)).write()


@pytest.fixture
def written_tasks(monkeypatch):
    tasks, write = [], writing._write
    monkeypatch.setattr(
        writing, "_write", lambda work, task, *rest: tasks.append(task) or write(work, task, *rest)
    )
    return tasks


def test_a_task_carries_only_the_blocks_of_its_own_lanes_and_targets(tmp_path, written_tasks):
    sections = {
        "windows": {"batch_size": 2, "time_depth": 4},
        "targets": {"later": {"feature": "x", "shift": 300}},
    }
    Direct(job(tmp_path, rows=1500, **sections)).write()
    every_block = {block.name for task in written_tasks for block in task.stream.blocks}
    assert max(len(task.stream.blocks) for task in written_tasks) <= 12 < len(every_block) / 2
    found = beam_jobs.open(tmp_path / "out")[:]
    assert (found["later"] == found["x"] + 300)[found["valid"]].all()
    assert found["valid"].sum() == 1200


def test_only_shards_that_are_missing_or_damaged_are_written_again(tmp_path, written_tasks):
    direct = Direct(job(tmp_path, rows=60))
    draft = draft_of(direct.run, serial_runner.pipeline() | beam.Create([direct.files]))
    first, second, third, *intact = draft.splits["train"].shards
    out = tmp_path / "out"
    (out / first.path).unlink()
    (out / second.path).write_bytes(bytes(second.bytes))
    (out / third.index).write_bytes(b"")
    written_tasks.clear()
    direct.write()
    expected = [pathlib.Path(shard.path).stem for shard in (first, second, third)]
    assert intact and sorted(task.name for task in written_tasks) == expected
    verify(str(out))


def test_a_run_knows_all_its_files_so_that_it_can_resume_and_remove_them(tmp_path):
    data = write_csv(tmp_path / "keyed.csv", {"key": "aaabbb", "x": range(6)})
    sections = {"sequence": {"series_by": "key", "order_by": "x"}, "samples": {"context": 2}}
    direct = Direct(job(tmp_path, input=data, **sections))
    manifest = direct.write()
    known = {f"{manifest.run}/{name}" for name in direct.output.files_of(manifest.run)}
    assert manifest.day.last_rows in known and manifest.files.keys() <= known
