"""Several datasets as one, and the samples and dtypes of format 2 through every reader."""

import pickle
import shutil

import numpy as np
import pytest

import beam_jobs
from beam_jobs import JobError, storage
from beam_jobs.dataset.read.snippet import write_snippet
from tests.dataset.conftest import write_columns
from tests.dataset.read.test_opening import ids_of, plain

SHOPS = {1: ["b", "c"], 2: ["a", "c"], 10: ["d", "b"]}
FEATURES = {"sold": {"dtype": "uint16"}, "change": {"dtype": "int32"}}
SAMPLES = {"samples": {"context": 2, "horizon": 1}}


def write_day(folder, day, first_id=None, **layout):
    """Each shop has four rows. A value is its row's id."""
    ids = np.arange(8) + 100 * day
    columns = {"shop": np.repeat(SHOPS[day], 4), "sold": ids, "change": -ids}
    job = {"sequence": {"series_by": ["shop"]}, "ids": {"start": first_id or 100 * day}} | layout
    output = {"path": folder / f"day-{day}", "compression": "gzip" if day == 2 else "none"}
    write_columns(folder / f".input-{day}", columns, FEATURES, output=output, **job)
    return folder / f"day-{day}"


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    folder = tmp_path_factory.mktemp("days[1]")
    (folder / "day-notes.txt").touch()
    return [write_day(folder, day, **SAMPLES) for day in SHOPS]


def test_a_glob_takes_folders_in_natural_order_on_any_store(days, memory):
    storage.copy_folder(str(days[0].parent), memory)
    expected = [100 * day + row for day in SHOPS for row in (2, 3, 6, 7)]
    expected[8:] = expected[10:] + expected[8:10]  # a dataset has its series in order
    for path in (
        days,
        days[0].parent / "day-*",
        f"{memory}/*",
        [days[0], f"{memory}/day-[2-9]*", days[2]],
    ):
        assert beam_jobs.open(path)[:]["future_sold"][:, 0].tolist() == expected


def test_a_key_has_one_series_id_throughout(days):
    data = pickle.loads(pickle.dumps(beam_jobs.open(days)))
    (batch,) = data.batches(12, shuffle=0, mix_shards=2)
    shops = [(SHOPS[first // 100][first % 100 // 4],) for first in batch["example_id"][:, 0]]
    assert data.series_keys(batch["series_id"]) == shops
    assert sorted(set(batch["series_id"])) == [0, 1, 2, 3]
    ones = list(map(plain, data.batches(1, shuffle=0, mix_shards=2)))
    assert ones == [plain({name: each[[n]] for name, each in batch.items()}) for n in range(12)]
    with pytest.raises(JobError, match="no series_id 4"):
        data.series_keys([4])


def test_latest_has_each_key_from_the_last_day_that_has_it(days):
    data = beam_jobs.open(days)
    latest = data.latest()
    assert dict(
        zip(data.series_keys(latest["series_id"]), latest["sold"].tolist(), strict=True)
    ) == {
        ("a",): [202, 203],
        ("b",): [1006, 1007],
        ("c",): [206, 207],
        ("d",): [1002, 1003],
    }


def test_load_cuts_the_same_samples(days):
    cut = {"context": 3, "horizon": 2, "edges": "pad", "future": ["change"]}
    data, loaded = beam_jobs.open(days, **cut), beam_jobs.load(days, start=3, **cut)
    assert list(map(plain, loaded.as_numpy_iterator())) == list(map(plain, data))[3:]
    assert loaded.element_spec["future_change"].shape == (2,) and len(loaded) == 21


def test_lookup_finds_the_day(days):
    found = beam_jobs.lookup(days, [1005, 100])
    assert [(each["row"], each["features"]["change"]) for each in found] == [(6, -1005), (1, -100)]
    assert ".input-10" in found[0]["file"]
    with pytest.raises(JobError, match="no id 150"):
        beam_jobs.lookup(days, 150)


def test_rows_but_no_sample(days):
    with pytest.raises(JobError, match="longest series has 4 rows"):
        beam_jobs.open(days, context=4)


def test_no_lane_continues_into_the_next_day(tmp_path):
    windows = {"batch_size": 2, "time_depth": 3}
    paths = [write_day(tmp_path, day, windows=windows) for day in (2, 1)]
    apart = [plain(window) for path in paths for window in beam_jobs.open(path).batches()]
    assert list(map(plain, beam_jobs.open(paths).batches())) == apart
    assert list(map(plain, beam_jobs.load(paths, start=1).as_numpy_iterator())) == apart[1:]
    assert list(map(plain, beam_jobs.load(paths[0]).as_numpy_iterator())) == apart[:2]
    assert ids_of(beam_jobs.open(paths).batches(shard=(1, 2)))[2] == [[104], [105], [106]]

    for path in (paths[0], write_day(tmp_path, 10, **SAMPLES)):
        names = {}
        exec(write_snippet(str(path), beam_jobs.describe(path), "train"), names)
        read = names["dataset"].as_numpy_iterator()
        assert list(map(plain, read)) == list(map(plain, beam_jobs.open(path)))


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (SAMPLES | {"first_id": 107}, "both have the id 107"),
        ({"samples": {"context": 3}}, "different layouts"),
        ({"samples": {"context": 2, "horizon": 1, "across_series": True}}, "different layouts"),
        ({}, "different layouts"),
    ],
)
def test_datasets_that_do_not_go_together(days, tmp_path, job, message):
    with pytest.raises(JobError, match=message):
        beam_jobs.open([days[0], write_day(tmp_path, 2, **job)])


def test_different_transforms(days, tmp_path):
    other = shutil.copytree(days[1], tmp_path / "other")
    text = (other / "manifest.json").read_text()
    (other / "manifest.json").write_text(
        text.replace('transform_sha256": "', 'transform_sha256": "0')
    )
    for read in (beam_jobs.open, beam_jobs.load, lambda path: beam_jobs.lookup(path, 100)):
        with pytest.raises(JobError, match="different transforms"):
            read([days[0], other])


def test_a_day_without_a_dataset_is_not_passed_over(days, tmp_path):
    shutil.copytree(days[0], tmp_path / "day-1")
    (tmp_path / "day-2").mkdir()
    for path, message in [
        (tmp_path / "day-*", "day-2 holds no dataset"),
        (tmp_path / "week-*", "matches no folder"),
        ([], "empty"),
    ]:
        with pytest.raises(JobError, match=message):
            beam_jobs.open(path)
