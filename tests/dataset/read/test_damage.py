"""Damage gives an error that names the file, and never a wrong value or a short epoch."""

import json
import shutil

import numpy as np
import pytest

import beam_jobs
from beam_jobs import DataError


def shards_of(folder):
    return beam_jobs.describe(folder).splits["train"].shards


def flipped(content, bit):
    changed = bytearray(content)
    changed[bit // 8] ^= 1 << bit % 8
    return changed


@pytest.fixture
def damaged(uneven, tmp_path):
    return shutil.copytree(uneven, tmp_path / "damaged")


def test_a_flipped_bit_anywhere_in_a_shard(damaged):
    path = damaged / shards_of(damaged)[1].path
    content, random = path.read_bytes(), np.random.default_rng(0)
    # A gzip file's header holds nothing that is read. Else the first bytes are a record's frame.
    first = 8 * 20 if content.startswith(b"\x1f\x8b") else 0
    for bit in [*range(first, first + 96, 9), *random.integers(first, 8 * len(content), 12), -1]:
        path.write_bytes(flipped(content, bit))
        with pytest.raises(DataError, match=path.name):
            list(beam_jobs.open(damaged).batches(500, shuffle=0))


def test_the_steps_before_the_damage_are_given(rows, tmp_path):
    folder, given = shutil.copytree(rows, tmp_path / "rows"), []
    path = folder / shards_of(folder)[0].path
    content = path.read_bytes()
    path.write_bytes(flipped(content, 8 * content.index(b"17" * 1500)))
    with pytest.raises(DataError, match="record 17"):
        given.extend(int(step["example_id"][0]) for step in beam_jobs.open(folder).batches(1))
    assert given == list(range(17))


def test_a_shard_that_changes_after_it_was_read(rows, tmp_path):
    folder = shutil.copytree(rows, tmp_path / "rows")
    path, data = folder / shards_of(folder)[0].path, beam_jobs.open(folder)
    content = path.read_bytes()
    for change in (flipped(content, 800), content[:10], b""):
        path.write_bytes(content)
        assert data[[0, 30]]["x"].tolist() == [100, 130]
        path.write_bytes(change)
        with pytest.raises(DataError, match=path.name):
            data[[0, 30]]
        assert data[89]["x"] == 189


def test_a_missing_shard_is_refused_at_once_or_when_it_is_reached(damaged):
    data, path = beam_jobs.open(damaged), damaged / shards_of(damaged)[-1].path
    path.unlink()
    for read in (lambda: beam_jobs.open(damaged), lambda: list(data.batches(100))):
        with pytest.raises(DataError, match=f"{path.name} is missing"):
            read()


def test_a_flipped_bit_anywhere_in_an_index(copy):
    shard = shards_of(copy)[0]
    path = copy / shard.index
    content = path.read_bytes()
    for bit in range(0, 8 * len(content), 29):
        path.write_bytes(flipped(content, bit))
        for read in (
            lambda: beam_jobs.open(copy)[0],
            lambda: beam_jobs.load(copy, start=1),
            lambda: beam_jobs.lookup(copy, [0, 1, 23]),
        ):
            with pytest.raises(DataError, match=path.name):
                read()


def test_a_wrong_seek_point_shows_in_an_index_too_large_to_hash(damaged, monkeypatch):
    monkeypatch.setattr("beam_jobs.dataset.index._HASHED_UP_TO", 16)
    assert len(beam_jobs.open(damaged)[:]["word"]) == 4000
    path = damaged / shards_of(damaged)[0].index
    content = path.read_bytes()
    # The count of seek points; then the record and the offset in the file, of two seek points.
    for word in (0, 2, 4, 5, 7):
        for bit in (0, 4, 16, 32, 63):
            path.write_bytes(flipped(content, 64 * word + bit))
            with pytest.raises(DataError, match=path.stem):
                beam_jobs.open(damaged)[:]


@pytest.mark.parametrize("content", [None, b"", b"short"])
def test_a_missing_or_cut_index(copy, content):
    path = copy / shards_of(copy)[0].index
    path.unlink() if content is None else path.write_bytes(content)
    for read in (lambda: beam_jobs.open(copy)[0], lambda: beam_jobs.lookup(copy, 0)):
        with pytest.raises(DataError, match=path.name):
            read()


def test_a_manifest_that_describes_other_records(copy):
    document = json.loads((copy / "manifest.json").read_text())
    document["features"]["x"]["stored"]["shape"] = [2]
    (copy / "manifest.json").write_text(json.dumps(document))
    with pytest.raises(DataError, match=r"train-00001-of.* without 24 values of 'x'"):
        beam_jobs.open(copy)[[2, 0]]
