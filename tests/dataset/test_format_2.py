"""Datasets that the first release of format 2 wrote. They must open in every later one."""

import numpy as np
import pytest
import tensorflow as tf

import beam_jobs
from beam_jobs.cli.main import main
from beam_jobs.config import read_job
from tests.pipeline.direct import Direct
from tests.support import ROOT, load_all

FIXTURES = ROOT / "tests/fixtures/format-2"


@pytest.mark.parametrize("name", ["samples", "windows", "tokens"])
def test_it_verifies_and_loads_as_it_opens(name, tmp_path):
    out = FIXTURES / name
    assert beam_jobs.describe(out).format_version == 2
    assert main(["verify", str(out)]) == main(["inspect", str(out), "--id", "1"]) == 0
    assert main(["report", str(out), "--html", str(tmp_path / "page.html")]) == 0
    loaded = {key: values.tolist() for key, values in load_all(out).items()}
    assert loaded == {key: values.tolist() for key, values in beam_jobs.open(out)[:].items()}


def test_samples():
    data = beam_jobs.open(FIXTURES / "samples", "eval")
    both = data[:]
    assert data.series_keys(both["series_id"]) == [("a",), ("b",)]
    assert both["example_id"].tolist() == [[-1, 2], [5, 7]]
    np.testing.assert_allclose(
        data.decode("load", both["load"], both["series_id"]), [[3, 3], [300, 200]]
    )
    assert data.decode("kind", both["kind"]).tolist() == [["", "sun"], ["sun", "sun"]]
    assert both["future_depth"].tolist() == [[4000], [65535]]
    assert both["future_note"].tolist() == [[b"sun"], ["é".encode()]]
    assert data.latest()["future_hour"].tolist() == [[5], [5]]


def test_windows():
    data = beam_jobs.open(FIXTURES / "windows", batch_major=True)
    lanes = {
        name: np.concatenate(values, axis=1) for name, values in data[:].items() if name != "window"
    }
    assert lanes["example_id"].tolist() == [[0, 1, -1, 2, 3, -1], [4, 5, 7, 8, -1, -1]]
    assert lanes["series_id"].tolist() == [[0, 0, 0, 0, 0, -1], [1, 1, 1, 1, -1, -1]]
    assert lanes["depth"][1].tolist() == [5000, 6000, 7000, 65535, 0, 0]
    raw = data.decode("load", lanes["load"], lanes["series_id"])
    np.testing.assert_allclose(raw[0, :5], [1, 3, 3, 3, 5], rtol=1e-6)


def test_tokens():
    data = beam_jobs.open(FIXTURES / "tokens")
    assert data.decode("token", data[:]["token"]).tolist() == ["to be or", "be or not", "or not to"]
    (found,) = beam_jobs.lookup(FIXTURES / "tokens", 3)
    assert (found["row"], found["step"]) == (3, 1)


def test_its_transform_can_be_reused_to_write_the_same_values(tmp_path):
    job = read_job(FIXTURES / "samples.yaml").model_dump(by_alias=True, exclude_defaults=True)
    job |= {"transform": {"reuse": FIXTURES / "samples"}, "output": tmp_path}
    Direct(job, fit=True).write()
    earlier, later = (beam_jobs.open(path, "eval") for path in (FIXTURES / "samples", tmp_path))
    for name in ("load", "hour", "kind", "note", "depth"):
        assert later[:][name].tolist() == earlier[:][name].tolist()
    model = tf.saved_model.load(str(tmp_path / later.manifest.serving))
    raw = dict.fromkeys(("site", "kind", "note"), tf.constant(["b"]))
    raw |= {"load": [300.0], "hour": np.int64([0]), "depth": np.uint16([1])}
    served = model.signatures["serving_default"](**{n: tf.constant(v) for n, v in raw.items()})
    assert later.decode("load", served["load"], [1]) == pytest.approx([300])
