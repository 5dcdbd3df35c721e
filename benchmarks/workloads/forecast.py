"""`forecast`: hourly series interleaved by time, each row with eight floats and a category."""

import datetime
from collections.abc import Iterator
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.workloads import text
from benchmarks.workloads.workload import Workload

Format = Literal["csv", "parquet"]

NUMBERS = [f"x{number}" for number in range(8)]
VALUE_BYTES = 4 * len(NUMBERS) + 1  # of one row: its floats, and the index of its category
_MOST_SERIES = 2_000
_LEAST_HOURS = 200
_CATEGORIES = 50
_START = datetime.datetime(2024, 1, 1)
_CHUNK_ROWS = 1 << 17


def forecast(rows: int, format: Format) -> Workload:
    features = {name: {"scale": "z_score", "scale_by": "series"} for name in NUMBERS}
    return Workload(
        name=f"forecast-{format}-{rows}",
        rows=rows,
        values_per_row=len(NUMBERS) + 3,
        file_name=f"forecast-{rows}.{format}",
        content=lambda: (_csv if format == "csv" else _parquet)(rows),
        job={
            "features": {**features, "category": {"encode": "index"}},
            "sequence": {"series_by": ["key"], "order_by": ["time"]},
            "split": {"by": "time", "starts": {"eval": eval_start(rows).isoformat()}},
            "samples": {"context": 96, "horizon": 24},
        },
    )


def eval_start(rows: int) -> datetime.datetime:
    return _START + datetime.timedelta(hours=rows // _series(rows) * 4 // 5)


def _series(rows: int) -> int:
    return min(_MOST_SERIES, rows // _LEAST_HOURS)


def _tables(rows: int) -> Iterator[pa.Table]:
    random, series = np.random.default_rng(0), _series(rows)
    keys = pa.array([f"site_{number:04}" for number in range(series)])
    categories = pa.array([f"kind_{number:02}" for number in range(_CATEGORIES)])
    levels = random.uniform(0, 50, (len(NUMBERS), series))
    for start in range(0, rows, _CHUNK_ROWS):
        hours, owners = np.divmod(np.arange(start, min(start + _CHUNK_ROWS, rows)), series)
        values = levels[:, owners] + random.normal(0, 5, (len(NUMBERS), len(owners)))
        yield pa.table(
            {
                "key": keys.take(owners),
                "time": np.datetime64(_START, "us") + hours.astype("timedelta64[h]"),
                **dict(zip(NUMBERS, values.round(4).astype(np.float32), strict=True)),
                "category": categories.take(random.integers(_CATEGORIES, size=len(owners))),
            }
        )


def _csv(rows: int) -> Iterator[bytes | memoryview]:
    yield text.header(["key", "time", *NUMBERS, "category"])
    for table in _tables(rows):
        columns = [column.chunk(0) for column in table.columns]
        times = columns[1].dictionary_encode()
        spelled = [time.isoformat() for time in times.dictionary.to_pylist()]
        columns[1] = pa.array(spelled).take(times.indices)
        yield text.lines([column.cast(pa.string()) for column in columns])


def _parquet(rows: int) -> Iterator[bytes | memoryview]:
    file, schema = pa.BufferOutputStream(), next(_tables(rows)).schema
    with pq.ParquetWriter(file, schema, use_dictionary=["key", "time", "category"]) as writer:
        for table in _tables(rows):
            writer.write_table(table)
    yield memoryview(file.getvalue())
