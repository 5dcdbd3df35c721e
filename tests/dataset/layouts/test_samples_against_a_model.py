"""Random jobs with samples, cut in random ways, against the rules written out as plain loops."""

from random import Random

import numpy as np
import pytest

import beam_jobs
from beam_jobs.dataset.read.verification import verify
from tests.dataset.layouts import sample_model as model
from tests.pipeline.direct import Direct


def write(seed, folder, fills=False):
    random = Random(seed)
    job, rows = model.random_job(random, folder, fills)
    manifest = Direct(
        job, block_bytes=3000, task_bytes=2000, chunk_bytes=3000, allow_empty=True
    ).write()
    return random, job, model.model_series(job, rows), manifest


def as_lists(batch):
    columns = {name: values.tolist() for name, values in batch.items()}
    return [dict(zip(columns, each, strict=True)) for each in zip(*columns.values(), strict=True)]


@pytest.mark.parametrize("seed", range(8))
def test_samples_follow_the_rules(seed, tmp_path):
    random, job, series, manifest = write(seed, tmp_path)
    out = tmp_path / "out"
    assert verify(str(out)).format_version == 3
    for split, info in manifest.splits.items():
        assert info.samples == len(model.model_samples(job, series, split, job["samples"]))
        for given in ({}, model.random_cut(random), model.random_cut(random)):
            expected = model.model_samples(job, series, split, job["samples"] | given)
            if info.rows and not expected:
                with pytest.raises(beam_jobs.JobError, match="longest"):
                    beam_jobs.open(out, split, **given)
                continue
            data = beam_jobs.open(out, split, **given)
            assert len(data) == len(expected)
            order = random.sample(range(len(data)), len(data))
            assert as_lists(data[order]) == [expected[n] for n in order]
            for n in order[:3]:
                assert {name: value.tolist() for name, value in data[n].items()} == expected[n]

    rows = [row for each in series for row in each if row["id"] >= 0]
    for row, found in zip(rows, beam_jobs.lookup(out, [row["id"] for row in rows]), strict=True):
        assert found["split"] == row["split"]
        assert all(np.array_equal(value, row[name]) for name, value in found["features"].items())


@pytest.mark.parametrize("seed", range(100, 103))
def test_latest_has_the_last_rows_of_each_key(seed, tmp_path):
    _, job, series, manifest = write(seed, tmp_path)
    cut = {"context": 6, "edges": "pad"}
    for split in (name for name, info in manifest.splits.items() if info.rows):
        last = {
            row["series_id"]: each[: n + 1]
            for each in series
            for n, row in enumerate(each)
            if row["split"] == split
        }
        found = as_lists(beam_jobs.open(tmp_path / "out", split, **cut).latest())
        assert [each["series_id"] for each in found] == list(last)
        for each, rows in zip(found, last.values(), strict=True):
            padding = max(6 - len(rows), 0)
            assert each["example_id"] == [-1] * padding + [row["id"] for row in rows[-6:]]
            assert each["x"] == [0] * padding + [row["x"] for row in rows[-6:]]
            assert not any(name.startswith("future_") for name in each)


@pytest.mark.parametrize("seed", [200, 201])
def test_a_value_that_was_made_up_is_no_label(seed, tmp_path):
    random, job, series, _ = write(seed, tmp_path, fills=True)
    for future in (["gappy", "x"], ["x"]):
        cut = model.random_cut(random) | {"horizon": 2, "edges": "pad", "future": future}
        expected = model.model_samples(job, series, "train", cut)
        data = beam_jobs.open(tmp_path / "out", **cut)
        found = data[np.arange(len(data))]
        for name in ("valid", "future_valid"):
            assert found[name].tolist() == [sample[name] for sample in expected]
