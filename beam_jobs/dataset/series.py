"""series.arrow: the key of each series. Row n is that of `series_id` n.

It has a binary column for each of `series_by`. Without a key it has rows but no columns.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs import storage
from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.sequence import ordering

FILE_NAME = "series.arrow"


def keyless(count: int) -> pa.Table:
    return pa.table({"none": pa.nulls(count)}).select([])


def write_series(path: str, keys: pa.Table) -> None:
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with (
        storage.create(path, durable=True) as file,  # a resumed run takes it over unchecked
        pa.ipc.new_file(file, keys.schema, options=options) as writer,
    ):
        writer.write_table(keys)


def read_series(path: str) -> pa.Table:
    return parse(storage.read(path))


def parse(content: bytes) -> pa.Table:
    # Arrow's threads do not survive a fork.
    return pa.ipc.open_file(content, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


def select(keys: pa.Table, series_ids: np.ndarray) -> pa.Table:
    return keys.take(series_ids) if keys.num_columns else keyless(len(series_ids))


def key_values(keys: pa.Table, series_ids: np.ndarray) -> list[tuple[Any, ...]]:
    r"""The keys as the serving model takes them: as text, or as bytes if they are no UTF-8.

    >>> key_values(pa.table({"city": [b"Bonn", bytes([200])]}), np.array([0, 1]))
    [('Bonn',), (b'\xc8',)]
    """
    columns = [column.take(series_ids).to_pylist() for column in keys.columns]
    return [tuple(_text_or_bytes(column[n]) for column in columns) for n in range(len(series_ids))]


def _text_or_bytes(key: bytes) -> str | bytes:
    try:
        return key.decode()
    except UnicodeDecodeError:
        return key


def unite(tables: Sequence[pa.Table]) -> tuple[pa.Table, list[np.ndarray]]:
    """Each key once, in the order of first sight, and for each table the new ids of its rows.

    >>> keys, ids = unite([pa.table({"k": [b"b", b"c"]}), pa.table({"k": [b"a", b"b"]})])
    >>> keys["k"].to_pylist(), [each.tolist() for each in ids]
    ([b'b', b'c', b'a'], [[0, 1], [2, 0]])
    """
    starts = offsets([table.num_rows for table in tables])
    tables = [table for table in tables if table.num_rows] or tables  # an empty day has no columns
    if not tables[0].num_columns:
        return keyless(starts[-1]), np.split(np.arange(starts[-1]), starts[1:-1])
    keys = pa.concat_tables(table.rename_columns(tables[0].column_names) for table in tables)
    _, firsts, which = np.unique(ordering.order_codes(keys), return_index=True, return_inverse=True)
    kept = np.sort(firsts)
    return keys.take(kept), np.split(np.searchsorted(kept, firsts)[which], starts[1:-1])
