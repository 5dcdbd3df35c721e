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


LAYOUTS = {
    "rows": {},
    "shuffled": {"shuffle": {}},
    "windows": {"windows": {"batch_size": 2, "time_depth": 2}},
    "aligned": {"windows": {"batch_size": 1, "time_depth": 4, "align_series": True}},
}


def valid_rows(found):
    """The key and time of each valid cell, as in "a4"."""
    keys, times = found["key"][found["valid"]], found["time"][found["valid"]]
    return sorted(f"{key.decode()}{time}" for key, time in zip(keys, times, strict=True))


def write_gappy(folder, features, **job):
    plain = {"key": {"dtype": "string"}, "time": {"dtype": "int64"}}
    columns = GAPPY | {"word": list("uvwxyzab")}
    return write(folder, columns, features=plain | features, sequence=EVERY, **job)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("fill", "valid"),
    [
        ("mean", ["a0", "a2", "a5", "b0"]),
        ("previous", ["a0", "a2", "a5", "b0"]),
        (0, ["a0", "a1", "a2", "a3", "a4", "a5", "b0"]),
    ],
)
def test_a_label_is_valid_unless_it_was_made_up(tmp_path, fill, valid, layout):
    targets = {"next": {"feature": "x"}}
    found = write_gappy(tmp_path, {"x": {"fill": fill}}, targets=targets, **LAYOUTS[layout])
    assert valid_rows(found) == valid
    if fill == 0:
        assert sorted(found["next"][found["valid"]]) == [0, 0, 2, 4, 5, 6, 8]


@pytest.mark.parametrize(
    ("features", "is_valid"),
    [
        ({"x": {"fill": 0}}, True),
        ({"x": {"fill": "mean"}}, False),
        ({"x": {"fill": 0}, "word": {"encode": "index"}}, False),
        ({"x": {"fill": 0}, "word": {"encode": "index", "fill": "previous"}}, False),
    ],
)
def test_an_inserted_row_is_valid_if_none_of_its_values_is_made_up(tmp_path, features, is_valid):
    found = write_gappy(tmp_path, features)
    assert found["example_id"][4] == -1
    assert found["valid"].tolist() == [True] * 4 + [is_valid] + [True] * 4


def test_an_output_of_the_function_is_made_up_where_its_own_input_is(tmp_path):
    (tmp_path / "fn.py").write_text("def f(row):\n    return {'twice': 2 * row['x']}\n")
    features = {"x": {"fill": "previous"}, "y": {"fill": "mean"}}
    found = write(
        tmp_path,
        {"x": [1, 2, None, 4, 5], "y": [1, None, 1, 1, None]},
        features=features,
        preprocessing_fn=f"{tmp_path}/fn.py:f",
        targets={"next": {"feature": "twice"}},
        shuffle={},
    )
    pairs = zip(found["example_id"][found["valid"]], found["next"][found["valid"]], strict=True)
    assert dict(pairs) == {0: 4, 2: 8, 3: 10}


@pytest.mark.parametrize("layout", [*LAYOUTS.values(), {"samples": {"context": 1}}])
def test_the_manifest_has_each_splits_times_and_series(tmp_path, layout):
    days = [f"2026-01-0{day}" for day in (1, 2, 3, 4, 2, 3)]
    write(
        tmp_path,
        {"key": list("aaaabb"), "day": days, "x": range(6)},
        sequence={"series_by": "key", "order_by": "day"},
        split={"by": "time", "starts": {"eval": "2026-01-04"}},
        **layout,
    )
    splits = beam_jobs.describe(tmp_path / "out").splits.values()
    assert [(each.first_time, each.last_time, each.series) for each in splits] == [
        ("2026-01-01T00:00:00+00:00", "2026-01-03T00:00:00+00:00", 2),
        ("2026-01-04T00:00:00+00:00", "2026-01-04T00:00:00+00:00", 1),
    ]


def test_rows_that_the_sequence_leaves_out_are_counted_in_the_manifest(tmp_path):
    sequence = {"series_by": "key", "order_by": "time", "min_rows": 3}
    write(tmp_path, GAPPY | {"x": range(8)}, sequence=sequence)
    assert beam_jobs.describe(tmp_path / "out").rows.filtered == 2
    with pytest.raises(beam_jobs.JobError, match="in no record"):
        beam_jobs.lookup(tmp_path / "out", 7)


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
