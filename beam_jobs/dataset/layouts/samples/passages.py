"""The table of a split of samples: its stream as passages, which need no bytes for each row.

A passage is a run of rows within one record and one series, whose ids are `first_id + k*id_step`.
Where ids are too irregular for that, the record lists them, and both numbers are 0.

The file is an npz with the differences between neighbouring values of each column, which deflate
to a byte or two for a passage. Reading it needs no Arrow, whose import would delay a first batch.
"""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

# `time` is of the last row, for the future of calendar features; 0 in a job that has none.
COLUMNS = ("rows", "segment", "series_id", "first_id", "id_step", "time")
Table = dict[str, np.ndarray]

_ROWS_PER_EXTRA_PASSAGE = 32  # a reader holds the table in memory, but only maps listed ids


def of_record(
    ids: np.ndarray, segments: np.ndarray, series_ids: np.ndarray, times: np.ndarray | None
) -> tuple[Table, bool]:
    """The passages of a record's rows, and whether the record has to list its ids."""
    starts_series = np.append(True, segments[1:] != segments[:-1])
    is_start = starts_series | _breaks_step(ids, starts_series)
    extra = int(np.count_nonzero(is_start) - np.count_nonzero(starts_series))
    lists_ids = extra > len(ids) // _ROWS_PER_EXTRA_PASSAGE
    starts = np.flatnonzero(starts_series if lists_ids else is_start)
    lasts = np.append(starts[1:], len(ids)) - 1
    none = np.zeros_like(starts)
    first_ids = none if lists_ids else ids[starts]
    steps = none if lists_ids else (ids[lasts] - first_ids) // np.maximum(lasts - starts, 1)
    columns = [lasts + 1 - starts, segments[starts], series_ids[starts], first_ids, steps]
    columns.append(none if times is None else times[lasts])
    return dict(zip(COLUMNS, columns, strict=True)), lists_ids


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


def join(tables: Sequence[Table]) -> Table:
    none = np.zeros(0, np.int64)
    return {name: np.concatenate([none, *(table[name] for table in tables)]) for name in COLUMNS}


def to_bytes(table: Table, compressed: bool = True) -> bytes:
    file, narrowed = io.BytesIO(), dict[str, Any]()
    for name, values in table.items():
        steps = np.diff(values, prepend=0)
        narrowed[name] = steps.astype(np.min_scalar_type(-1 - int(abs(steps).max(initial=0))))
    (np.savez_compressed if compressed else np.savez)(file, **narrowed)
    return file.getvalue()


def read(content: bytes, names: Sequence[str] = COLUMNS) -> Table:
    with np.load(io.BytesIO(content)) as file:
        return {name: file[name].cumsum(dtype=np.int64) for name in names}
