"""Datasets on an object store, with and without a cache."""

import errno
import multiprocessing
import os
import sys
import tracemalloc
from collections import Counter

import pytest

import beam_jobs
from beam_jobs import DataError, JobError, storage
from beam_jobs.dataset.records import cache as caching
from beam_jobs.errors import RunError
from tests.dataset.read.test_opening import plain


@pytest.fixture
def remote(uneven, memory):
    storage.copy_folder(str(uneven), memory)
    return memory


@pytest.fixture
def opened(monkeypatch):
    """How often each remote shard is opened from here on."""
    counts, open_file = Counter(), storage.open_file
    monkeypatch.setattr(storage, "open_file", lambda p: counts.update([p]) or open_file(p))
    return counts


def shards_of(path):
    return beam_jobs.describe(path).splits["train"].shards


def epoch(data, **options):
    return list(map(plain, data.batches(400, shuffle=1, **options)))


def used(folder):
    return sum(path.stat().st_size for path in folder.glob("*.copy"))


def test_without_a_cache_little_is_held_and_all_is_right(remote, uneven, monkeypatch):
    monkeypatch.setattr("beam_jobs.dataset.records.memory._MOST_FETCHED_BYTES", 100_000)
    monkeypatch.setattr("beam_jobs.dataset.records.reader.MOST_RANGES", 5)
    data, local = beam_jobs.open(remote), beam_jobs.open(uneven)
    assert epoch(data, mix_shards=1) == epoch(local, mix_shards=1)
    loaded = beam_jobs.load(remote, start=3990).as_numpy_iterator()
    assert list(map(plain, loaded)) == [plain(local[n]) for n in range(3990, 4000)]


def test_readers_share_one_bound_on_memory(remote, monkeypatch):
    monkeypatch.setattr("beam_jobs.dataset.records.memory._MOST_FETCHED_BYTES", 1_000_000)
    readers, expected = [beam_jobs.open(remote) for _ in range(20)], epoch(beam_jobs.open(remote))
    tracemalloc.start()
    for data in readers:
        data[:]
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 6_000_000 and epoch(readers[0]) == expected


def test_a_cache_downloads_each_shard_once(remote, uneven, opened, tmp_path):
    readers = [beam_jobs.open(remote, cache=tmp_path / "cache") for _ in range(2)]
    opened.clear()
    assert epoch(readers[0]) == epoch(readers[1]) == epoch(beam_jobs.open(uneven))
    assert {opened[storage.join(remote, shard.path)] for shard in shards_of(remote)} == {1}


def test_processes_share_a_cache_that_holds_one_shard(remote, uneven, tmp_path):
    most = max(shard.bytes for shard in shards_of(remote)) + 5000
    data = beam_jobs.open(remote, cache=tmp_path, cache_gb=most / 1e9)
    (tmp_path / "mine.txt").write_bytes(bytes(most))
    expected = [epoch(beam_jobs.open(uneven), epoch=n, mix_shards=1) for n in range(3)]

    def check(number):
        sys.exit(epoch(data, epoch=number, mix_shards=1) != expected[number])

    context = multiprocessing.get_context("fork")
    children = [context.Process(target=check, args=(n,), daemon=True) for n in range(3)]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0, 0, 0]
    assert 0 < used(tmp_path) <= most and (tmp_path / "mine.txt").exists()
    with pytest.warns(UserWarning, match="mix_shards=1"):
        assert epoch(data) == epoch(beam_jobs.open(uneven))


def test_a_damaged_copy_is_downloaded_again(remote, tmp_path):
    expected = epoch(beam_jobs.open(remote, cache=tmp_path))
    for path in tmp_path.glob("*.copy"):
        path.write_bytes(path.read_bytes()[::-1])
    assert epoch(beam_jobs.open(remote, cache=tmp_path)) == expected


@pytest.mark.parametrize("has_cache", [False, True])
def test_a_damaged_or_deleted_object(remote, tmp_path, has_cache):
    data = beam_jobs.open(remote, cache=tmp_path if has_cache else None)
    first, second = (storage.join(remote, shard.path) for shard in shards_of(remote)[:2])
    storage.write(first, storage.read(first)[::-1])
    storage.delete([second])
    for index, path in ((0, first), (shards_of(remote)[0].records, second)):
        with pytest.raises(DataError, match=path):
            data[index]


@pytest.mark.parametrize("has_cache", [False, True])
def test_a_store_that_goes_away_and_comes_back(remote, tmp_path, monkeypatch, has_cache):
    def refuse(*_):
        raise ConnectionRefusedError("no answer")

    steps = beam_jobs.open(remote, cache=tmp_path if has_cache else None).batches(100)
    steps[0]
    with monkeypatch.context() as patch:
        patch.setattr("beam_jobs.storage.object_stores._connect", refuse)
        with pytest.raises(storage.StoreError, match="no answer"):
            list(steps)
    assert sum(len(step["word"]) for step in steps) == 4000


def test_a_full_cache_disk(remote, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    data = beam_jobs.open(remote, cache=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(caching.os, "replace", fail)
        with pytest.raises(RunError, match="The cache .* No space left on device"):
            data[0]
    assert [path.name for path in tmp_path.iterdir()] == ["download.lock"]
    assert data[0]["example_id"] == 0


def test_a_cache_that_cannot_serve(remote, tmp_path):
    with pytest.raises(JobError, match="Raise `cache_gb`"):
        beam_jobs.open(remote, cache=tmp_path, cache_gb=1e-6)[0]
    with pytest.raises(JobError, match="above 0"):
        beam_jobs.open(remote, cache=tmp_path, cache_gb=0)
    with pytest.raises(JobError, match="local folder"):
        beam_jobs.open(remote, cache=remote)
