"""The table of a split's spans, from which a reader knows every row's series and id.

A span is consecutive rows of one series in one record, whose ids are `first_id + k*id_step`. Where
ids are too irregular for that, the record lists them, and both numbers are 0.

The file is an npz with the differences between neighbouring integers of each column, which deflate
to a byte or two for a span. Reading it needs no Arrow, whose import would delay a first batch.
"""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from beam_jobs.transforms.sequence.samples import SeriesSpans

# `continues` is 1 where a span goes on from its key's last row of an earlier day.
# `time` is that of the span's last row.
COLUMNS = ("rows", "segment", "series_id", "first_id", "id_step", "continues", "time")
Table = dict[str, np.ndarray]

_ROWS_PER_EXTRA_SPAN = 32  # a reader holds the table in memory, but only maps listed ids


def of_record(rows: Table) -> tuple[Table, bool]:
    """The spans of a record, and whether it has to list its ids.

    `rows` has the `id`, `segment`, `series_id`, `continues` and `time` of each row.
    """
    ids, segments = rows["id"], rows["segment"]
    starts_series = np.append(True, segments[1:] != segments[:-1])
    is_start = starts_series | _breaks_step(ids, starts_series)
    extra = int(np.count_nonzero(is_start) - np.count_nonzero(starts_series))
    lists_ids = extra > len(ids) // _ROWS_PER_EXTRA_SPAN
    starts = np.flatnonzero(starts_series if lists_ids else is_start)
    lasts = np.append(starts[1:], len(ids)) - 1
    first_ids = steps = np.zeros_like(starts)
    if not lists_ids:
        first_ids, steps = ids[starts], (ids[lasts] - ids[starts]) // np.maximum(lasts - starts, 1)
    table = {name: rows[name][starts] for name in ("segment", "series_id", "continues")}
    table |= {"rows": lasts + 1 - starts, "first_id": first_ids, "id_step": steps}
    return table | {"time": rows["time"][lasts]}, lists_ids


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


def join(tables: Sequence[Table], names: Sequence[str] = COLUMNS) -> Table:
    none = np.zeros(0, np.int8)
    return {name: np.concatenate([none, *(table[name] for table in tables)]) for name in names}


def narrowed(values: np.ndarray) -> np.ndarray:
    """Integers in the smallest signed type that holds them."""
    largest = max(int(values.max(initial=0)), -int(values.min(initial=0)) - 1)
    return values.astype(np.min_scalar_type(-1 - largest))


def to_bytes(table: Table, compressed: bool = True) -> bytes:
    file = io.BytesIO()
    columns: dict[str, Any] = {
        name: values if values.dtype.kind == "f" else narrowed(np.diff(values, prepend=0))
        for name, values in table.items()
    }
    (np.savez_compressed if compressed else np.savez)(file, **columns)
    return file.getvalue()


def read(content: bytes, names: Sequence[str] = COLUMNS) -> Table:
    with np.load(io.BytesIO(content)) as file:
        found = {name: file[name] for name in names}
    return {n: v if v.dtype.kind == "f" else v.cumsum(dtype=np.int64) for n, v in found.items()}


def link_days(days: Sequence[Mapping[str, Table]], time_order: Sequence[str]) -> None:
    """Renumbers `segment` in the tables of each day's splits, so that a series has one number.

    A series goes on only into the same split or a later one, so no evaluation row is ever the
    context of a training row.
    """
    names = list(dict.fromkeys([*time_order, *(name for day in days for name in day)]))
    keys = max((int(t["series_id"].max()) + 1 for day in days for t in day.values()), default=0)
    last_segments, last_splits, first = np.zeros(keys, np.int64), np.full(keys, -1), 0
    for day in days:
        count = max((int(table["segment"].max()) + 1 for table in day.values()), default=0)
        numbers = np.arange(first, first + count)
        for split, table in ((n, day[name]) for n, name in enumerate(names) if name in day):
            ids, segments = table["series_id"], table["segment"]
            earliest, before = 0 if split < len(time_order) else split, last_splits[ids]
            goes_on = (table["continues"] > 0) & (earliest <= before) & (before <= split)
            numbers[segments[goes_on]] = last_segments[ids[goes_on]]
            table["segment"] = narrowed(numbers[segments])
            last_segments[ids], last_splits[ids] = table["segment"], split
        first += count


def series_of(tables: Sequence[Table], ages: Sequence[int]) -> SeriesSpans:
    """The series in tables that are in the order of time. An age counts splits back from 0."""
    joined = join(tables, ("rows", "segment"))
    counts = [len(table["rows"]) for table in tables]
    return SeriesSpans(joined["rows"], joined["segment"], narrowed(np.array(ages)).repeat(counts))
