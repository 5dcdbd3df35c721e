import json
import multiprocessing
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import beam_jobs
from beam_jobs import DataError, JobError
from tests.support import ROOT, load_all


def shard_paths(folder):
    return [folder / shard.path for shard in beam_jobs.describe(folder).splits["train"].shards]


def test_lanes_continue_across_shards(windows):
    assert len(shard_paths(windows)) > 2
    loaded = load_all(windows)
    ids = loaded["example_id"].reshape(-1, 4).T
    assert ids[ids >= 0].tolist() == list(range(90))
    assert (loaded["x"] == np.where(loaded["valid"], loaded["example_id"] + 100, 0)).all()
    assert loaded["window"].tolist() == list(range(8))


def test_shapes_are_static_and_the_length_is_known(windows):
    dataset = beam_jobs.load(windows, batch_major=True, start=3, features=["x"])
    assert len(dataset) == 5
    assert {name: (spec.shape, spec.dtype) for name, spec in dataset.element_spec.items()} == {
        "x": ((4, 3), tf.uint8),
        "example_id": ((4, 3), tf.int64),
        "reset": ((4, 3), tf.bool),
        "valid": ((4, 3), tf.bool),
        "window": ((), tf.int64),
    }


def test_resuming_at_every_step_gives_the_rest(windows):
    whole = load_all(windows)
    for start in range(9):
        for name, rest in load_all(windows, start=start).items():
            assert rest.tolist() == whole[name][start:].tolist()


@pytest.mark.parametrize(("workers", "parsed_together"), [(1, 1), (2, 1), (4, 256)])
def test_the_workers_lanes_add_up_to_the_whole(windows, workers, parsed_together, monkeypatch):
    whole = load_all(windows, start=1)
    monkeypatch.setattr("beam_jobs.dataset.read.loading._MOST_PARSED_TOGETHER", parsed_together)
    parts = [
        load_all(windows, start=1, shard=(i, workers), batch_major=True) for i in range(workers)
    ]
    for name in whole.keys() - {"window"}:
        joined = np.concatenate([part[name] for part in parts], axis=1)
        assert (joined.swapaxes(1, 2) == whole[name]).all()


@pytest.mark.parametrize("start", [0, 17, 44, 89, 90])
def test_the_workers_rows_add_up_to_the_rest(rows, start):
    parts = [beam_jobs.load(rows, start=start, shard=(i, 3), features=[]) for i in range(3)]
    ids = [[int(row["example_id"]) for row in part] for part in parts]
    assert sorted(sum(ids, [])) == list(range(start, 90))
    assert list(map(len, ids)) == list(map(len, parts))


def test_start_does_not_read_what_it_skips(copy):
    first = shard_paths(copy)[0]
    first.write_bytes(bytes(first.stat().st_size))
    assert load_all(copy, start=5)["window"].tolist() == [5, 6, 7]


@pytest.mark.parametrize("shard", [(0, 1), (1, 2)])
def test_an_iterator_can_be_checkpointed(windows, tmp_path, shard):
    first, second = (iter(beam_jobs.load(windows, start=1, shard=shard)) for _ in range(2))
    next(first)
    tf.train.Checkpoint(it=second).read(tf.train.Checkpoint(it=first).write(tmp_path / "state"))
    assert [int(record["window"]) for record in second] == list(range(2, 8))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of a fork")
def test_after_a_fork_it_points_to_open(rows):
    def use():
        with pytest.raises(JobError, match="beam_jobs.open"):
            beam_jobs.load(rows)

    next(iter(beam_jobs.load(rows)))
    child = multiprocessing.get_context("fork").Process(target=use, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_program_ends_while_a_batch_is_being_read(rows):
    code = f"""
import time, beam_jobs
from beam_jobs.dataset.read.batches import Batches
read = Batches.__getitem__
Batches.__getitem__ = lambda steps, step: time.sleep(0.3 * (step > 0)) or read(steps, step)
batches = iter(beam_jobs.load({str(rows)!r}, batch_size=2).repeat())
next(batches)
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True, timeout=120)


def swap(first, second):
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])


@pytest.mark.parametrize(
    "damage",
    [
        lambda paths: paths[1].unlink(),
        lambda paths: paths[-1].write_bytes(paths[-1].read_bytes()[:-6]),
        lambda paths: swap(paths[1], paths[2]),
    ],
)
def test_a_missing_cut_or_misplaced_shard_raises(copy, damage):
    damage(shard_paths(copy))
    with pytest.raises(DataError, match=r"train-\d+-of"):
        beam_jobs.load(copy)


def test_a_shard_that_is_emptied_while_loading_raises(copy):
    dataset = beam_jobs.load(copy)
    shard_paths(copy)[-1].write_bytes(b"")
    with pytest.raises(tf.errors.OpError):
        list(dataset)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, tf.errors.DataLossError, "corrupted"),
        ({"batch_size": 2}, tf.errors.InvalidArgumentError, r"train-\d+-of.* is damaged"),
    ],
)
def test_damage_met_while_iterating_is_tensorflows_error(rows, tmp_path, options, error, message):
    path = shard_paths(shutil.copytree(rows, tmp_path / "rows"))[-1]
    path.write_bytes(path.read_bytes().replace(b"8989", b"8988", 1))
    with pytest.raises(error, match=message):
        list(beam_jobs.load(tmp_path / "rows", **options))


@pytest.mark.parametrize("change", [list.reverse, list.pop])
def test_a_manifest_with_misordered_or_too_few_shards_raises(copy, change):
    document = json.loads((copy / "manifest.json").read_text())
    change(document["splits"]["train"]["shards"])
    (copy / "manifest.json").write_text(json.dumps(document))
    with pytest.raises(DataError, match="as shard 0"):
        beam_jobs.load(copy)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "trian"}, "Did you mean 'train'"),
        ({"features": ["txt"]}, "Did you mean 'text'"),
        ({"shard": (0, 3)}, "cannot share the 4 lanes"),
        ({"shard": (2, 2)}, "0 <= i < n"),
        ({"start": 9}, "outside the 8 windows"),
        ({"start": -1}, "outside the 8 windows"),
    ],
)
def test_wrong_arguments(windows, options, message):
    with pytest.raises(JobError, match=message):
        beam_jobs.load(windows, **options)


def test_lookup_keeps_the_order_and_repeats_of_its_ids(windows):
    found = beam_jobs.lookup(windows, np.array([[89, 0], [45, 89]]))
    assert [(e["row"], e["features"]["text"][:2]) for e in found] == [
        *((90, b"89"), (1, b"00"), (46, b"45"), (90, b"89"))
    ]
    assert beam_jobs.lookup(windows, []) == []


@pytest.mark.parametrize(
    ("ids", "message"), [([-1], "padding"), ([90], "ids 0 to 89"), ([1.0], "64-bit integers")]
)
def test_lookup_refuses_what_is_no_id(windows, ids, message):
    with pytest.raises(JobError, match=message):
        beam_jobs.lookup(windows, ids)
