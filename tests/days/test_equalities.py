"""Days that go on equal one run, and `prepare` equals training, on random jobs."""

from random import Random

import numpy as np
import pytest

import beam_jobs
from beam_jobs.dataset.layouts.samples import cutting
from tests.days.conftest import run_day
from tests.days.random_jobs import as_columns, entries, random_job


@pytest.fixture(scope="module", params=range(3))
def written(request, tmp_path_factory):
    """A job, its rows, the datasets of its days, and that of one run with the same transform."""
    folder = tmp_path_factory.mktemp("days")
    job, days = random_job(Random(request.param), folder)
    paths = []
    for number, rows in enumerate(days):
        paths.append(run_day(job, folder, f"day-{number}", as_columns(rows), *paths[-1:]))
    rows = [row for own in days for row in own]
    whole = run_day(job | {"transform": {"reuse": paths[0]}}, folder, "whole", as_columns(rows))
    return job, rows, paths, whole


def samples_of(path, split, **keys):
    data = beam_jobs.open(path, split, **{"history": []} | keys)
    return sorted(entries(data, data[:]), key=repr)


@pytest.mark.parametrize("most_joined", [0, 1 << 20])
def test_the_days_give_the_samples_of_one_run(written, monkeypatch, most_joined):
    monkeypatch.setattr(cutting, "_MOST_COPIED_BYTES", most_joined)
    _, _, paths, whole = written
    for split in beam_jobs.describe(whole).splits:
        longer = {"context": 9, "horizon": 2, "stride": 3, "edges": "pad"}
        for keys in (
            {},
            longer | {"features": beam_jobs.describe(whole).features.keys() - {"shop"}},
        ):
            assert samples_of(paths, split, **keys) == samples_of(whole, split, **keys)
        days, one = (beam_jobs.open(each, split, history=[]) for each in (paths, whole))
        found, expected = (sorted(entries(d, d.latest()), key=repr) for d in (days, one))
        assert found == expected


def test_each_day_adds_the_samples_that_end_in_it(written):
    _, _, paths, whole = written
    keys = {"context": 3, "horizon": 3, "edges": "drop", "stride": 2}
    for split in beam_jobs.describe(whole).splits:
        added = [
            sample
            for number, path in enumerate(paths)
            for sample in samples_of(path, split, history=paths[:number], **keys)
        ]
        # The target of a day's last row is known only later.
        added, expected = (
            [{name: v for name, v in each.items() if name not in ("next", "valid")} for each in own]
            for own in (added, samples_of(whole, split, **keys))
        )
        assert sorted(added, key=repr) == sorted(expected, key=repr)


def test_a_key_keeps_its_series_id(written):
    _, _, paths, _ = written
    last = beam_jobs.open(paths, history=[])
    for path in paths:
        data = beam_jobs.open(path, history=[])
        ids = data.latest()["series_id"]
        assert data.series_keys(ids) == last.series_keys(ids)


def test_prepare_gives_the_context_that_training_has_at_any_moment(written):
    job, rows, _, whole = written
    keys = {"context": 5, "horizon": 1, "shift": 0, "stride": 1, "edges": "pad", "history": []}
    trained = {}
    for split in beam_jobs.describe(whole).splits:
        data = beam_jobs.open(whole, split, **keys)
        trained |= {each["example_id"][-1]: each for each in entries(data, data[:])}
    names = [*job["features"], "price_missing", "reset", "series_id"]
    names += ["future_weekday"] * ("every" in job["sequence"])
    compared = 0
    for date in sorted({row["time"].date() for row in rows}):
        places = [number for number, row in enumerate(rows) if row["time"].date() <= date]
        batch = data.prepare(as_columns([rows[number] for number in places]))
        batch["example_id"] = np.append(places, -1)[batch["example_id"]]
        found = entries(data, batch)
        assert len(found) == len({rows[number]["shop"] for number in places})
        for entry in (entry for entry in found if entry["example_id"][-1] >= 0):
            expected = trained[entry["example_id"][-1]]
            assert all(entry[name] == expected[name] for name in (*names, "example_id"))
            compared += 1
    assert compared > 3


def test_prepare_of_all_rows_is_latest(written, tmp_path):
    job, rows, paths, whole = written
    if "split" in job:
        job = {key: each for key, each in job.items() if key != "split"}
        whole = run_day(job | {"transform": {"reuse": paths[0]}}, tmp_path, "w", as_columns(rows))
    data = beam_jobs.open(whole, history=[])
    found, expected = data.prepare(as_columns(rows)), data.latest()
    np.testing.assert_equal(found, expected)
    assert all(found[name].dtype == values.dtype for name, values in expected.items())
