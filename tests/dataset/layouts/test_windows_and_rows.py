"""Whole series in lanes, labels that were made up, the format's version, and absurd sizes."""

from fractions import Fraction
from random import Random

import numpy as np
import pytest

import beam_jobs
from beam_jobs.config import read_job
from beam_jobs.dataset.read.verification import verify
from tests.pipeline.direct import Direct
from tests.support import write_csv


def write(folder, columns, **job):
    job = {"input": write_csv(folder / "in.csv", columns), "features": ["x"]} | job
    Direct(job | {"output": {"path": folder / "out", "shard_mb": 0.001}}).write()
    verify(str(folder / "out"))
    data = beam_jobs.open(folder / "out")
    return data[np.arange(len(data))]


@pytest.mark.parametrize("seed", range(6))
def test_each_lane_starts_at_the_nearest_series_and_ends_at_the_next_lane(seed, tmp_path):
    random = Random(seed)
    lanes, depth, is_aligned = random.randint(2, 6), random.randint(1, 4), seed % 3 == 0
    keys, stream, starts = [], [], []
    for key in range(random.randint(2, 9)):
        length = random.choice([1, 2, 4, 13])
        starts.append(len(stream))
        stream += [*range(len(keys), len(keys) + length), *[-1] * (-length % depth * is_aligned)]
        keys += [key] * length
    windows = {"batch_size": lanes, "time_depth": depth, "align_series": is_aligned}
    found = write(
        tmp_path,
        {"key": keys, "x": range(len(keys))},
        sequence={"series_by": "key"},
        windows=windows | {"whole_series": True},
    )
    ideal = [Fraction(lane * len(stream), lanes) for lane in range(lanes)]
    cursors = [min(starts, key=lambda start: (abs(start - each), start)) for each in ideal]
    expected = [stream[a:b] for a, b in zip(cursors, [*cursors[1:], None], strict=True)]
    steps = -(-max(map(len, expected)) // depth) * depth
    ids = found["example_id"].reshape(-1, lanes)
    assert ids.T.tolist() == [lane + [-1] * (steps - len(lane)) for lane in expected]
    firsts = [stream[start] for start in starts]
    assert np.array_equal(found["reset"].reshape(-1, lanes), np.isin(ids, firsts))
    rows = beam_jobs.lookup(tmp_path / "out", range(len(keys)))
    assert [row["features"]["x"] for row in rows] == list(range(len(keys)))


GAPPY = {
    "key": ["a"] * 6 + ["b"] * 2,
    "time": [0, 1, 2, 3, 5, 6, 0, 1],  # 4 is skipped
    "x": [1, 2, None, 4, 5, 6, 7, 8],
}
EVERY = {"series_by": "key", "order_by": "time", "every": 1}


@pytest.mark.parametrize(
    ("feature", "layout", "valid"),
    [
        ({"fill": "mean"}, {"shuffle": {}}, [0, 4, 2, 6]),
        ({"fill": "previous"}, {"windows": {"batch_size": 2, "time_depth": 2}}, [0, 4, 2, 6]),
        ({"fill": 0, "scale": "z_score", "scale_by": "series"}, {}, [0, 1, 4, 2, 6]),
    ],
)
def test_a_target_that_was_made_up_or_inserted_is_not_valid(tmp_path, feature, layout, valid):
    targets = {"next": {"feature": "x"}}
    found = write(
        tmp_path, GAPPY, features={"x": feature}, sequence=EVERY, targets=targets, **layout
    )
    assert sorted(found["example_id"][found["valid"]]) == sorted(valid)
    assert beam_jobs.describe(tmp_path / "out").rows.inserted == 1
    if "scale_by" in feature:
        assert found["series_id"].tolist() == [0] * 7 + [1] * 2


def test_an_inserted_row_is_not_valid_without_targets_either(tmp_path):
    found = write(tmp_path, GAPPY | {"x": range(8)}, sequence=EVERY)
    assert found["valid"].tolist() == (found["example_id"] >= 0).tolist() == [1] * 4 + [0] + [1] * 4


def test_the_simplest_job_writes_the_newest_format(tmp_path):
    write(tmp_path, {"x": range(5)}, windows={"batch_size": 2, "time_depth": 2})
    manifest = beam_jobs.describe(tmp_path / "out")
    assert manifest.format_version == 3
    assert manifest.row_counts == {"read": 5, "written": 5, "rejected": 0, "dropped": 0}


@pytest.mark.parametrize(
    ("windows", "message"),
    [
        ({"batch_size": 8000, "time_depth": 8000}, "limit on the rows of one window"),
        ({"batch_size": 2, "time_depth": 2, "end": "wrap", "count": 10**12}, "limit on `count`"),
        (
            {"batch_size": 64, "time_depth": 32, "end": "wrap", "count": 10**8},
            "read the dataset again",
        ),
    ],
)
def test_absurd_windows_are_refused(tmp_path, windows, message):
    with pytest.raises(beam_jobs.JobError, match=message):
        write(tmp_path, {"x": range(5)}, windows=windows)


SAMPLES = {"samples": {"context": 2, "horizon": 1}}
WINDOWS = {"batch_size": 2, "time_depth": 2}
BY_SERIES = {"features": {"x": {"scale": "z_score", "scale_by": "series"}}}
KEYED = {"sequence": {"series_by": "key"}}


def split(by):
    return {"split": {"by": by, "fractions": {"train": 0.5, "eval": 0.5}}}


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (SAMPLES | {"windows": WINDOWS}, "takes the place of"),
        (SAMPLES | {"shuffle": {}}, "give `batches` a seed"),
        (SAMPLES | split("row"), "would tear"),
        (SAMPLES | {"features": ["x", "future_x"]}, "'future_x' is taken"),
        (SAMPLES | {"features": ["series_id"]}, "'series_id' is taken"),
        ({"samples": {"context": 2, "horizon": 1, "future": "y"}}, "no feature 'y'"),
        (BY_SERIES, "needs `sequence.series_by`"),
        (BY_SERIES | KEYED | split("series"), "remove `scale_by`"),
        ({"features": {"x": {"fill": "previous"}}} | split("row"), "from one split into another"),
        ({"windows": WINDOWS | {"whole_series": True, "end": "drop"}}, "places the cursors"),
    ],
)
def test_sections_that_do_not_go_together(job, message):
    with pytest.raises(beam_jobs.JobError, match=message):
        read_job({"input": "in.csv", "features": ["x"], "output": "out"} | job)


def test_new_names_are_free_in_jobs_that_do_not_produce_them():
    job = {"input": "in.csv", "features": ["x", "future_x", "x_length"], "output": "out"}
    assert "future_x" in read_job(job | {"samples": {"context": 2}}).features
    assert "series_id" in read_job(job | {"features": ["series_id"]}).features
