"""Rows that are in no file: a table, arrays, a tf.data.Dataset, or the elements of a PCollection.

They are written to Arrow files as they are, and from there on are an input like any other.
"""

import contextlib
import itertools
import os
import shutil
import sys
import tempfile
import uuid
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs import storage
from beam_jobs.config import Job
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.errors import DataError, JobError, RunError
from beam_jobs.inputs import tf_data
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats import arrow, objects
from beam_jobs.inputs.raw import BATCH_BYTES, match_names, unnest, whole
from beam_jobs.inputs.values.times import holds_times

# The `input.path` of such a job. What follows the scheme names the input in its dataset.
IN_MEMORY = "python://<data>"
COLLECTION = "beam://<PCollection>"


def is_data(given: Any) -> bool:
    """Whether the argument is data in memory rather than paths."""
    paths = given if isinstance(given, list | tuple) else [given]
    return not all(isinstance(path, str | os.PathLike) for path in paths)


def is_unordered(job: Job) -> bool:
    return job.input.path == {TRAIN: (COLLECTION,)}


def stand_in(job: Job, files: Sequence[InputFile]) -> InputFile | None:
    """What a dataset lists in place of the temporary `files`; None if they are real input."""
    (path, *_), *_ = job.input.path.values()
    if path not in (IN_MEMORY, COLLECTION):
        return None
    return InputFile(0, TRAIN, path.partition("://")[2], sum(file.size for file in files), "")


@contextlib.contextmanager
def spilled(
    data: Any,
    folder: str | None = None,
    names: Collection[str] | None = None,
    name: str = "the data",
) -> Iterator[list[InputFile]]:
    """`data` as an input file for a while.

    With `names`, only those columns have their values, and those of times, which show the order.
    """
    tables = _tables_of(data)
    if names is not None:
        tables = _only(names, tables)
    with contextlib.ExitStack() as stack:
        folder = folder or stack.enter_context(tempfile.TemporaryDirectory(prefix="beam-jobs-"))
        file = write_file(folder, _while_room(folder, tables))
        stack.callback(storage.delete, [file.path])
        with unnamed([file], name):
            yield [file]


def table_of(data: Any) -> pa.Table:
    """All of `data` at once."""
    parts = list(map(_plain, _tables_of(data)))
    return pa.concat_tables(parts).combine_chunks() if parts else pa.table({})


def _only(names: Collection[str], tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The tables with values only in the columns `names` and in those that hold times.

    The other columns become nulls, which take no room and still answer a misspelt name.
    """
    kept = None
    for table in tables:
        columns = unnest(zip(table.column_names, map(whole, _plain(table).columns), strict=True))
        if kept is None:
            stored = list(columns)
            kept = {stored[place] for place in match_names(names, stored).values()}
            kept.update(name for name in stored if holds_times(columns[name]))
        nulls = pa.nulls(table.num_rows)
        yield pa.table({name: own if name in kept else nulls for name, own in columns.items()})


def _while_room(folder: str, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Stops once the rows have taken half of the free space, as a stream may never end."""
    size = 0
    for table in tables:
        size += table.nbytes
        if storage.is_local(folder) and size > shutil.disk_usage(folder).free:
            raise RunError(
                f"The data has not ended after {size / 1e6:,.0f} MB, half of the disk's free "
                "space. If it is endless, limit it, as with take(n). Else make room, or set "
                "`output.work_dir` to a folder on a larger disk."
            )
        yield table


@contextlib.contextmanager
def unnamed(files: Sequence[InputFile], name: str) -> Iterator[None]:
    """Puts `name` in place of these temporary files in the message of an error."""
    try:
        yield
    except (JobError, DataError) as error:
        message = str(error)
        for file in files:
            message = message.replace(file.path, name)
        raise type(error)(message) from None


def write_file(folder: str, tables: Iterable[pa.Table]) -> InputFile:
    """Writes the tables as one Arrow input file.

    It has a new name each time, as a second attempt may be given other rows.
    """
    path = storage.join(folder, f"data-{uuid.uuid4().hex}.arrow")
    plain_tables = map(_plain, tables)
    first = next(plain_tables, pa.table({}))
    with storage.create(path) as file, pa.ipc.new_file(file, first.schema) as writer:
        for table in itertools.chain([first], plain_tables):
            writer.write_table(table, _rows_per_batch(table.num_rows, table.nbytes))
    info = storage.stat(path)
    assert info
    return InputFile(0, TRAIN, path, info.size, info.stamp)


def tables_of_elements(elements: Iterable[Any], names: Sequence[str] | None) -> Iterator[pa.Table]:
    """A PCollection's elements as tables. Single rows keep only `names`, if there are any."""
    rows, by_schema = [], dict[pa.Schema, list[pa.Table]]()
    for element in elements:
        if isinstance(element, pa.RecordBatch | pa.Table):
            by_schema.setdefault(element.schema, []).append(pa.table(element))
        elif isinstance(element, Mapping) or hasattr(element, "_asdict"):
            rows.append(element if isinstance(element, Mapping) else element._asdict())
        else:
            raise JobError(
                "WriteDataset takes dicts, beam.Rows, NamedTuples, RecordBatches, or the bytes "
                f"that an Example's SerializeToString gives; not {type(element).__name__}."
            )
    yield from (pa.concat_tables(tables).combine_chunks() for tables in by_schema.values())
    if rows:
        yield objects.rows_to_table(rows, names or dict.fromkeys(itertools.chain(*rows)))


def _plain(table: pa.Table) -> pa.Table:
    """The table with its dictionary columns decoded.

    A file has one dictionary for all its batches, which those of a stream need not share.
    """
    if twice := [name for name, count in Counter(table.column_names).items() if count > 1]:
        raise JobError(f"The data has the column {twice[0]!r} twice. Rename one.")
    columns = [
        pa.chunked_array(map(arrow.without_dictionaries, column.chunks or [whole(column)]))
        for column in table.columns
    ]
    return pa.table(columns, table.column_names)


def _rows_per_batch(rows: int, size: int) -> int:
    return max(rows * BATCH_BYTES // max(size, 1), 1)


def _tables_of(data: Any) -> Iterator[pa.Table]:
    pandas, tf = sys.modules.get("pandas"), sys.modules.get("tensorflow")
    if pandas and isinstance(data, pandas.DataFrame):
        return _sliced(_columns_of_frame(data))
    if isinstance(data, Mapping):
        return _sliced(data.items())
    if tf and isinstance(data, tf.data.Dataset):
        return tf_data.tables_of(data)
    if hasattr(data, "__arrow_c_stream__"):
        with contextlib.suppress(pa.ArrowInvalid):  # of a stream of values, and not of rows
            return map(pa.table, pa.RecordBatchReader.from_stream(data))
    raise JobError(
        "Rows come as a pandas DataFrame, an Arrow table, a dict of arrays or a tf.data.Dataset of "
        f"dicts, not {type(data).__name__}. Give its columns names, as in {{'x': values}}."
    )


def _columns_of_frame(frame: Any) -> Iterator[tuple[Any, Any]]:
    """The named columns of a DataFrame, with the levels of its index that have names or hold times.

    A Period becomes its start.
    """
    import pandas as pd

    named = []
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        is_time = isinstance(level, pd.DatetimeIndex | pd.PeriodIndex)
        name = "index" if level.name is None and is_time else level.name
        if name is not None and name not in frame:
            named.append((name, level))
    for name, values in [*named, *frame.items()]:
        if isinstance(values.dtype, pd.PeriodDtype):
            values = pd.PeriodIndex(values).to_timestamp()
        yield ".".join(map(str, name)) if isinstance(name, tuple) else name, values


def _sliced(named: Iterable[tuple[Any, Any]]) -> Iterator[pa.Table]:
    """Named columns as tables of a few rows each.

    In this way an array mapped from disk need not fit into memory.
    """
    names, columns = list[str](), list[Any]()
    for name, values in _leaves(named):
        names.append(name)
        columns.append(_column(name, values))
    lengths = dict(zip(map(len, columns), names, strict=True))
    if len(lengths) > 1:
        listed = ", ".join(f"{name!r} has {rows:,}" for rows, name in lengths.items())
        raise JobError(f"The columns of the data differ in their rows: {listed}.")
    rows = max(lengths, default=0)
    step = _rows_per_batch(rows, sum(values.nbytes for values in columns))
    for start in range(0, rows, step):
        parts = [values[start : start + step] for values in columns]
        yield pa.table(
            [objects.from_numpy(p) if isinstance(p, np.ndarray) else p for p in parts], names
        )


def _leaves(named: Iterable[tuple[Any, Any]], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, values in named:
        if isinstance(values, Mapping):
            yield from _leaves(values.items(), f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", values


def _column(name: str, values: Any) -> np.ndarray | pa.Array | pa.ChunkedArray:
    """A column as Arrow values, or as a NumPy array whose every slice makes the same Arrow type."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "row_splits"):
        return tf_data.to_arrow(values)
    is_pandas = type(values).__module__.startswith("pandas")
    if hasattr(values, "__arrow_c_stream__") and not is_pandas:  # NumPy has no integers with nulls
        return pa.chunked_array(values)
    if hasattr(values, "__array__") and not is_pandas and not np.ma.isMaskedArray(values):
        values = np.asarray(values)
        if values.ndim and values.dtype.kind in "biufSUM" and all(values.shape[1:]):
            return values
    is_sequence = isinstance(values, list | tuple | range) or getattr(values, "ndim", 0) > 0
    if not is_sequence:
        raise JobError(f"The column {name!r} of the data is no array or list with a value per row.")
    # Arrow fails on mixed types and 2-D cells. After a date, it drops the time of each datetime.
    with contextlib.suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        if not arrow.holds((inferred := pa.array(values)).type, pa.date32()):
            return inferred
    return objects.to_array(values.tolist() if np.ma.isMaskedArray(values) else list(values))
