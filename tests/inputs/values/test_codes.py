"""Series keys and categories are dictionaries from reading on."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_jobs import inputs
from beam_jobs.config import read_job

CODES = pa.dictionary(pa.int32(), pa.large_binary())
INDEX = {"encode": "index"}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "arrow"])
def test_missing_and_repeated_values_in_every_format(read, write, tmp_path, suffix):
    table = pa.table({"key": ["a", "b", None, "a", "-"], "kind": ["x", "-", "y", None, "x"]})
    path = tmp_path / f"d.{suffix}"
    if suffix == "parquet":
        pq.write_table(table, path, row_group_size=2)
    elif suffix == "arrow":
        coded = pa.table({name: table[name].dictionary_encode() for name in table.column_names})
        with pa.ipc.new_file(path, coded.schema) as file:
            file.write_table(coded, max_chunksize=1)
    elif suffix == "jsonl":
        write("\n".join(map(json.dumps, table.to_pylist())), path.name)
    else:
        write(table.to_pandas().to_csv(), path.name)
    result = read(path, {"kind": INDEX}, sequence={"series_by": "key"}, missing_values=["-"])
    assert result.table.schema.types == [CODES, CODES]
    assert (result.good("key/0"), result.good("kind")) == ([b"a", b"b", b"a"], [b"x", None, None])
    assert "is missing" in result.reason(2) and "is missing" in result.reason(4)


def test_values_that_are_spelled_alike_share_a_code(read, tmp_path):
    pq.write_table(pa.table({"kind": [0.0, -0.0, float("nan")]}), tmp_path / "d.parquet")
    (codes,) = read(tmp_path, {"kind": INDEX}).table["feature/kind"].chunks
    assert (codes.dictionary.to_pylist(), codes.indices.to_pylist()) == ([b"0"], [0, 0, None])


@pytest.mark.parametrize("has_steps", [False, True])
def test_a_long_value_is_not_copied_for_each_row(write, tmp_path, has_steps):
    kind, rows = "k" * 100_000, 20_000
    options = {"path": tmp_path, "steps": ["x"] * has_steps}
    if has_steps:
        write(json.dumps({"kind": kind, "x": [0] * rows}), "d.jsonl")
    else:
        kinds = pa.DictionaryArray.from_arrays(pa.array([0] * rows, pa.int32()), [kind])
        table = pa.table({"kind": kinds, "x": [0] * rows})
        pq.write_table(table, tmp_path / "d.parquet", store_schema=False)
    job = read_job({"input": options, "features": {"kind": INDEX, "x": {}}, "output": "out"})
    files = inputs.find_files(job.input)
    source = inputs.open_source(job, files)
    (task,) = inputs.plan_tasks(source, files)
    tables = [batch.table for batch in inputs.read_task(source, task)]
    assert sum(table.num_rows for table in tables) == rows
    assert sum(table.nbytes for table in tables) < 1_000_000
