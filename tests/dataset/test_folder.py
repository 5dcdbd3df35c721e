"""The commit protocol where there is no lock, as on an object store: every order of two runs."""

import dataclasses
import itertools
import os
import shutil

import pytest

import beam_jobs
from beam_jobs import storage
from beam_jobs.dataset.folder import OutputFolder, new_run_name
from beam_jobs.errors import RunError


@pytest.mark.parametrize("interrupted_at", range(12))
def test_a_run_that_commits_in_the_middle_of_anothers_commit(
    rows, tmp_path, monkeypatch, interrupted_at
):
    output, template = OutputFolder(str(tmp_path)), beam_jobs.describe(rows)
    slow, fast = (dataclasses.replace(template, run=new_run_name()) for _ in range(2))
    for manifest in (slow, fast):
        output.begin(manifest.run, f"{tmp_path}/{manifest.run}/work")
        (tmp_path / manifest.run / "train-00000-of-00001.tfrecord").write_text(manifest.run)
    calls, outcomes = itertools.count(), {}

    def commit(manifest):
        try:
            outcomes[manifest.run] = output.commit(manifest, lambda _: None)
        except RunError:
            output.abandon(manifest.run)

    def interruptible(function):
        def call(*arguments, **options):
            if next(calls) == interrupted_at:
                commit(fast)
            return function(*arguments, **options)

        return call

    for name in ("write", "stat", "delete", "list_names"):
        monkeypatch.setattr(storage, name, interruptible(getattr(storage, name)))
    commit(slow)
    winner = output.current().run
    assert winner in outcomes
    assert (tmp_path / winner / "train-00000-of-00001.tfrecord").read_text() == winner


def test_every_file_is_on_the_disk_before_the_manifest_names_it(rows, tmp_path, monkeypatch):
    manifest, flushed = beam_jobs.describe(rows), set()
    output = OutputFolder(str(tmp_path))
    output.begin(manifest.run, f"{tmp_path}/{manifest.run}/work")
    shutil.copytree(f"{rows}/{manifest.run}", tmp_path / manifest.run, dirs_exist_ok=True)

    def note(descriptor):
        if not output.current():
            flushed.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", note)
    output.commit(manifest, lambda _: None)
    shards = manifest.split("train").shards
    names = [*manifest.files, *(name for shard in shards for name in (shard.path, shard.index))]
    paths = [tmp_path / name for name in names]
    assert {each.stat().st_ino for path in paths for each in (path, path.parent)} <= flushed
