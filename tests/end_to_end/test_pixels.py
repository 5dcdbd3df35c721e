"""Pixels take a byte each on disk, and load as the job asks."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import beam_jobs
from beam_jobs.dataset.read.snippet import write_snippet
from beam_jobs.tools.report.excerpt import read_excerpts

FRAMES = np.random.default_rng(0).integers(0, 256, (10, 32, 32, 3), np.uint8)
FEATURES = {
    "frame": {},
    "unit": {"from": "png", "decode": "image", "scale": "unit"},
    "whole": {"from": "png", "decode": "image", "dtype": "int64"},
    "normal": {"from": "png", "decode": "image", "scale": "z_score"},
    "ranged": {"from": "frame", "scale": "min_max"},
    "step": {"scale": "z_score"},
}
EXPECTED = {
    "frame": FRAMES.astype(np.float32),
    "unit": (FRAMES / 255).astype(np.float32),
    "whole": FRAMES.astype(np.int64),
    "normal": ((FRAMES - FRAMES.mean(0)) / FRAMES.std(0)).astype(np.float32),
    "ranged": ((FRAMES - FRAMES.min(0)) / np.ptp(FRAMES, 0)).astype(np.float32),
}


def png(frame):
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "PNG")
    return file.getvalue()


DATA = {"frame": FRAMES, "png": list(map(png, FRAMES)), "step": np.arange(10)}


def assert_loaded(found, rows=slice(None)):
    for name, expected in EXPECTED.items():
        slack = 1e-6 if name == "normal" else 0  # NumPy sums in another order
        np.testing.assert_allclose(found[name], expected[rows], 0, slack, strict=True)


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    out = str(tmp_path_factory.mktemp("pixels") / "out")
    beam_jobs.run({"features": FEATURES, "output": out}, data=DATA)
    return out


def test_every_reader_widens_them_alike(rows):
    manifest, scope = beam_jobs.describe(rows), {}
    assert manifest.split("train").bytes < 1.05 * len(EXPECTED) * FRAMES.size
    exec(write_snippet(rows, manifest, "train"), scope)
    for dataset in (beam_jobs.load(rows), scope["dataset"]):
        assert_loaded(next(dataset.batch(10).as_numpy_iterator()))
    assert_loaded(beam_jobs.open(rows)[3], 3)
    serve = tf.saved_model.load(f"{rows}/{manifest.serving}").signatures["serving_default"]
    images, steps = tf.constant(DATA["png"]), tf.zeros(10)
    floats = tf.cast(FRAMES, tf.float32)
    served = serve(
        frame=floats, ranged=floats, unit=images, whole=images, normal=images, step=steps
    )
    assert_loaded({name: values.numpy() for name, values in served.items()})


def test_the_transform_gives_what_records_hold(rows):
    manifest = beam_jobs.describe(rows)
    import tensorflow_transform as tft  # after a run, or it would choose Keras 2 for all tests

    transform = tft.TFTransformOutput(f"{rows}/{manifest.transform}")
    record = next(iter(tf.data.TFRecordDataset(f"{rows}/{manifest.split('train').shards[0].path}")))
    parsed = tf.io.parse_single_example(record, transform.transformed_feature_spec())
    assert parsed["unit"].numpy() == parsed["frame"].numpy() == FRAMES[0].tobytes()
    raw = {name: tf.cast(FRAMES, spec.dtype) for name, spec in transform.raw_feature_spec().items()}
    transformed = transform.transform_raw_features(raw | {"step": tf.zeros(10)})
    for name in EXPECTED:
        assert transformed[name][0].numpy() == parsed[name].numpy()


def test_the_report_takes_them_in_the_units_of_the_input(rows):
    datasets = beam_jobs.open(rows).datasets
    excerpt = read_excerpts(datasets.first)["train"]
    for name in EXPECTED:
        np.testing.assert_allclose(excerpt.raw(datasets.decoders[name], 10), FRAMES, atol=1e-3)


def test_windows_pad_them_with_zeros(rows, tmp_path):
    job = {"features": FEATURES, "transform": {"reuse": rows}, "output": (out := str(tmp_path))}
    job["targets"] = {"next": {"feature": "normal", "shift": 1}}
    beam_jobs.run(job | {"windows": {"batch_size": 3, "time_depth": 2}}, data=DATA)
    exec(write_snippet(out, beam_jobs.describe(out), "train"), scope := {})
    loaded = (beam_jobs.load(out), scope["dataset"], beam_jobs.load(out, batch_major=True))
    for windows in (beam_jobs.open(out), *(each.as_numpy_iterator() for each in loaded)):
        _, last = windows
        ids = last["example_id"]
        assert (ids < 0).sum() == 2 and not last["normal"][ids < 0].any()
        assert_loaded({name: last[name][ids >= 0] for name in EXPECTED}, ids[ids >= 0])
        np.testing.assert_allclose(last["next"][ids == 2][0], EXPECTED["normal"][3], atol=1e-6)


def test_samples_pad_them_with_zeros(rows, tmp_path):
    job = {"features": FEATURES, "transform": {"reuse": rows}, "output": tmp_path / "out"}
    job["samples"] = {"context": 2, "horizon": 1, "edges": "pad"}
    beam_jobs.run(job, data=DATA)
    assert beam_jobs.describe(tmp_path / "out").split("train").bytes < 5.1 * FRAMES.size
    first = beam_jobs.open(tmp_path / "out")[1]
    assert first["example_id"].tolist() == [-1, 0]
    assert not any(first[name][0].any() for name in EXPECTED)
    assert_loaded({name: first[name][1] for name in EXPECTED}, 0)
    assert_loaded({name: first[f"future_{name}"][0] for name in EXPECTED}, 1)
    with pytest.raises(beam_jobs.DataError, match="stored as bytes.*0.5.*dtype: float32"):
        beam_jobs.run(job, data=DATA | {"frame": np.full(FRAMES.shape, 0.5)}, overwrite=True)
