"""One job with every kind of feature: what loads, what is stored, and what serving gives."""

import datetime
import io
import math
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from PIL import Image

import beam_jobs
from beam_jobs.dataset.read.verification import verify
from tests.support import load_all

NAN = math.nan
PIXELS = np.random.default_rng(0).integers(256, size=(8, 2, 3, 3), dtype=np.uint8)


def png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()


# Six rows of train, then two of eval.
COLUMNS = {
    "gappy": [4, None, 8, 4, 8, None, 10, None],
    "large": [1e15 + n / 4 for n in range(8)],
    "huge": [2**60 + n for n in range(8)],
    "count": [2**60 + 1, None, -1, 0, 127, 128, None, -(2**63)],
    "constant": [0.1] * 8,
    "pair": [[n, 10.0 * n + 100] for n in range(8)],
    "precise": [0.1, 1e300, None, -0.0, 5e-324, 3, 4, 5],
    "flag": [True, False] * 4,
    "when": [datetime.datetime(2020, 1, 1, 0, 0, n, n) for n in range(8)],
    "note": ["", None, "é", "x" * 300, "a", "b", "c", "d"],
    "odd": ["", " ", "k", "k ", "k\nm", "k\r", "k", None],
    "tree": ["elm", "fir", "oak", None, None, None, "hail", "elm"],
    "common": ["a", "a", "a", "b", "b", "c", "c", None],
    "tags": ["a|b", "b", "", None, "b|b||c", "a", "z|a", "b"],
    "code": ["a1b2b", "", None, "9a", "b", "a", "a", "a"],
    "image": [png(pixels) for pixels in PIXELS],
    "raw": [pixels.tobytes() for pixels in PIXELS],
}
CODE = {"encode": "positional", "alphabet": {"a": 1, "b": 2}, "depth": 100, "positions": 10}
FEATURES = {
    "gappy": {"scale": "z_score", "fill": "mean", "flag_missing": True},
    "zeroed": {"from": "gappy", "scale": "min_max", "fill": 0},
    "large": {"dtype": "float64", "scale": "z_score"},
    "huge": {"dtype": "int64", "scale": "z_score"},
    "count": {"dtype": "int64", "fill": 7, "flag_missing": True},
    "constant": {"scale": "z_score"},
    "pair": {"scale": "min_max"},
    "precise": {"dtype": "float64", "fill": 0.3},
    "flag": {"dtype": "bool"},
    "when": {"dtype": "timestamp"},
    "note": {"dtype": "string"},
    "odd": {"encode": "one_hot"},
    "tree": {"encode": "one_hot", "top_k": 2, "store": "dense"},
    "Tree": {"from": "tree", "encode": "index", "vocabulary": ["oak", "elm"], "oov_buckets": 5},
    "common (é)": {"from": "common", "encode": "one_hot", "min_count": 2, "oov_buckets": 0},
    "tags": {"encode": "multi_hot", "separator": "|", "store": "index"},
    "code": CODE | {"shape": [1000]},
    "image": {"decode": "image", "shape": [2, 3, 3], "scale": "unit"},
    "raw": {"decode": "raw", "dtype": "uint8", "shape": [2, 3, 3]},
}
USER_FUNCTION = """
import tensorflow as tf
import tensorflow_transform as tft

def extend(inputs):
    outputs = dict(inputs)
    centred = inputs["pair"][:, 0] - tft.mean(inputs["pair"][:, 0])
    outputs["nested"] = centred / tft.max(centred)
    outputs["rank"] = tft.compute_and_apply_vocabulary(inputs["common (é)"], vocab_filename="own")
    outputs["kept"] = tft.compute_and_apply_vocabulary(inputs["note"], vocab_filename="tags")
    outputs["shout"] = tf.strings.upper(inputs["tree"])
    outputs["unflagged"] = ~inputs["flag"]
    outputs["fine"] = tf.cast(inputs["large"] - 1e15, tf.float32)
    return outputs
"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("features")
    pq.write_table(pa.table(COLUMNS), folder / "data.parquet")
    (folder / "own.py").write_text(USER_FUNCTION, encoding="utf-8")
    job = {
        "input": folder / "data.parquet",
        "features": FEATURES,
        "preprocessing_fn": f"{folder}/own.py:extend",
        "split": {"by": "time", "fractions": {"train": 0.75, "eval": 0.25}},
        "targets": {"next_odd": {"feature": "odd"}, "next_shout": {"feature": "shout"}},
        "output": {"path": folder / "o", "compression": "gzip"},
    }
    beam_jobs.run(job)
    return (folder / "o").rename(folder / "moved")


@pytest.fixture(scope="module")
def rows(out):
    train, evaluation = load_all(out), load_all(out, "eval")
    return {name: np.concatenate([train[name], evaluation[name]]) for name in train}


def same(values, expected):
    if values.dtype.kind == "f":
        return np.array_equal(values, expected, equal_nan=True)
    return values.tolist() == expected.tolist()


def slots(one_hots):
    return [np.flatnonzero(row).tolist() for row in one_hots]


def test_statistics_come_from_train_and_ignore_what_is_missing(rows):
    assert rows["gappy"].tolist() == [-1, 0, 1, -1, 1, 0, 2, 0]
    assert np.flatnonzero(rows["gappy_missing"]).tolist() == [1, 5, 7]
    assert rows["zeroed"].tolist() == [0, -1, 1, 0, 1, -1, 1.5, -1]
    assert rows["constant"].tolist() == [0] * 8
    np.testing.assert_allclose(rows["pair"], np.arange(8)[:, None].repeat(2, 1) / 5, rtol=1e-6)


@pytest.mark.parametrize("name", ["large", "huge"])
def test_large_values_with_a_small_spread(rows, name):
    np.testing.assert_allclose(rows[name], (np.arange(8) - 2.5) / np.arange(6).std(), rtol=1e-6)


def test_plain_values_are_exact(rows):
    assert rows["count"].tolist() == [7 if n is None else n for n in COLUMNS["count"]]
    assert rows["precise"].tobytes() == np.array([0.1, 1e300, 0.3, -0.0, 5e-324, 3, 4, 5]).tobytes()
    assert rows["flag"].dtype == bool and rows["flag"].tolist() == COLUMNS["flag"]
    assert rows["when"].tolist() == [1577836800_000000 + n * 1_000_001 for n in range(8)]
    assert rows["note"].tolist() == [(text or "").encode() for text in COLUMNS["note"]]
    assert rows["raw"].dtype == np.uint8 and (rows["raw"] == PIXELS).all()
    assert (rows["image"] == PIXELS.astype(np.float32) / 255).all()


def test_vocabularies(rows):
    # Ties fall in reverse byte order: "k ", "k\r", "k\nm", "k", " ", "".
    assert slots(rows["odd"]) == [[5], [4], [3], [0], [2], [1], [3], []]
    assert slots(rows["tree"]) == [[2], [1], [0], [], [], [], [2], [2]]
    assert slots(rows["common (é)"]) == [[0], [0], [0], [1], [1], [], [], []]
    assert slots(rows["tags"]) == [[0, 1], [0], [], [], [0, 2], [1], [1, 3], [0]]
    buckets = 2 + tf.strings.to_hash_bucket_fast(["fir", "hail"], 5).numpy()
    assert rows["Tree"].tolist() == [1, buckets[0], 0, 7, 7, 7, buckets[1], 1]


def test_positional(rows):
    assert slots(rows["code"])[:4] == [[1, 202, 502], [], [], [901]]


def test_missing_and_unknown_values_are_counted(out):
    evaluation = beam_jobs.describe(out).splits["eval"]
    assert evaluation.out_of_vocabulary == {
        "odd": 0,
        "tree": 2,
        "Tree": 1,
        "common (é)": 1,
        "tags": 1,
    }
    assert {name for name, count in evaluation.missing.items() if count} == {
        *("gappy", "zeroed", "count", "odd", "common (é)")
    }


def test_the_users_function_is_analyzed_on_train(rows):
    np.testing.assert_allclose(rows["nested"], (np.arange(8) - 2.5) / 2.5, rtol=1e-6)
    assert rows["rank"].tolist() == [0, 0, 0, 1, 1, 2, 2, -1]
    assert rows["unflagged"].tolist() == [0, 1] * 4
    assert rows["fine"].tolist() == [n / 4 for n in range(8)]


def test_an_idle_key_gets_a_warning(out):
    assert {
        "features.tags.store has no effect with `encode: multi_hot`.",
    } <= set(beam_jobs.describe(out).warnings)


def test_decode_undoes_each_encoding(out, rows):
    data = beam_jobs.open(out)
    decoded = {
        name: data.decode(name, values).tolist()
        for name, values in rows.items()
        if name in (*FEATURES, "next_odd", "shout")
    }
    assert decoded["gappy"] == [4, 6, 8, 4, 8, 6, 10, 6]
    assert decoded["zeroed"] == [4, 0, 8, 4, 8, 0, 10, 0]
    assert decoded["large"] == COLUMNS["large"]
    np.testing.assert_allclose(decoded["pair"], COLUMNS["pair"], rtol=1e-6)
    np.testing.assert_allclose(decoded["image"], PIXELS, atol=1e-4)
    assert decoded["note"] == [text or "" for text in COLUMNS["note"]]
    assert decoded["odd"] == [text or "" for text in COLUMNS["odd"]]
    assert decoded["next_odd"][:5] == COLUMNS["odd"][1:6]
    assert decoded["tree"] == ["", "fir", "oak", "", "", "", "", ""]
    assert decoded["Tree"] == ["elm", "", "oak", "", "", "", "", "elm"]
    assert decoded["tags"] == ["b|a", "b", "", "", "b|c", "a", "a", "b"]
    assert decoded["code"] == [text or "" for text in COLUMNS["code"]]
    assert decoded["shout"][:2] == ["ELM", "FIR"]


def test_decode_takes_a_models_outputs_of_any_leading_shape(out):
    data = beam_jobs.open(out)
    logits = np.array([[[-1.0, -2, -3], [-5, 0.2, 0.1]]])
    assert data.decode("tree", logits).tolist() == [["oak", "fir"]]
    assert data.decode("Tree", 1) == "elm" and data.decode("Tree", [-1, 99]).tolist() == ["", ""]
    assert data.decode("gappy", 0.5) == 7
    assert data.decode("pair", np.zeros((0, 5, 2))).shape == (0, 5, 2)
    with pytest.raises(beam_jobs.JobError, match=r"last axes of 'tree' must be \[3\]"):
        data.decode("tree", np.zeros((2, 4)))
    with pytest.raises(beam_jobs.JobError, match="Did you mean 'gappy'"):
        data.decode("gapy", 0)


def test_targets_stop_at_the_split(rows):
    assert rows["valid"].tolist() == [True] * 5 + [False, True, False]
    assert slots(rows["next_odd"]) == [[4], [3], [0], [2], [1], [], [], []]
    assert rows["next_shout"].tolist() == [b"FIR", b"OAK", b"", b"", b"", b"", b"ELM", b""]


def test_lookup_equals_load(out, rows):
    for number, example in enumerate(beam_jobs.lookup(out, tf.range(8, dtype=tf.int64))):
        assert (example["row"], example["split"]) == (number + 1, "train" if number < 6 else "eval")
        assert set(example["features"]) == set(rows) - {"example_id", "valid"}
        for name, value in example["features"].items():
            np.testing.assert_array_equal(
                value, rows[name][number], strict=rows[name].dtype.kind != "S"
            )


def test_records_parse_with_tensorflow_and_the_manifest_alone(out, rows):
    manifest = verify(str(out))
    paths = [str(out / shard.path) for shard in manifest.splits["train"].shards]
    for number, record in enumerate(tf.data.TFRecordDataset(paths, "GZIP")):
        for name, feature in manifest.features.items():
            stored = feature.stored
            is_packed = stored.dtype in ("uint8", "float64")
            spec = tf.io.FixedLenFeature(
                *([], "string") if is_packed else (stored.shape, stored.dtype)
            )
            value = tf.io.parse_single_example(record, {name: spec})[name]
            value = tf.io.decode_raw(value, stored.dtype) if is_packed else value
            if stored.divisor:
                value = tf.cast(value, tf.float32) / stored.divisor
            if stored.depth and feature.dtype == "float32":
                value = tf.one_hot(value, stored.depth)
            assert same(np.reshape(value, feature.shape), rows[name][number])
    assert number == 5


@pytest.fixture(scope="module")
def serving(out):
    return tf.saved_model.load(str(out / beam_jobs.describe(out).serving))


def raw_inputs():
    values, flags = {}, {}
    for name, feature in FEATURES.items():
        column = COLUMNS[feature.get("from", name)]
        dtype = "string" if {"encode", "decode"} & set(feature) else feature.get("dtype", "float32")
        if dtype == "timestamp":
            dtype, column = "int64", pa.array(column).cast(pa.int64()).to_pylist()
        blank = {"string": "", "int64": 0}.get(dtype, NAN)
        values[name] = tf.constant([blank if value is None else value for value in column], dtype)
        if dtype == "string" or name == "count":
            flags[f"{name}_missing"] = tf.constant([value is None for value in column])
    return values, flags


def test_serving_equals_load_row_for_row(serving, rows):
    values, flags = raw_inputs()
    served = serving.signatures["with_missing_integers"](**values, **flags)
    assert set(served) == set(rows) - {"example_id", "valid", "next_odd", "next_shout"}
    for name, tensor in served.items():
        assert same(tensor.numpy(), rows[name]), name
        assert tensor.dtype == tf.string or tensor.numpy().dtype == rows[name].dtype

    del flags["count_missing"]
    assert slots(serving.signatures["with_missing"](**values, **flags)["odd"])[7] == []
    assert slots(serving.signatures["serving_default"](**values)["odd"])[7] == [5]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("code", "a1c", "code: a string must .*a1c"), ("raw", "abc", "must be 18 bytes")],
)
def test_serving_explains_a_malformed_value(serving, name, value, message):
    values, _ = raw_inputs()
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        serving.signatures["serving_default"](**values | {name: tf.constant([value] * 8)})


def test_the_signature_def_has_the_features_own_names(out, rows):
    """TensorFlow Serving goes by it, and not by the functions that Python restores."""
    values = {name: tensor.numpy() for name, tensor in raw_inputs()[0].items()}
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        path = str(out / beam_jobs.describe(out).serving)
        signature = tf.compat.v1.saved_model.load(session, ["serve"], path).signature_def[
            "serving_default"
        ]
        assert set(signature.inputs) == set(FEATURES)
        feeds = {signature.inputs[name].name: value for name, value in values.items()}
        served = session.run({n: signature.outputs[n].name for n in ("odd", "common (é)")}, feeds)
    for name, value in served.items():
        assert (value[:7] == rows[name][:7]).all()


@pytest.fixture(scope="module")
def transform(out):
    import tensorflow_transform as tft

    return tft.TFTransformOutput(str(out / beam_jobs.describe(out).transform))


def test_the_transform_opens_with_tf_transform(transform):
    assert transform.vocabulary_by_name("tree") == [b"oak", b"fir"]
    assert transform.vocabulary_by_name("own") == [b"a", b"b", b"c"]
    assert b"x" * 300 in transform.vocabulary_by_name("tags")  # the user's, and not the feature's
    stored = transform.transform_raw_features({"code": tf.constant(["a1b2b"])})["code"]
    assert np.flatnonzero(tf.one_hot(stored, 100)).tolist() == [1, 202, 502]


def test_the_transform_describes_its_inputs_and_results(transform, rows):
    raw, stored = transform.raw_feature_spec(), transform.transformed_feature_spec()
    assert raw.keys() == {*FEATURES, "count_missing", "large_bits"}
    assert raw["pair"] == tf.io.FixedLenFeature([2], tf.float32)
    assert raw["tree"] == tf.io.FixedLenFeature([], tf.string)
    assert stored.keys() == rows.keys() - {"example_id", "valid", "next_odd", "next_shout"}
    assert stored["code"] == tf.io.FixedLenFeature([10], tf.int64)
    buckets = transform.num_buckets_for_transformed_feature
    assert buckets("Tree") == rows["Tree"].max() + 1 == 8
    assert buckets("odd") == 8
    assert transform.transformed_domains()["rank"].max == 2


def test_the_transforms_schema_parses_the_records(out, transform):
    shard = out / beam_jobs.describe(out).splits["train"].shards[0].path
    records = next(iter(tf.data.TFRecordDataset(str(shard), "GZIP").batch(6)))
    parsed = tf.io.parse_example(records, transform.transformed_feature_spec())
    assert tf.io.decode_raw(parsed["raw"], tf.uint8).numpy().tobytes() == PIXELS[:6].tobytes()


def test_no_model_names_a_folder_of_the_writer(out):
    for path in out.glob("*/**/saved_model.pb"):
        assert str(out.parent).encode() not in path.read_bytes()


def test_the_transform_takes_float64_unless_rounding_would_spoil_it(transform):
    stored = transform.transform_raw_features({"precise": tf.constant([0.5, NAN], tf.float64)})
    assert tf.io.decode_raw(stored["precise"], tf.float64).numpy().tolist() == [[0.5], [0.3]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="large: .* serving model"):
        transform.transform_raw_features({"large": tf.constant(COLUMNS["large"], tf.float64)})


def test_the_callers_keras_is_still_keras_3(out):
    assert tf.keras.version().startswith("3.")


def test_consumers_need_only_tensorflow_and_numpy(out):
    script = f"""
import sys
for name in ("apache_beam", "tensorflow_transform", "tfx_bsl", "pyarrow", "pydantic", "yaml"):
    sys.modules[name] = None
import beam_jobs
assert beam_jobs.lookup({str(out)!r}, 3)[0]["row"] == 4 and "tensorflow" not in sys.modules
assert len(list(beam_jobs.load({str(out)!r}, start=1))) == 5
import tensorflow as tf
tf.saved_model.load({str(out / beam_jobs.describe(out).serving)!r})
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
