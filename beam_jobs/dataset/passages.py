"""The table of a split of samples: its stream as passages, which need no bytes for each row.

A passage is a run of rows within one record and one series, whose ids are `first_id + k*id_step`.
Where ids are too irregular for that, the record lists them, and both numbers are 0.
"""

from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

# `time` is of the last row, for the future of calendar features; 0 in a job that has none.
SCHEMA = pa.schema(
    pa.field(name, pa.int64(), nullable=False)
    for name in ("rows", "segment", "series_id", "first_id", "id_step", "time")
)

_ROWS_PER_EXTRA_PASSAGE = 32  # a reader holds the table in memory, but only maps listed ids


def of_record(
    ids: np.ndarray, segments: np.ndarray, series_ids: np.ndarray, times: np.ndarray | None
) -> tuple[pa.Table, bool]:
    """The passages of a record's rows, and whether the record has to list its ids."""
    starts_series = np.append(True, segments[1:] != segments[:-1])
    is_start = starts_series | _breaks_step(ids, starts_series)
    extra = np.count_nonzero(is_start) - np.count_nonzero(starts_series)
    lists_ids = extra > len(ids) // _ROWS_PER_EXTRA_PASSAGE
    starts = np.flatnonzero(starts_series if lists_ids else is_start)
    lasts = np.append(starts[1:], len(ids)) - 1
    none = np.zeros_like(starts)
    first_ids = none if lists_ids else ids[starts]
    steps = none if lists_ids else (ids[lasts] - first_ids) // np.maximum(lasts - starts, 1)
    columns = [lasts + 1 - starts, segments[starts], series_ids[starts], first_ids, steps]
    return pa.table([*columns, none if times is None else times[lasts]], SCHEMA.names), lists_ids


def _breaks_step(ids: np.ndarray, starts_series: np.ndarray) -> np.ndarray:
    """Where a run of evenly spaced ids has to start.

    >>> _breaks_step(np.array([1, 2, 3, 9, 12, 15]), np.arange(6) == 0).nonzero()[0].tolist()
    [3]
    """
    steps = np.diff(ids)
    changes = np.zeros(len(ids), bool)
    changes[2:] = steps[1:] != steps[:-1]
    # The second row of a run sets its step, and so cannot break it.
    is_surely_first = starts_series.copy()
    is_surely_first[1:] |= changes[1:] & ~(changes | starts_series)[:-1]
    changes[1:] &= ~is_surely_first[:-1]
    return changes


def write(file: IO[bytes], table: pa.Table) -> None:
    options = {"use_dictionary": False, "write_statistics": False, "store_schema": False}
    table = table.cast(SCHEMA).combine_chunks()
    pq.write_table(
        table, file, compression="zstd", column_encoding="DELTA_BINARY_PACKED", **options
    )


def read(content: bytes | np.ndarray, columns: list[str] | None = None) -> pa.Table:
    # Arrow's threads do not survive a fork.
    file = pq.ParquetFile(pa.py_buffer(content), pre_buffer=False)
    return file.read(columns, use_threads=False)
