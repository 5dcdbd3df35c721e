"""Datasets that the first release wrote. They must open in every later one; never rewrite them."""

import gzip

import numpy as np
import pytest
import tensorflow as tf

import beam_jobs
from beam_jobs.cli.main import main
from tests.support import ROOT, load_all, shard_bytes

FIXTURES = ROOT / "tests/fixtures/format-1"
ROW_100 = {
    "x": -1,
    "x_missing": False,
    "kind": [1, 0, 0],
    "kind_index": 0,
    "tags": [1, 1, 0],
    "code": [[1, 0], [0, 0], [0, 1], [0, 0]],
    "pixels": [0, 255],
    "exact": 0.1,
    "note": "é".encode(),
    "on": True,
    "next_kind": [0, 1, 0],
}

each_fixture = pytest.mark.parametrize("name", ["windows", "shuffled"])


@each_fixture
def test_it_verifies_loads_and_looks_up(name, tmp_path):
    out = FIXTURES / name
    assert beam_jobs.describe(out).format_version == 1
    assert main(["verify", str(out)]) == main(["inspect", str(out), "--id", "104"]) == 0
    assert main(["report", str(out), "--html", str(tmp_path / "page.html")]) == 0
    loaded = load_all(out)
    ids = loaded["example_id"]
    assert sorted(ids[ids >= 0]) == [100, 101, 103]
    assert {key: loaded[key][ids == 100].tolist()[0] for key in ROW_100} == ROW_100
    assert load_all(out, start=1)["example_id"].tolist() == ids[1:].tolist()
    first, last = beam_jobs.lookup(out, [100, 104])
    assert {key: np.asarray(value).tolist() for key, value in first["features"].items()} == ROW_100
    assert (last["split"], last["row"], last["features"]["x"]) == ("eval", 5, 2)


def test_it_serves():
    out = FIXTURES / "windows"
    serving = tf.saved_model.load(str(out / beam_jobs.describe(out).serving))
    text = {"kind": "sun", "kind_index": "sun", "tags": "a,b", "code": "a1b", "note": "é"}
    served = serving.signatures["serving_default"](
        **{name: tf.constant([value]) for name, value in (text | {"x": 4.0, "on": True}).items()},
        pixels=tf.constant([[0, 255]], tf.uint8),
        exact=tf.constant([0.1], tf.float64),
    )
    assert {
        name: value.numpy().tolist()[0] for name, value in served.items()
    }.items() <= ROW_100.items()


@each_fixture
def test_its_transform_can_be_reused_to_write_the_same_records(name, tmp_path):
    settings = [f"--set=transform.reuse={FIXTURES / name}", f"--output={tmp_path}"]
    assert main(["run", str(FIXTURES / f"{name}.yaml"), *settings]) == 0
    # Another zlib may compress the same bytes differently.
    unpack = gzip.decompress if name == "windows" else bytes
    assert list(map(unpack, shard_bytes(tmp_path))) == list(
        map(unpack, shard_bytes(FIXTURES / name))
    )
