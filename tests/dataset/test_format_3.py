"""Datasets that the first release of format 3 wrote. They must open in every later one."""

import csv

import numpy as np
import pytest
import tensorflow as tf

import beam_jobs
from beam_jobs.cli.main import main
from beam_jobs.config import read_job
from tests.pipeline.direct import eager_runs
from tests.support import ROOT, load_all, write_csv

FIXTURES = ROOT / "tests/fixtures/format-3"
with open(FIXTURES / "hours.csv", encoding="utf-8") as file:
    ROWS = list(csv.DictReader(file))


@pytest.mark.parametrize("name", ["samples", "windows", "shuffled", "packed"])
def test_it_verifies_and_has_the_values_of_its_input(name, tmp_path):
    out = FIXTURES / name
    assert beam_jobs.describe(out).format_version == 3
    assert main(["verify", str(out)]) == main(["inspect", str(out), "--id", "1"]) == 0
    assert main(["report", str(out), "--html", str(tmp_path / "page.html")]) == 0
    data = beam_jobs.open(out)
    found = data[:]
    assert {key: values.tolist() for key, values in load_all(out).items()} == {
        key: values.tolist() for key, values in found.items()
    }
    is_read = found["example_id"] >= 0
    rows = [ROWS[number] for number in found["example_id"][is_read]]
    assert len(rows) >= 20
    assert data.decode("kind", found["kind"])[is_read].tolist() == [row["kind"] for row in rows]
    assert found["hour"][is_read].tolist() == [int(row["time"][11:13]) for row in rows]
    loads = data.decode("load", found["load"], found["series_id"].clip(0))[is_read]
    np.testing.assert_allclose(loads, [float(row["load"] or 3) for row in rows], rtol=1e-5)


def test_its_pixels_load_scaled():
    frames, out = np.load(FIXTURES / "frames.npz")["frame"], FIXTURES / "pixels"
    expected = {"unit": frames / 255, "normal": (frames - frames.mean(0)) / frames.std(0)}
    assert main(["verify", str(out)]) == 0
    for found in (beam_jobs.open(out)[:], load_all(out)):
        for name, values in expected.items():
            padded = np.concatenate([values, np.zeros_like(values[:1])])
            np.testing.assert_allclose(found[name], padded[found["example_id"]], atol=1e-6)


def test_it_prepares_raw_rows_and_serves():
    data = beam_jobs.open(FIXTURES / "samples", "eval")
    future = {"site": ["a", "b"], "time": ["2026-01-01T12:00"] * 2}
    prepared = data.prepare({name: [row[name] for row in ROWS] for name in ROWS[0]}, future)
    for name in ("load", "kind", "future_hour", "series_id", "last_time"):
        assert prepared[name].tolist() == data.latest()[name].tolist()
    model = tf.saved_model.load(str(FIXTURES / "samples" / data.manifest.serving))
    raw = dict.fromkeys(("site", "kind", "note"), ["b"]) | {"load": [1200.0], "hour": np.int64([0])}
    served = model.signatures["serving_default"](**{n: tf.constant(v) for n, v in raw.items()})
    assert served["load"].numpy()[0] == pytest.approx(prepared["load"][1, -1])


def test_a_later_day_goes_on_from_it(tmp_path):
    day = {"site": ["b"], "time": ["2026-01-01T12:00"], "load": [1300], "kind": ["sun"]}
    job = read_job(FIXTURES / "samples.yaml").model_dump(by_alias=True, exclude_defaults=True)
    job |= {"input": write_csv(tmp_path / "day.csv", day), "output": tmp_path / "out"}
    with eager_runs():
        beam_jobs.run(job, after=FIXTURES / "samples")
    (sample,) = beam_jobs.open(tmp_path / "out", "eval", history=[FIXTURES / "samples"])
    assert (sample["example_id"].tolist(), sample["future_example_id"].tolist()) == ([20, 22], [23])
