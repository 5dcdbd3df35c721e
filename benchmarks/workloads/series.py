"""`series`: Parquet with series of 4,000 steps and one feature of 8 floats, for 96 + 24 samples."""

import io
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.workloads.workload import Workload

STEPS, WIDTH = 4000, 8
CONTEXT, HORIZON, BATCH = 96, 24, 256
ROW_BYTES = 4 * WIDTH
_SERIES_PER_GROUP = 50


def series(rows: int, shards: int | None = None) -> Workload:
    return Workload(
        name=f"series-{rows}" + (f"-in-{shards}" if shards else ""),
        rows=rows,
        values_per_row=WIDTH,
        file_name=f"series-{rows}.parquet",
        content=lambda: _content(rows // STEPS),
        job={
            "features": {"x": {"shape": [WIDTH]}},
            "sequence": {"series_by": ["series"]},
            "samples": {"context": CONTEXT, "horizon": HORIZON},
        },
        output_keys={"shard_mb": rows * ROW_BYTES / shards / 2**20} if shards else {},
    )


def read_array(path: str) -> np.ndarray:
    """`[series, steps, floats]`, as a tool that works in memory starts from."""
    file = pq.ParquetFile(path)
    array, done = np.empty((file.metadata.num_rows, WIDTH), np.float32), 0
    for batch in file.iter_batches(columns=["x"]):
        array[done : done + len(batch)] = batch["x"].flatten().to_numpy().reshape(-1, WIDTH)
        done += len(batch)
    return array.reshape(-1, STEPS, WIDTH)


def _content(count: int) -> Iterator[bytes]:
    random, sink = np.random.default_rng(0), io.BytesIO()
    schema = pa.schema({"series": pa.int64(), "x": pa.list_(pa.float32(), WIDTH)})
    with pq.ParquetWriter(sink, schema, compression="none", use_dictionary=["series"]) as writer:
        for first in range(0, count, _SERIES_PER_GROUP):
            keys = np.arange(first, min(first + _SERIES_PER_GROUP, count)).repeat(STEPS)
            values = random.standard_normal(len(keys) * WIDTH, np.float32)
            writer.write(
                pa.table([keys, pa.FixedSizeListArray.from_arrays(values, WIDTH)], schema=schema)
            )
            yield _drained(sink)
    yield _drained(sink)


def _drained(sink: io.BytesIO) -> bytes:
    content = sink.getvalue()
    sink.seek(0)
    sink.truncate()
    return content
