"""Input is reached only through a store, and never held whole."""

import gzip
import io
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_jobs import inputs, limits, storage
from beam_jobs.config import Job


def test_objects_in_a_remote_store(read, memory):
    parquet, npz = io.BytesIO(), io.BytesIO()
    pq.write_table(pa.table({"x": [4, 5]}), parquet, row_group_size=1)
    np.savez(npz, x=[6])
    contents = [b"x\n1\n2\n", gzip.compress(b'{"x": 3}'), parquet.getvalue(), npz.getvalue()]
    for number, content in enumerate(contents):
        storage.write(f"{memory}/in/part-{number}", content)
    storage.write(f"{memory}/in/_SUCCESS", b"done")
    for path in (f"{memory}/in/", f"{memory}/*/part-?"):
        assert read(path, ["x"], task_bytes=2)["x"] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.gz", "a.npz"])
def test_compressed_files_are_read_in_bounded_memory(tmp_path, name):
    rows, path = 100_000, tmp_path / name
    if name == "a.npz":
        np.savez_compressed(path, x=np.zeros((rows, 128)))
    else:
        head, line = (b"x,y\n", b'1,"%s"\n') if "csv" in name else (b"", b'{"x":1,"y":"%s"}\n')
        path.write_bytes(gzip.compress(head + line % (b"y" * 1024) * rows, 1))
    job = Job.model_validate({"input": str(path), "features": ["x"], "output": "unused"})
    files = inputs.find_files(job.input)
    source = inputs.open_source(job, files)
    (task,) = inputs.plan_tasks(source, files)
    tracemalloc.start()
    try:
        assert sum(batch.table.num_rows for batch in inputs.read_task(source, task)) == rows
        assert tracemalloc.get_traced_memory()[1] < 60 * limits.MIB  # of 100 MB in the file
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("end", ["", "\r\n", "\nlast\r\n"])
def test_a_line_that_is_longer_than_a_batch(read, write, end):
    text = "short\r\n\n" + "x" * 5000 + end
    result = read(
        write(text, "a.txt"), {"text": {"dtype": "string"}}, document="line", batch_bytes=400
    )
    assert result["text"] == text.encode().splitlines()
