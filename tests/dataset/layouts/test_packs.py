import itertools
import json

import numpy as np
import pytest

import beam_jobs
from beam_jobs import JobError
from beam_jobs.cli.main import main
from beam_jobs.transforms.sequence import packing
from tests.dataset.conftest import write_columns
from tests.pipeline.direct import Direct
from tests.support import write_csv


def segments_of(sample):
    """Each segment's columns, having checked that the segments are numbered and then padded."""
    lengths = np.bincount(sample["segment"])[1:].tolist()
    padding = [0] * (len(sample["segment"]) - sum(lengths))
    assert sample["segment"].tolist() == [*np.repeat(range(1, len(lengths) + 1), lengths), *padding]
    assert sample["position"].tolist() == [n for size in lengths for n in range(size)] + padding
    bounds = itertools.pairwise([0, *itertools.accumulate(lengths)])
    return [{name: each[a:b].tolist() for name, each in sample.items()} for a, b in bounds]


def forecasting_job(folder, random, how, context):
    """Interleaved series with skipped steps and missing values, a target and a text."""
    steps = {key: range(random.integers(1, 20)) for key in range(12)}
    rows = [(t, key) for key in steps for t in steps[key] if t % 4 != 2 or t == steps[key][-1]]
    rows.sort()
    columns = {
        "t": [t for t, _ in rows],
        "key": [key for _, key in rows],
        "x": ["" if t % 5 == 3 else 100 * key + t + 1 for t, key in rows],
        "note": [f"{key}" * (t + 1) for t, key in rows],
    }
    return {
        "input": write_csv(folder / "in.csv", columns),
        "features": {"x": {"fill": "previous"}, "note": {"dtype": "string", "fill": "previous"}},
        "sequence": {"series_by": ["key"], "order_by": ["t"], "every": 1},
        "split": {"by": "time", "starts": {"eval": 9}},
        "targets": {"next": {"feature": "x", "shift": 1}},
        "samples": {"context": context, "pack": how},
        "output": {"path": folder / "out", "shard_mb": 0.001, "compression": "none"},
    }


@pytest.mark.parametrize(("how", "context"), [("best_fit", 7), ("single", 4)])
def test_packed_series_are_the_rows_of_plain_samples(tmp_path, monkeypatch, how, context):
    monkeypatch.setattr(packing, "_GROUP_ROWS", 30)
    monkeypatch.setattr(packing, "_GROUP_SAMPLES", 1)
    job = forecasting_job(tmp_path, np.random.default_rng(context), how, context)
    manifest = Direct(job, block_bytes=600).write()
    assert main(["verify", str(tmp_path / "out")]) == 0
    assert "longer than `context`" in manifest.warnings[0]
    plain = job | {"samples": {"context": 1}, "output": tmp_path / "plain"}
    Direct(plain, block_bytes=10**6, task_bytes=10**6).write()

    for split in ("train", "eval"):
        rows = beam_jobs.open(tmp_path / "plain", split)[:]
        names = ["x", "next", "note", "example_id", "valid", "series_id"]
        pieces = []
        for series in np.unique(rows["series_id"]):
            own = {name: rows[name][rows["series_id"] == series].reshape(-1) for name in names}
            for first in range(0, len(own["x"]), context):
                piece = {name: each[first : first + context].tolist() for name, each in own.items()}
                count = len(piece["x"])
                pieces.append(piece | {"reset": [first + n == 0 for n in range(count)]})
                pieces[-1]["position"] = list(range(count))

        data = beam_jobs.open(tmp_path / "out", split)
        found = [segment for sample in data for segment in segments_of(sample)]
        found = [{name: segment[name] for name in pieces[0]} for segment in found]
        assert sorted(found, key=repr) == sorted(pieces, key=repr)
        assert (len(data) == len(pieces)) == (how == "single")
        everything = data[:]
        padding = {name: set(each[everything["segment"] == 0]) for name, each in everything.items()}
        assert padding == {name: {0} for name in everything} | {
            "note": {b""},
            "example_id": {-1},
            "series_id": {-1},
        }
        batches = list(data.batches(2, shuffle=0))
        drawn = np.concatenate([batch["x"] for batch in batches])
        assert sorted(drawn.tolist()) == sorted(everything["x"].tolist())
        has_id = everything["example_id"] >= 0
        looked_up = beam_jobs.lookup(tmp_path / "out", everything["example_id"][has_id])
        assert [each["features"]["x"] for each in looked_up] == everything["x"][has_id].tolist()


def test_episodes_are_packed_alike_however_the_work_is_divided(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "_GROUP_ROWS", 100)
    monkeypatch.setattr(packing, "_GROUP_SAMPLES", 1)
    lengths = np.random.default_rng(0).choice([1, 2, 3, 5, 8, 130], 40)
    lines = (json.dumps({"a": [[n, t] for t in range(size)]}) for n, size in enumerate(lengths))
    (tmp_path / "in.jsonl").write_text("\n".join(lines))

    def written(name, output, **sizes):
        job = {
            "input": {"path": tmp_path / "in.jsonl", "steps": "a"},
            "features": {"a": {"dtype": "uint8"}},
            "samples": {"context": 10, "pack": "best_fit"},
            "output": {"path": tmp_path / name, **output},
        }
        Direct(job, **sizes).write()
        return beam_jobs.open(tmp_path / name)

    data = written("small", {"shard_mb": 0.0003, "compression": "gzip"}, block_bytes=400)
    other = written("large", {}, block_bytes=10**6, task_bytes=10**6, chunk_bytes=10**6)
    np.testing.assert_equal(data[:], other[:])
    assert len(data) == packing.count_samples(lengths, 10, "best_fit")
    steps = [row for sample in data for segment in segments_of(sample) for row in segment["a"]]
    assert sorted(steps) == [[n, t] for n, size in enumerate(lengths) for t in range(size)]
    mixed = beam_jobs.mix([data, other], [1, 1]).batches(2, steps=len(data))
    assert [batch["a"][1].tolist() for batch in mixed] == other[:]["a"].tolist()
    with pytest.raises(JobError, match="packed when they were written, with `context: 10`"):
        beam_jobs.open(tmp_path / "large", context=5)
    with pytest.raises(JobError, match="latest"):
        data.latest()


def test_samples_across_series_number_their_segments(tmp_path):
    columns = {"key": [0, 0, 0, 1, 2, 2], "x": range(6)}
    job = {
        "sequence": {"series_by": ["key"]},
        "samples": {"context": 4, "across_series": True, "edges": "pad", "stride": 2},
    }
    batch = beam_jobs.open(write_columns(tmp_path / "a", columns, ["x"], **job))[:]
    assert batch["segment"].tolist() == [[0, 0, 0, 1], [0, 1, 1, 1], [1, 1, 2, 3]]
    assert batch["position"].tolist() == [[0, 0, 0, 0], [0, 0, 1, 2], [0, 1, 0, 0]]
    own = write_columns(tmp_path / "b", columns, {"position": {"from": "x"}}, **job)
    assert beam_jobs.open(own)[2]["position"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("features", "keys", "message"),
    [
        (["x"], {"horizon": 1}, "remove `horizon`"),
        (["x"], {"stride": 2}, "remove `stride`"),
        (["x"], {"across_series": True}, "remove `across_series`"),
        ({"position": {"from": "x"}}, {}, "'position' is taken by the output"),
    ],
)
def test_what_does_not_go_with_packing_is_refused(tmp_path, features, keys, message):
    with pytest.raises(JobError, match=message):
        samples = {"context": 2, "pack": "single", **keys}
        write_columns(tmp_path, {"x": [1]}, features, samples=samples)
