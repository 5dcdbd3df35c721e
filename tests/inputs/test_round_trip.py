"""Any table, written by another library in any form, reads back equal for any task size."""

import csv
import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

FEATURES = {
    "n": {"dtype": "int64"},
    "x": {"fill": "0"},
    "text": {"dtype": "string"},
    "flag": {"dtype": "bool"},
}
TEXTS = st.text(st.sampled_from("ab1 ,;\t|\"'\n\r\\{}.é€#"), min_size=1, max_size=8)
ROWS = st.fixed_dictionaries(
    {
        "n": st.integers(-(2**63), 2**63 - 1),
        "x": st.none() | st.floats(width=32, allow_nan=False),
        "text": TEXTS,
        "flag": st.booleans(),
    }
)


def write_csv(path, rows, draw):
    delimiter = draw(st.sampled_from(",;\t|"))
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    end = draw(st.sampled_from(["\r\n", "\n"]))
    if end == "\n" and any("\r" in row["text"] for row in rows):
        quoting = csv.QUOTE_ALL  # the csv module would leave a carriage return bare
    text = io.StringIO()
    names = draw(st.permutations(list(FEATURES)))
    writer = csv.DictWriter(text, names, delimiter=delimiter, quoting=quoting, lineterminator=end)
    writer.writeheader()
    writer.writerows(rows)
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
    path.write_bytes(text.getvalue().encode(encoding))


def write_jsonl(path, rows, draw):
    is_ascii = draw(st.booleans())
    path.write_bytes("\n".join(json.dumps(row, ensure_ascii=is_ascii) for row in rows).encode())


def write_parquet(path, rows, draw):
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=draw(st.integers(5, 50)))


def write_npz(path, rows, draw):
    arrays = {name: [row[name] for row in rows] for name in FEATURES}
    with open(path, "wb") as file:
        save = draw(st.sampled_from([np.savez, np.savez_compressed]))
        save(file, **arrays | {"x": np.array(arrays["x"], float)})


def write_tfrecord(path, rows, draw):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            example = tf.train.Example()
            fields = example.features.feature
            fields["n"].int64_list.value.append(row["n"])
            fields["x"].float_list.value.extend([] if row["x"] is None else [row["x"]])
            fields["text"].bytes_list.value.append(row["text"].encode())
            fields["flag"].int64_list.value.append(int(row["flag"]))
            writer.write(example.SerializeToString())


@pytest.mark.parametrize(
    "write", [write_csv, write_jsonl, write_parquet, write_npz, write_tfrecord]
)
@settings(max_examples=60)
@given(
    tables=st.lists(st.lists(ROWS, min_size=1, max_size=6), min_size=1, max_size=3), data=st.data()
)
def test_round_trip(read, tmp_path_factory, write, tables, data):
    folder = tmp_path_factory.mktemp("tables")
    tables[0] = tables[0] * data.draw(st.sampled_from([1, 1, 20]))
    for number, rows in enumerate(tables):
        path = folder / f"part-{number}"
        write(path, rows, data.draw)
        if data.draw(st.integers(0, 3)) == 3:
            path.write_bytes(gzip.compress(path.read_bytes()))
    sizes = st.none() | st.integers(60, 2000)
    result = read(folder, FEATURES, task_bytes=data.draw(sizes), batch_bytes=data.draw(sizes))
    assert not result.bad
    assert result.files == [number for number, rows in enumerate(tables) for _ in rows]
    expected = [row | {"text": row["text"].encode()} for rows in tables for row in rows]
    assert {name: result[name] for name in FEATURES} == {
        name: [row[name] for row in expected] for name in FEATURES
    }
