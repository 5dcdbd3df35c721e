import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_jobs.errors import JobError


@pytest.fixture
def read_lists(read, write):
    def read_lists(values, **keys):
        lines = "".join(json.dumps({"x": value}) + "\n" for value in values)
        return read(write(lines, "a.jsonl"), {"x": keys})

    return read_lists


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv"])
def test_against_slicing(read, write, name):
    rng = random.Random(0)
    rows = [[rng.randrange(1, 99) for _ in range(rng.randrange(7))] for _ in range(200)]
    if name == "a.parquet":
        pq.write_table(pa.table({"x": rows}), path := write("", name))
    elif name == "a.csv":
        path = write("n,x\n" + "".join(f'0,"{row}"\n' for row in rows))
    else:
        path = write("".join(f'{{"x": {row}}}\n' for row in rows), name)
    result = read(path, {"x": {"max_length": 4, "dtype": "int32"}})
    assert result["x"] == [(row + [0] * 4)[:4] for row in rows] and not result.bad
    assert result["length/x"] == list(map(len, rows))


def test_items_with_a_shape(read_lists):
    result = read_lists([[[1, 2]], None, [[3, 4], [5, 6], [7, 8]], [[1, 2], [3]]], max_length=2)
    assert result.source.columns[0].shape == (2, 2) and list(result.bad) == [3]
    assert result.good("x") == [[1, 2, 0, 0], [0] * 4, [3, 4, 5, 6]]
    assert result.good("length/x") == [1, 0, 3]
    for shape in ([3], [2, 3]):
        flat = read_lists([[1, 2, 3], [1, 2]], max_length=2, shape=shape)
        assert (flat.good("x"), flat.good("length/x")) == ([[1, 2, 3, 0, 0, 0]], [1])


def test_tokens(read_lists):
    for cells in ([["a, b", "c", "d"], ["e"]], ["['a, b', 'c', 'd']", "['e']"]):
        result = read_lists(cells, max_length=2, encode="index")
        assert result["x"][0] == [b"a, b", b"c"] and result["length/x"] == [3, 1]
    assert read_lists(["the quick fox"], max_length=2, encode="index")["x"] == [[b"the", b"quick"]]


def test_only_values_that_are_kept_must_be_sound(read_lists):
    assert list(read_lists([[1, None], [1, 2, None]], max_length=2).bad) == [0]


def test_single_numbers_are_refused(read, tmp_path):
    pq.write_table(pa.table({"x": [1, 2]}), tmp_path / "a.parquet")
    with pytest.raises(JobError, match="`max_length` is for lists"):
        read(tmp_path, {"x": {"max_length": 2}})


@pytest.mark.parametrize("key", ["max_length", "shape"])
def test_an_absurd_length_is_refused_before_any_row_is_padded(read_lists, key):
    with pytest.raises(JobError, match="400,000,000 values"):
        read_lists([[1, 2]], **{key: 400_000_000})
