"""Reads as much input as a few seconds allow, and keeps the columns that decide the layout."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import blocks, inputs, limits
from beam_jobs.blocks import ID, ORIGIN, ledger
from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs import START, Batch, InputFile, ReadTask, feature_column
from beam_jobs.job.run import Run
from beam_jobs.tools.preview.extent import estimate_rows

PATH_SPLIT = "path_split"  # the number of the entry of `input.path` that a row came from

_MOST_ROWS = 4_000_000
_MOST_BYTES = 400 * limits.MIB
_INTEGERS_MEASURED = 4096  # of each batch
_VARINT_STEPS = np.uint64(1) << np.arange(7, 64, 7, dtype=np.uint64)


@dataclass
class Reading:
    table: pa.Table = None  # the good rows, in id order
    rows: int = 0  # that were read, bad ones included
    is_whole: bool = True
    factors: list[float] = field(default_factory=list)  # all rows over those read, by PATH_SPLIT
    rejected: Counter[str | None] = field(default_factory=Counter)  # by column
    first_rejects: list[str] = field(default_factory=list)
    value_bytes: dict[str, float] = field(default_factory=dict)  # per row: text and integers
    warnings: list[str] = field(default_factory=list)

    def rows_with(self, ids: np.ndarray) -> pa.Table:
        return self.table.filter(np.isin(blocks.column(self.table, ID).to_numpy(), ids))


def varint_bytes(values: np.ndarray) -> np.ndarray:
    """
    >>> varint_bytes(np.array([0, 127, 128, -1])).tolist()
    [1, 1, 2, 10]
    """
    return np.searchsorted(_VARINT_STEPS, values.astype(np.uint64), side="right") + 1


def read_input(run: Run, files: Sequence[InputFile], seconds: float) -> Reading:
    """Each split that `input.path` names gets a share of the time, so that all are sampled."""
    collector = _Collector(run, files)
    reading, names = collector.reading, list(run.job.input.path)
    deadline = None
    for number, name in enumerate(names):
        own = [file for file in files if file.split == name]
        before, factor, share = reading.rows, 1.0, (number + 1) / len(names)
        for batch in _batches(run, own):
            # From the first batch on, since decoding an image starts by importing TensorFlow.
            deadline = deadline or time.process_time() + seconds
            is_late = time.process_time() >= deadline - seconds * (1 - share)
            if reading.rows > before and (is_late or collector.fullness > share):
                seen = reading.rows - before
                factor = max(estimate_rows(run, own), seen + batch.table.num_rows) / seen
                reading.is_whole = False
                break
            collector.add(batch, number)
        reading.factors.append(factor)
    return collector.finish()


def _batches(run: Run, files: Sequence[InputFile]) -> Iterator[Batch]:
    assert run.source
    # Not `plan_tasks`, which reads a large file to its end to find where it can be cut.
    for group in inputs.group_files(files):
        task = ReadTask((group[0].number, 0), group[0].split, group, sum(f.size for f in group))
        yield from inputs.read_task(run.source, task)


class _Collector:
    def __init__(self, run: Run, files: Sequence[InputFile]) -> None:
        self._run, self._files = run, files
        self.reading = Reading()
        self._tables: list[pa.Table] = []
        self._bytes = 0
        self._value_bytes: Counter[str] = Counter()
        self._last_file, self._file_start, self._origin = -1, 0, run.job.ids.start
        learned = [s.name for s in run.specs if s.learns_vocabulary or s.needs_moments]
        self._kept = [
            *map(feature_column, learned),
            *run.columns_named("key/"),
            *run.columns_named("order/"),
        ]

    @property
    def fullness(self) -> float:
        return max(self.reading.rows / _MOST_ROWS, self._bytes / _MOST_BYTES)

    def add(self, batch: Batch, path_split: int) -> None:
        count, start = batch.table.num_rows, self._run.job.ids.start + self.reading.rows
        if start + count >= 2**63:
            raise JobError("ids.start is too large: the last id would not fit into 64 bits.")
        ids = np.arange(start, start + count)
        opens_file = np.diff(batch.files, prepend=self._last_file) != 0
        file_starts = np.maximum.accumulate(np.where(opens_file, ids, self._file_start))
        self._last_file, self._file_start = int(batch.files[-1]), int(file_starts[-1])

        columns = {name: batch.table[name] for name in self._kept}
        columns |= {ID: ids, PATH_SPLIT: np.full(count, path_split, np.int32)}
        if self._run.has_origin:
            opens = opens_file & self._run.job.sequence.series_per_file
            if START in batch.table.column_names:
                opens |= batch.table[START].fill_null(False).to_numpy()
            columns[ORIGIN] = np.maximum.accumulate(np.where(opens, ids, self._origin))
            self._origin = int(columns[ORIGIN][-1])
        table = pa.table(columns)
        if batch.bad.num_rows:
            self._note_rejects(batch, ids - file_starts + 1)
            table = table.take(np.delete(np.arange(count), batch.bad["index"].to_numpy()))
        self._tables.append(table)
        self._bytes += table.nbytes
        self._measure(batch.table)
        self.reading.rows += count
        self.reading.warnings += (w for w in batch.warnings if w not in self.reading.warnings)

    def _note_rejects(self, batch: Batch, row_numbers: np.ndarray) -> None:
        kept = self.reading.first_rejects
        self.reading.rejected.update(batch.bad["column"].to_pylist())
        for bad in batch.bad[: ledger.REJECTS_SHOWN - len(kept)].to_pylist():
            file, row = self._files[batch.files[bad["index"]]], row_numbers[bad["index"]]
            kept.append(ledger.describe_reject(bad | {"file": file.path, "row": row}))

    def _measure(self, table: pa.Table) -> None:
        for spec in self._run.specs:
            if spec.encode or spec.loaded_dtype not in ("string", "int64"):
                continue
            values = blocks.elements(table, feature_column(spec.name))
            if spec.loaded_dtype == "string":
                self._value_bytes[spec.name] += pc.sum(pc.binary_length(values)).as_py() or 0
            else:
                some = values[:: 1 + len(values) // _INTEGERS_MEASURED].fill_null(0).to_numpy()
                self._value_bytes[spec.name] += int(varint_bytes(some).mean() * len(values))

    def finish(self) -> Reading:
        reading = self.reading
        reading.table = pa.concat_tables(self._tables).combine_chunks()
        reading.value_bytes = {n: size / reading.rows for n, size in self._value_bytes.items()}
        return reading


def check_rejects(run: Run, reading: Reading) -> None:
    count, limit = reading.rejected.total(), run.job.bad_rows
    if count > limit.allowed(round(reading.rows * max(reading.factors))):
        scope = f"{'' if reading.is_whole else 'the first '}{reading.rows:,} rows"
        raise ledger.too_many_rejects(run, count, scope, reading.first_rejects)
    if not reading.table.num_rows:
        raise DataError("The input has no rows that are not bad.")
