"""Vocabularies with `capacity` grow from day to day, and no value ever moves."""

from unittest import mock

import pytest
import tensorflow as tf

import beam_jobs
from beam_jobs import DataError
from beam_jobs.dataset import quality
from tests.pipeline.direct import eager_runs
from tests.support import write_csv

DAYS = ["b a b a b z", "c d d e e e c a a", "a b", "g g f f f h"]
FEATURES = {
    "item": {"encode": "index", "capacity": 6, "min_count": 2},
    "fixed": {"from": "item", "encode": "index"},
    "late": {"encode": "multi_hot", "capacity": 2},
}


def run(folder, day, items, fit=False, **more):
    columns = {"item": items, "late": ["x,y" if day else ""] * len(items), "n": range(len(items))}
    features = dict(reversed(FEATURES.items())) if day else FEATURES
    job = {"input": write_csv(folder / f"{day}.csv", columns), "features": features}
    after = folder / str(day - 1) if day and "transform" not in more else None
    with eager_runs(fit=fit):
        beam_jobs.run(job | {"output": folder / str(day)} | more, after=after)
    return beam_jobs.open(folder / str(day))


def test_new_values_are_appended_until_the_slots_are_full(tmp_path):
    days = [run(tmp_path, day, items.split(), fit=True) for day, items in enumerate(DAYS)]
    known = ["b", "a", "e", "d", "c", "f"]
    for data, items in zip(days, DAYS, strict=True):
        slots = [known.index(item) if item in known else 6 for item in items.split()]
        assert data[:]["item"].tolist() == slots
    assert days[0].decode("item", range(8)).tolist() == ["b", "a", *[""] * 6]
    assert days[-1].decode("item", range(8)).tolist() == [*known, "", ""]
    assert days[1][:]["fixed"].tolist() == [3] * 7 + [1, 1]
    assert days[0][0]["late"].tolist() == [0, 0, 0] and days[1][0]["late"].tolist() == [1, 1, 0]

    manifests = [data.manifest for data in days]
    assert all(manifest.features == manifests[0].features for manifest in manifests)
    assert manifests[2].transform_sha256 == manifests[1].transform_sha256
    assert manifests[3].grown_from == tuple(m.transform_sha256[:16] for m in manifests[:2])
    for day, expected in ((0, [1, 6, 6]), (3, [1, 4, 5])):  # in one process, though named alike
        model = tf.saved_model.load(str(tmp_path / str(day) / manifests[day].serving))
        raw = dict.fromkeys(FEATURES, tf.constant(["a", "c", "f"]))
        assert model.signatures["serving_default"](**raw)["item"].numpy().tolist() == expected
    import tensorflow_transform as tft

    transform = tft.TFTransformOutput(str(tmp_path / "3" / manifests[3].transform))
    assert transform.vocabulary_by_name("item") == [token.encode() for token in known]


def test_a_failed_day_and_plain_reuse_leave_the_vocabulary(tmp_path):
    first = run(tmp_path, 0, DAYS[0].split())
    with mock.patch.object(quality, "count", side_effect=DataError), pytest.raises(DataError):
        run(tmp_path, 1, ["q", "q"])  # which fails while it writes its records
    assert run(tmp_path, 1, ["r", "r"]).decode("item", [0, 1, 2]).tolist() == ["b", "a", "r"]
    reused = run(tmp_path, 5, ["s", "s"], transform={"reuse": tmp_path / "0"})
    assert reused[:]["item"].tolist() == [6, 6]
    assert reused.manifest.transform_sha256 == first.manifest.transform_sha256
