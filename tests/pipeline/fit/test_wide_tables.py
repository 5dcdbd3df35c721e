"""Many like features go through the graph together, and each keeps what it has learned."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import beam_jobs
from tests.pipeline.direct import Direct

ROWS = 300
RANDOM = np.random.default_rng(1)
NUMBERS = {f"n{i}": RANDOM.normal(i, i + 1, ROWS).astype(np.float32) for i in range(40)}
WORDS = {f"w{i}": RANDOM.integers(3 + i % 2, size=ROWS).astype(str).tolist() for i in range(24)}
TAGS = {f"t{i}": [",".join(RANDOM.choice(list("abc"), 2)) for _ in range(ROWS)] for i in range(2)}
MANY = RANDOM.zipf(1.2, ROWS).astype(str).tolist()
LIMITS = {"all": {}, "top": {"top_k": 4}, "often": {"min_count": 2}}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    pq.write_table(pa.table(NUMBERS | WORDS | TAGS | {"many": MANY}), folder / "rows.parquet", 100)
    features = dict.fromkeys(NUMBERS, {"scale": "z_score"})
    features |= dict.fromkeys(WORDS, {"encode": "one_hot"})
    features |= dict.fromkeys(TAGS, {"encode": "multi_hot"})
    features |= {name: {"from": "many", "encode": "index", **keys} for name, keys in LIMITS.items()}
    job = {"input": folder / "rows.parquet", "features": features, "output": folder / "out"}
    Direct(job, block_bytes=10_000, task_bytes=10_000, chunk_bytes=10**5, fit=True).write()
    return job["output"]


@pytest.fixture(scope="module")
def rows(out):
    return beam_jobs.open(out)[np.arange(ROWS)]


def ranked(values):
    pairs = sorted(((count, token) for token, count in Counter(values).items()), reverse=True)
    return [token for _, token in pairs]


def test_each_feature_has_its_own_statistics_and_vocabulary(rows):
    for name, values in NUMBERS.items():
        np.testing.assert_allclose(rows[name], (values - values.mean()) / values.std(), atol=1e-5)
    for name, values in WORDS.items():
        assert rows[name].argmax(axis=1).tolist() == list(map(ranked(values).index, values))
    for name, values in TAGS.items():
        known = ranked(",".join(values).split(","))
        assert rows[name].tolist() == [[tag in row for tag in [*known, "z"]] for row in values]


def test_a_vocabulary_that_is_added_up_in_parts(out):
    import tensorflow_transform as tft

    transform = tft.TFTransformOutput(str(out / beam_jobs.describe(out).transform))
    known = [token.encode() for token in ranked(MANY)]
    often = sum(count >= 2 for count in Counter(MANY).values())
    assert len(known) > 100 and 4 < often < len(known)
    for name, size in (("all", len(known)), ("top", 4), ("often", often)):
        assert transform.vocabulary_by_name(name) == known[:size]


def test_serving_and_tf_transform_agree_with_the_records(out, rows):
    manifest = beam_jobs.describe(out)
    raw = NUMBERS | WORDS | TAGS | dict.fromkeys(LIMITS, MANY)
    raw = {name: tf.constant(values) for name, values in raw.items()}
    model = tf.saved_model.load(str(out / manifest.serving))
    flags = {f"{name}_missing": tf.fill([ROWS], name == "w2") for name in (*WORDS, *TAGS, *LIMITS)}
    served = model.signatures["with_missing"](**raw, **flags)
    import tensorflow_transform as tft

    stored = tft.TFTransformOutput(str(out / manifest.transform)).transform_raw_features(raw)
    for name in raw:
        np.testing.assert_array_equal(served[name], rows[name] * (name != "w2"), name)
        expected = rows[name].argmax(axis=1) if name in WORDS else rows[name]
        np.testing.assert_array_equal(stored[name], expected, name)
