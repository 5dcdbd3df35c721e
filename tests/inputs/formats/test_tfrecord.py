import gzip
import random
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf

from beam_jobs import limits
from beam_jobs.errors import DataError, JobError

INTEGER = {"dtype": "int64"}


def feature(values):
    if values is None:
        return tf.train.Feature()
    kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(values[0])]
    return tf.train.Feature(**{kind: {"value": values}})


def example(**features):
    fields = {name: feature(values) for name, values in features.items()}
    return tf.train.Example(features={"feature": fields}).SerializeToString()


def sequence(context, **lists):
    return tf.train.SequenceExample(
        context={"feature": {name: feature(values) for name, values in context.items()}},
        feature_lists={
            "feature_list": {
                name: {"feature": list(map(feature, steps))} for name, steps in lists.items()
            }
        },
    ).SerializeToString()


@pytest.fixture
def records(tmp_path):
    def records(contents, name="data.tfrecord", compression=""):
        with tf.io.TFRecordWriter(str(tmp_path / name), compression) as writer:
            for content in contents:
                writer.write(content)
        return tmp_path / name

    return records


def numbered(count):
    return [example(x=[n], padding=[b"-" * (n % 7)]) for n in range(count)]


def test_plain_compressed_and_empty_files_in_one_glob(read, records, write, tmp_path):
    records([], "part-0")
    records(numbered(2), "part-1")
    records(numbered(3), "part-2", "GZIP")
    records([], "part-3", "GZIP")
    records(numbered(1), "part-4", "ZLIB")
    write("", "_SUCCESS")
    result = read(tmp_path / "*", {"x": INTEGER})
    assert (result["x"], result.files) == ([0, 1, 0, 1, 2, 0], [1, 1, 2, 2, 2, 4])


@pytest.mark.parametrize("level", [1, 3, 6, 9])
def test_zlib_of_any_level(read, records, write, level):
    path = write(zlib.compress(records(numbered(2)).read_bytes(), level), "part-0")
    assert read(path, ["x"])["x"] == [0, 1]


def test_a_length_that_looks_like_gzip(read, records):
    size = 0x088B1F
    record = next(
        r for n in range(size - 60, size) if len(r := example(x=[1], p=[bytes(n)])) == size
    )
    assert read(records([record]), ["x"])["x"] == [1]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_a_cut_file_names_the_record(read, records, compression):
    path = records(numbered(5), compression=compression)
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(DataError, match=r"data.tfrecord.*record [56]"):
        read(path, ["x"])


@pytest.mark.parametrize("name", ["data.tfrecord", "data-00000-of-00001"])
def test_every_flipped_byte_is_found(read, records, name):
    contents = numbered(3)
    path = records(contents, name)
    data = path.read_bytes()
    owners = [n + 1 for n, content in enumerate(contents) for _ in range(len(content) + 16)]
    for place, owner in enumerate(owners):
        path.write_bytes(data[:place] + bytes([data[place] ^ 0x41]) + data[place + 1 :])
        with pytest.raises(DataError, match=f"{name}, record {owner}:"):
            read(path, ["x"])


def test_fuzzed_framing_is_never_a_wrong_success(read, records, write):
    chance = random.Random(0)
    data = records(numbered(20)).read_bytes()
    refusals = 0
    for _ in range(400):
        damaged = bytearray(chance.choice([bytes, gzip.compress, zlib.compress])(data))
        at = chance.randrange(len(damaged))
        damaged[at : at + chance.choice([0, 1, 8, 30])] = chance.randbytes(chance.choice([0, 1, 8]))
        try:
            result = read(
                write(bytes(damaged), "a.tfrecord"), ["x"], task_bytes=chance.choice([99, 0])
            )
        except DataError:
            refusals += 1
        else:
            assert result["x"] == list(range(20))
    assert refusals > 300


def test_records_inside_records_do_not_mislead_the_split(read, records):
    inner = records(numbered(9), "inner").read_bytes()
    result = read(records([example(x=[n], blob=[inner]) for n in range(9)]), ["x"], task_bytes=300)
    assert len(result.tasks) == 9 and result["x"] == list(range(9))


def test_absent_features_are_missing(read, records):
    path = records([example(), example(x=None), example(x=[1.5], v=[1, 2]), example(x=[2], v=[3])])
    result = read(path, {"x": {"fill": "0"}, "v": {"fill": "0"}})
    assert result["x"] == [None, None, 1.5, 2]
    assert result.good("v") == [[None, None], [None, None], [1, 2]]
    assert result.reason(3).startswith("has 1 value, not 2; see `shape`")


def test_a_record_that_is_no_example(read, records):
    result = read(records([*numbered(30), b"\xff\xff", *numbered(2)]), ["x"], task_bytes=200)
    assert result.good("x") == [*range(30), 0, 1]
    assert result.reason(30) == "record 31 is not a tf.train.Example"
    with pytest.raises(DataError, match="record 1 is not a tf.train.Example"):
        read(records([b"\xff\xff"]), ["x"])


def test_raw_bytes(read, records):
    floats = np.arange(4, dtype="<f4")
    path = records([example(b=[bytes([1, 2, 3, 4])], f=[floats.tobytes()]), example(b=[b"x"])])
    raw = {"decode": "raw", "shape": [2, 2]}
    result = read(
        path, {"b": raw, "f": raw, "g": {"from": "f", "decode": "raw", "dtype": "float32"}}
    )
    assert [column.packed_dtype for column in result.source.columns] == ["uint8"] + ["float32"] * 2
    assert result.good("b") == [[1, 2, 3, 4]]
    assert result.good("f") == result.good("g") == [[0, 1, 2, 3]]
    assert result.bad[1]["value"] == "1 bytes"
    assert "`decode`" in read(path, {"b": {"shape": [4]}}).reason(0)
    with pytest.raises(JobError, match="`decode` needs bytes"):
        read(records(numbered(1)), {"x": raw})


def test_a_sequence_example_is_a_series_of_steps(read, records):
    path = records(
        [
            sequence({"who": [b"a"]}, v=[[1.0, 2.0], [3.0, 4.0]], n=[[1], [2]]),
            sequence({"who": [b"nobody"]}),
            sequence({"who": [b"b"]}, v=[[5.0], [7.0, 8.0], [9.0, 9.0]], n=[[3], [4]]),
        ]
    )
    result = read(path, {"who": {"encode": "index"}, "v": {}, "n": INTEGER}, task_bytes=50)
    assert result["who"] == [b"a", b"a", b"b", b"b", b"b"]
    assert result["start"] == [True, False, True, False, False]
    assert result.good("v") == [[1, 2], [3, 4], [7, 8]]
    assert [result.bad[row]["column"] for row in (2, 4)] == ["v", "n"]
    assert read(path, ["n"], sequence={"series_by": "who"}).table.column_names == [
        "feature/n",
        "key/0",
    ]


def test_the_limit_on_a_record(read, records, write):
    length = struct.pack("<Q", limits.INPUT_RECORD_BYTES + 1)
    checksum = records([length]).read_bytes()[-4:]
    with pytest.raises(DataError, match="record 1: it has 268,435,457 bytes; the limit is 256 MiB"):
        read(write(length + checksum + bytes(99), "a.tfrecord"), ["x"])


def test_tfds_splits_are_not_read_as_one(read, records, write, tmp_path):
    write("{}", "dataset_info.json")
    for split in ("train", "test"):
        records(numbered(2), f"toy-{split}.tfrecord-00000-of-00001")
    with pytest.raises(JobError, match="holds the splits train, test"):
        read(tmp_path, ["x"])
    assert len(read(tmp_path / "toy-train.*", ["x"])["x"]) == 2
