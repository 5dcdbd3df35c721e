import io

import numpy as np
import pyarrow as pa
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from beam_jobs.dataset.records.serializing import join, serialize
from beam_jobs.dataset.records.writer import ShardWriter


@given(st.data(), st.integers(1, 4), st.sampled_from([1, 2, 40, 130]))
def test_records_are_the_bytes_that_protobuf_writes(data, records, size):
    kind = data.draw(st.sampled_from(["int64", "uint8", "uint16", "uint32", "bool"]))
    integers = data.draw(arrays(kind, (records, size)))
    floats = data.draw(
        arrays("float32", (records, size), elements=st.floats(width=32, allow_nan=False))
    )
    packed = data.draw(arrays("float64", (records, size)))
    text = data.draw(st.lists(st.binary(max_size=200), min_size=2 * records, max_size=2 * records))
    columns = {
        "a": ("int64", integers),
        "b" * 200: ("float32", floats),
        "c": ("float64", packed),
        "é": ("string", pa.array(text, pa.large_binary())),
    }
    parts, lengths = serialize(columns, records)
    for n, record in enumerate(join(parts).to_pylist()):
        assert len(record) == lengths[n]
        expected = tf.train.Example()
        features = expected.features.feature
        features["a"].int64_list.value.extend(map(int, integers[n]))
        features["b" * 200].float_list.value.extend(floats[n])
        features["c"].bytes_list.value.append(packed[n].tobytes())
        features["é"].bytes_list.value.extend(text[2 * n : 2 * n + 2])
        assert record == expected.SerializeToString(deterministic=True)


def written(records, compression, step):
    file = io.BytesIO()
    writer = ShardWriter(file, compression)
    for start in range(0, len(records), step):
        some = records[start : start + step]
        writer.add_records([pa.array(some, pa.large_binary())], np.array(list(map(len, some))))
    writer.finish()
    return file.getvalue()


RECORDS = [np.random.default_rng(n).bytes(n * n) for n in range(1, 150)]


def test_a_shard_is_the_bytes_that_tensorflow_writes(tmp_path):
    with tf.io.TFRecordWriter(str(tmp_path / "shard")) as writer:
        for record in RECORDS:
            writer.write(record)
    assert written(RECORDS, "none", 7) == (tmp_path / "shard").read_bytes()


def test_a_gzip_shard_does_not_depend_on_how_it_was_fed(tmp_path):
    (tmp_path / "shard").write_bytes(written(RECORDS, "gzip", 7))
    assert (tmp_path / "shard").read_bytes() == written(RECORDS, "gzip", 200)
    assert [r.numpy() for r in tf.data.TFRecordDataset(str(tmp_path / "shard"), "GZIP")] == RECORDS
