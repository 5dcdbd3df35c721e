"""Each kind of input, all the way to the records."""

import csv
import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import beam_jobs
from tests.inputs import test_round_trip as forms
from tests.pipeline.direct import Direct
from tests.support import load_all, write_csv

WRITERS = [
    forms.write_csv,
    forms.write_jsonl,
    forms.write_parquet,
    forms.write_npz,
    forms.write_tfrecord,
]


def rows_of(out):
    ids = range(beam_jobs.describe(out).ids.next)
    return [example["features"] for example in beam_jobs.lookup(out, ids)]


@settings(max_examples=80)
@given(
    st.lists(forms.ROWS.filter(lambda row: row["x"] is not None), min_size=1, max_size=12),
    st.data(),
)
def test_any_table_in_any_form_comes_back_from_the_job(tmp_path_factory, rows, data):
    folder = tmp_path_factory.mktemp("table")
    data.draw(st.sampled_from(WRITERS))(folder / "data", rows, data.draw)
    features = forms.FEATURES | {"x": {}}
    Direct({"input": folder / "data", "features": features, "output": folder / "out"}).write()
    assert rows_of(folder / "out") == [row | {"text": row["text"].encode()} for row in rows]


def test_csv_spectrum(shared_data, tmp_path):
    paths = sorted((shared_data / "csv-spectrum").glob("*.csv"))
    assert len(paths) == 11
    for path in paths:
        expected = json.loads(path.with_suffix(".json").read_text("utf-8"))
        features = {name: {"dtype": "string"} for name in expected[0]}
        Direct({"input": path, "features": features, "output": tmp_path / path.stem}).write()
        found = [{k: v.decode() for k, v in row.items()} for row in rows_of(tmp_path / path.stem)]
        assert found == expected, path.name


def test_the_parquet_integers_are_exact(shared_data, tmp_path):
    with open(shared_data / "delta_binary_packed_expect.csv", newline="") as file:
        expected = [{k: int(v) for k, v in row.items()} for row in csv.DictReader(file)]
    features = {name: {"dtype": "int64"} for name in expected[0]}
    job = {"input": shared_data / "delta_binary_packed.parquet", "features": features}
    Direct(job | {"output": tmp_path}, 50_000, chunk_bytes=50_000).write()
    assert rows_of(tmp_path) == expected


def test_each_sequence_example_is_a_series(tmp_path):
    with tf.io.TFRecordWriter(str(tmp_path / "episodes.tfrecord")) as writer:
        for steps in ([10, 11], [20], [30, 31, 32, 33, 34, 35]):
            episode = tf.train.SequenceExample()
            for step in steps:
                episode.feature_lists.feature_list["x"].feature.add().int64_list.value.append(step)
            writer.write(episode.SerializeToString())
    job = {
        "input": tmp_path,
        "features": {"x": {"dtype": "int64"}},
        "targets": {"y": {"feature": "x"}},
        "windows": {"batch_size": 1, "time_depth": 4},
    }
    Direct(job | {"output": tmp_path / "out"}).write()
    windows = {name: values.ravel() for name, values in load_all(tmp_path / "out").items()}
    assert np.flatnonzero(windows["reset"]).tolist() == [0, 2, 3]
    assert windows["y"].tolist() == [11, 0, 0, 31, 32, 33, 34, 35, 0, 0, 0, 0]


def test_an_image_folder_and_its_serving_model(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    forms_of = {"cat/1.png": "L", "cat/2.jpg": "RGBA", "dog/1.png": "RGB", "dog/2.jpeg": "RGB"}
    paths = [tmp_path / "pets" / name for name in forms_of]
    for path, mode in zip(paths, forms_of.values(), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).convert(mode).save(
            path, "JPEG" if path.suffix == ".jpeg" else "PNG"
        )
    (tmp_path / "pets/.DS_Store").write_text("litter")
    (tmp_path / "pets/dog/3.png").touch()
    features = {"image": {"decode": "image", "dtype": "uint8"}, "label": {"encode": "one_hot"}}
    out = tmp_path / "out"
    beam_jobs.run(
        {"input": tmp_path / "pets", "features": features, "bad_rows": {"max": 1}, "output": out}
    )

    rows, manifest = load_all(out), beam_jobs.describe(out)
    assert (rows["image"][1:3] == pixels).all() and rows["label"].argmax(1).tolist() == [1, 1, 0, 0]
    assert (rows["image"][0] == np.asarray(Image.open(paths[0]))[..., None]).all()
    assert json.loads((out / manifest.rejected).read_text())["file"].endswith("dog/3.png")
    serve = tf.saved_model.load(str(out / manifest.serving)).signatures["serving_default"]
    served = serve(
        image=tf.constant([p.read_bytes() for p in paths]), label=tf.constant(["cat"] * 4)
    )
    assert (served["image"].numpy() == rows["image"]).all()


def test_a_very_wide_vocabulary_finishes_with_a_hint(tmp_path):
    data = write_csv(tmp_path / "data.csv", {"user": [f"u{n:06}" for n in range(100_000)]})
    job = {"input": data, "features": {"user": {"encode": "one_hot"}}, "output": tmp_path / "out"}
    (warning,) = beam_jobs.run(job)["warnings"]
    assert "top_k" in warning and "encode: index" in warning
    (example,) = beam_jobs.lookup(tmp_path / "out", 99_990)
    assert np.flatnonzero(example["features"]["user"]).tolist() == [9]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_an_empty_line_in_one_column_keeps_its_id(tmp_path, ending):
    (tmp_path / "data.csv").write_bytes(ending.join(["x", "a", "", "b", "", ""]).encode())
    job = {"input": tmp_path / "data.csv", "features": {"x": {"dtype": "string"}}}
    Direct(job | {"output": tmp_path / "out"}).write()
    assert rows_of(tmp_path / "out") == [{"x": b"a"}, {"x": b""}, {"x": b"b"}]
