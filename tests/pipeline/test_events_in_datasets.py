"""What inserted and merged rows become in a dataset: labels, statistics and counts."""

import numpy as np
import pytest

import beam_jobs
from beam_jobs.dataset.read.verification import verify
from tests.pipeline.direct import Direct
from tests.support import write_csv

SALES = {"item": "aaaa", "day": [1, 4, 6, 6], "q": [2, 4, 1, 2], "note": "wxyz"}
SEQUENCE = {"series_by": "item", "order_by": "day", "every": 1}


def write(folder, features, data=SALES, **sections):
    job = {"input": write_csv(folder / "d.csv", data), "features": features, "sequence": SEQUENCE}
    manifest = Direct(job | {"output": folder / "out"} | sections).write()
    verify(str(folder / "out"))
    return manifest, beam_jobs.open(folder / "out")[:]


@pytest.mark.parametrize(
    ("fill", "valid"),
    [(0, [1, 1, 1, 1, 1]), ("previous", [0, 0, 1, 0, 1]), ("mean", [0, 0, 1, 0, 1])],
)
def test_a_day_without_sales_is_a_label_if_its_fill_is_constant(tmp_path, fill, valid):
    data = {name: column[:3] for name, column in SALES.items()}
    features, cut = {"q": {"fill": fill}}, {"context": 1, "horizon": 5}
    assert write(tmp_path / "a", features, data, samples=cut)[1]["future_valid"].tolist() == [valid]
    assert write(tmp_path / "b", features, data)[1]["valid"].tolist() == [1, *valid]


def test_missing_text_makes_an_inserted_row_invalid_but_not_its_other_labels(tmp_path):
    data = {name: column[:2] for name, column in SALES.items()}
    features = {"q": {"fill": 0}, "note": {"encode": "index"}}
    rows = write(tmp_path, features, data, targets={"next": {"feature": "q"}})[1]
    assert rows["valid"].tolist() == [True, False, False, False]


def test_the_zeros_of_sums_are_real_and_every_row_is_accounted_for(tmp_path):
    manifest, rows = write(tmp_path, {"q": {"aggregate": "sum", "scale": "z_score"}})
    sums = np.array([2, 0, 0, 4, 0, 3])
    np.testing.assert_allclose(rows["q"], (sums - sums.mean()) / sums.std(), rtol=1e-6)
    assert rows["valid"].all() and rows["example_id"].tolist() == [0, -1, -1, 1, -1, 2]
    assert (manifest.rows.read, manifest.rows.merged, manifest.rows.inserted) == (4, 1, 3)
    train = manifest.splits["train"]
    assert (train.series, train.first_time, train.last_time) == (1, "1", "6")


def test_a_reused_transform_takes_a_constant_fill_that_it_was_not_fitted_with(tmp_path):
    job = {"sequence": SEQUENCE, "features": {"q": {"scale": "z_score", "dtype": "int32"}}}
    first = write_csv(tmp_path / "first.csv", {"item": "aa", "day": [1, 2], "q": [1, 3]})
    beam_jobs.run(job | {"input": first, "output": tmp_path / "first"})
    job["features"]["q"]["fill"] = 0
    later = write_csv(tmp_path / "later.csv", {"item": "aa", "day": [3, 5], "q": [1, 3]})
    reuse = {"reuse": tmp_path / "first"}
    Direct(
        job | {"input": later, "output": tmp_path / "later", "transform": reuse}, fit=True
    ).write()
    assert beam_jobs.open(tmp_path / "later")[:]["q"].tolist() == [-1, -2, 1]
