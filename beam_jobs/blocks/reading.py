"""Turns typed batches, from files or from a PCollection, into blocks of good and of bad rows."""

import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import blocks, inputs
from beam_jobs.blocks import ID, ORIGIN, Block, keys
from beam_jobs.blocks.last_rows import late_rows_of, with_late_rows_bad
from beam_jobs.blocks.sorting import SequenceOrder, with_sample
from beam_jobs.config import Job
from beam_jobs.dataset.sources import content_hash
from beam_jobs.inputs import START, Batch, ReadTask, Source, feature_column, is_unordered
from beam_jobs.inputs.columns import END
from beam_jobs.inputs.rows import loss_column
from beam_jobs.inputs.values.rounding import Rounding, merged
from beam_jobs.job.run import Run
from beam_jobs.job.work import PickledOnce, WorkFolder
from beam_jobs.transforms.arrays import hashing
from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.arrays.text import byte_lengths
from beam_jobs.transforms.rows import tables
from beam_jobs.transforms.rows.carry import LateRows
from beam_jobs.transforms.sequence import ordering

STAGE = "read"
IS_KEPT = "is_kept"


@dataclass(frozen=True)
class Reading(PickledOnce):
    """What reading needs to know of the job."""

    source: Source
    splits: tuple[str, ...]  # those that `input.path` names
    series_per_file: bool
    has_origin: bool
    order: SequenceOrder | None
    most_bad_rows: int | None  # None if it is a share of rows that are yet to be counted
    loss_column: str | None = None  # of the feature that stores the `loss` of `input.tokenize`
    text_features: tuple[str, ...] = ()
    late: LateRows | None = None

    @classmethod
    def of(cls, run: Run) -> "Reading":
        assert run.source
        job = run.job
        return cls(
            source=run.source.for_throughput(),
            splits=job.input.split_names,
            series_per_file=job.sequence.series_per_file,
            has_origin=run.has_origin,
            order=SequenceOrder(has_ids=not is_unordered(job)) if run.has_sort_keys else None,
            most_bad_rows=None if job.bad_rows.is_fraction else int(job.bad_rows.max),
            text_features=tuple(s.name for s in run.specs if s.loaded_dtype == "string"),
            loss_column=loss_column(job, run.source.columns),
            late=late_rows_of(run),
        )


@dataclass(frozen=True, slots=True)
class FileRows:
    number: int
    rows: int  # that have taken an id: with `input.steps`, the steps
    source_rows: int
    sha256: str | None = None


@dataclass(frozen=True, slots=True)
class ReadResult:
    """What one task has read. Its rows are numbered from 0 until all tasks' rows are counted."""

    key: tuple[int, ...]  # sorts the tasks into input order
    files: tuple[FileRows, ...]
    blocks: tuple[Block, ...]
    last_origin: int  # the row that starts its last series; -1 if that starts earlier
    rejects: tuple[Block, ...]  # a row for each, whose `id` is its number among the source rows
    step_starts: tuple[Block, ...]  # with steps, the first `id` of each source row, and `IS_KEPT`
    left_out: Counter[str]  # the `rejected` and `filtered` ids; `unwanted` and `empty` source rows
    first_empty: int | None  # its number among the source rows
    text_bytes: dict[str, int]
    loss_tokens: int | None
    warnings: tuple[str, ...]
    roundings: tuple[Rounding, ...]
    is_complete: bool  # false if it gave up over its bad rows

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    @property
    def source_rows(self) -> int:
        return sum(file.source_rows for file in self.files)


def read_rows(work: WorkFolder, task: ReadTask, reading: Reading) -> ReadResult:
    starts_file = task.key[1] == 0
    writer = RowWriter(work, reading, task.key, reading.splits.index(task.split), starts_file)
    for batch in inputs.read_task(reading.source, task):
        writer.add(batch)
        work.advance(STAGE, 0)
        if writer.is_past_limit:
            return writer.finish({}, is_complete=False)
    return writer.finish(
        {f.number: content_hash(f.path, f.size) for f in task.files if starts_file}
    )


def rows_in_memory(job: Job, source: Source, batches: Iterable[Batch]) -> pa.Table | None:
    """The good rows of a whole input in order, with ids from 0, if there are any."""
    has_flags = any(column.name.startswith((START, END)) for column in source.columns)
    has_origin = has_flags or job.sequence.series_per_file
    reading = Reading(source, (), job.sequence.series_per_file, has_origin, None, None)
    # No block ever fills, so nothing is written.
    writer = RowWriter(WorkFolder("", block_bytes=sys.maxsize), reading, (0, 0), 0, True)
    for batch in batches:
        writer.add(batch)
    if (table := writer.held()) is None or not (job.sequence.series_by or job.sequence.order_by):
        return table
    return SequenceOrder().for_table(table).sort(table)


class RowWriter:
    """Takes the batches of one task, and counts what becomes of their rows."""

    def __init__(
        self,
        work: WorkFolder,
        reading: Reading,
        key: tuple[int, ...],
        split: int,
        starts_file: bool,
    ) -> None:
        self._reading, self._key = reading, key
        self._rows = self._source_rows = self._bad_rows = 0
        self._is_torn = False
        self._last_file = -1 if starts_file else key[0]
        self._last_origin = -1
        self._file_rows: Counter[int] = Counter()
        self._file_source_rows: Counter[int] = Counter()
        self._left_out: Counter[str] = Counter()
        self._first_empty: int | None = None
        self._text_bytes: Counter[str] = Counter()
        self._loss_tokens = 0
        self._warnings: dict[str, None] = {}
        self._roundings: tuple[Rounding, ...] = ()
        self._good = _BlockBuffer(work, STAGE, split, key, reading.order)
        self._bad = _BlockBuffer(work, "rejected", split, key)
        self._step_starts = _BlockBuffer(work, "steps", split, key)

    @property
    def is_past_limit(self) -> bool:
        """Whether the job must fail whatever the other tasks read."""
        limit = self._reading.most_bad_rows
        return self._is_torn or (limit is not None and self._bad_rows > limit)

    def add(self, batch: Batch) -> None:
        self._warnings |= dict.fromkeys(batch.warnings)
        self._roundings = merged(self._roundings + batch.roundings)
        count = len(batch.files)
        if not count:
            return
        steps = np.ones(count, np.int64) if batch.steps is None else batch.steps
        bounds = offsets(steps)
        if self._reading.late:
            batch = with_late_rows_bad(self._reading.late, batch, bounds)
        is_bad = np.zeros(count, bool)
        is_bad[batch.bad["index"].to_numpy()] = True

        table, is_kept = batch.table, ~(is_bad | batch.filtered)
        runs = self._runs(batch, bounds, is_bad, is_kept)
        if flags := [name for name in table.column_names if name.startswith((START, END))]:
            table = table.drop_columns(flags)
        if batch.steps is not None and tables.has(table, "order/0"):
            table = table.append_column(tables.SOURCE_ROW, self._source_row_marks(batch, steps))
        if not is_kept.all():
            self._set_aside(batch, steps, is_bad)
            table = table.filter(np.repeat(is_kept, steps))
        if batch.steps is not None and not batch.continues:
            self._note_steps(bounds, is_kept, (steps == 0) & ~batch.filtered)
        if table.num_rows and self._reading.loss_column:
            self._loss_tokens += blocks.column(table, self._reading.loss_column).true_count
        if table.num_rows:
            self._good.add(self._with_keys_and_text_noted(table), runs)
        self._count(batch, bounds)

    def held(self) -> pa.Table | None:
        """The good rows that are in no block yet."""
        return self._good.held()

    def finish(self, file_sha256: dict[int, str | None], is_complete: bool = True) -> ReadResult:
        return ReadResult(
            key=self._key,
            files=tuple(
                FileRows(n, self._file_rows[n], self._file_source_rows[n], file_sha256.get(n))
                for n in sorted({*self._file_rows, *file_sha256})
            ),
            blocks=self._good.finish(),
            last_origin=self._last_origin,
            rejects=self._bad.finish(),
            step_starts=self._step_starts.finish(),
            left_out=self._left_out,
            first_empty=self._first_empty,
            text_bytes=dict(self._text_bytes),
            loss_tokens=self._loss_tokens if self._reading.loss_column else None,
            warnings=tuple(self._warnings),
            roundings=self._roundings,
            is_complete=is_complete,
        )

    def _runs(
        self, batch: Batch, bounds: np.ndarray, is_bad: np.ndarray, is_kept: np.ndarray
    ) -> pa.Table:
        """The runs of kept rows whose ids count up within one series."""
        starts = self._series_starts(batch, bounds, is_bad)
        origins = np.append(self._last_origin, self._rows + starts)
        self._last_origin = int(origins[-1])
        changes = bounds[1 + np.flatnonzero(is_kept[1:] != is_kept[:-1])]
        edges = np.unique(np.concatenate([[0], starts, changes, bounds[-1:]]))
        firsts = edges[:-1]
        runs = {"rows": np.diff(edges), ID: self._rows + firsts}
        if self._reading.has_origin:
            runs[ORIGIN] = origins[starts.searchsorted(firsts, "right")]
        return pa.table(runs).filter(is_kept[bounds.searchsorted(firsts, "right") - 1])

    def _series_starts(self, batch: Batch, bounds: np.ndarray, is_bad: np.ndarray) -> np.ndarray:
        """Where flags or files start a series in the batch.

        All rows count, so that a series still starts where its first row is left out.
        """
        starts = np.zeros(0, np.int64)
        for name in (name for name in batch.table.column_names if name.startswith((START, END))):
            flags = blocks.column(batch.table, name)
            if flags.null_count:
                # An unreadable flag may have been set. A needless cut harms less than a merge.
                flags = pc.coalesce(flags, pa.array(np.repeat(is_bad, np.diff(bounds))))
            flagged = np.flatnonzero(flags.to_numpy(zero_copy_only=False))
            starts = np.union1d(starts, flagged + (name != START))
        if self._reading.series_per_file:
            opens_file = np.diff(batch.files, prepend=self._last_file) != 0
            starts = np.union1d(starts, bounds[:-1][opens_file])
            self._last_file = int(batch.files[-1])
        return starts

    def _source_row_marks(self, batch: Batch, steps: np.ndarray) -> pa.Array:
        """A mark that is equal in the steps of one source row, whose number is not yet known."""
        numbers = self._source_rows - batch.continues + np.arange(len(steps))
        task = hashing.mix(hashing.mix(np.array(self._key[:1])) + np.uint64(self._key[-1]))
        return pa.array((task.view(np.int64) + numbers).repeat(steps))

    def _set_aside(self, batch: Batch, steps: np.ndarray, is_bad: np.ndarray) -> None:
        self._left_out.update(
            rejected=int(steps[is_bad].sum()),
            filtered=int(steps[batch.filtered].sum()),
            unwanted=int(batch.filtered.sum()),
        )
        if batch.bad.num_rows:
            self._bad_rows += batch.bad.num_rows
            self._is_torn |= batch.continues or batch.is_unfinished
            numbers = self._source_rows - batch.continues + np.flatnonzero(is_bad)
            bad = batch.bad.drop_columns("index").append_column(ID, pa.array(numbers))
            if batch.steps is not None:
                bad = bad.append_column("steps", pa.array(steps[is_bad]))
            self._bad.add(bad)

    def _note_steps(self, bounds: np.ndarray, is_kept: np.ndarray, is_empty: np.ndarray) -> None:
        self._step_starts.add(pa.table({ID: self._rows + bounds[:-1], IS_KEPT: is_kept}))
        self._left_out.update(empty=int(is_empty.sum()))
        if self._first_empty is None and is_empty.any():
            self._first_empty = self._source_rows + int(is_empty.argmax())

    def _count(self, batch: Batch, bounds: np.ndarray) -> None:
        edges = np.flatnonzero(np.diff(batch.files, prepend=-1, append=-1))
        files = batch.files[edges[:-1]].tolist()
        self._file_rows.update(dict(zip(files, np.diff(bounds[edges]).tolist(), strict=True)))
        self._rows += int(bounds[-1])
        if not batch.continues:
            self._file_source_rows.update(dict(zip(files, np.diff(edges).tolist(), strict=True)))
            self._source_rows += len(batch.files)

    def _with_keys_and_text_noted(self, table: pa.Table) -> pa.Table:
        for number, name in enumerate(table.column_names):
            if name.startswith("key/"):
                table = table.set_column(number, name, keys.canonical(blocks.column(table, name)))
        for name in self._reading.text_features:
            if not tables.has(table, feature_column(name)):  # a join brings it
                continue
            text = blocks.elements(table, feature_column(name))
            self._text_bytes[name] += int(byte_lengths(text).sum())
        return table


class _BlockBuffer:
    """Collects tables into blocks. With an `order` it sorts each, which spares the sort a copy."""

    def __init__(
        self,
        work: WorkFolder,
        stage: str,
        split: int,
        key: tuple[int, ...],
        order: SequenceOrder | None = None,
    ) -> None:
        self._work, self._stage, self._split, self._key = work, stage, split, key
        self._order = order
        self._tables: list[pa.Table] = []
        self._runs: list[pa.Table] = []
        self._size = 0  # once the rows are read back
        self._blocks: list[Block] = []

    def add(self, table: pa.Table, runs: pa.Table | None = None) -> None:
        self._tables.append(table)
        self._size += table.nbytes
        if runs is not None:
            self._runs.append(runs)
            self._size += 8 * (runs.num_columns - 1) * table.num_rows
        if self._size >= self._work.block_bytes:
            self._flush()

    def finish(self) -> tuple[Block, ...]:
        self._flush()
        return tuple(self._blocks)

    def held(self) -> pa.Table | None:
        if not self._tables:
            return None
        table = pa.concat_tables(self._tables).combine_chunks()
        return blocks.without_runs(_with_runs(table, pa.concat_tables(self._runs), 0))

    def _flush(self) -> None:
        if not self._tables:
            return
        table = pa.concat_tables(self._tables)
        count = max(1, self._size // self._work.block_bytes)
        step = -(-table.num_rows // count)
        for start in range(0, table.num_rows, step):
            part = table.slice(start, step)
            if self._runs:
                part = _with_runs(part, pa.concat_tables(self._runs), start)
            size = self._size * part.num_rows // table.num_rows
            self._blocks.append(replace(self._write(part.combine_chunks()), size=max(size, 1)))
        self._tables, self._runs, self._size = [], [], 0

    def _write(self, table: pa.Table) -> Block:
        name = (self._stage, self._split, (*self._key, len(self._blocks)))
        if self._order is None:
            return blocks.write_block(self._work, *name, table)
        order, whole = self._order.for_table(table), blocks.without_runs(table)
        places = ordering.sorting_order(order.keys(whole))
        if (places[1:] < places[:-1]).any():
            table = whole = whole.take(places)
        return with_sample(self._work, blocks.write_block(self._work, *name, table), whole, order)


def _with_runs(part: pa.Table, runs: pa.Table, start: int) -> pa.Table:
    """Adds ids and origins as `BlockReader` takes them. In full, they would outweigh a token."""
    bounds = offsets(runs["rows"].to_numpy(), -start)
    own = np.flatnonzero((bounds[1:] > 0) & (bounds[:-1] < part.num_rows))
    ends = bounds[own + 1].clip(max=part.num_rows)
    for name in runs.column_names[1:]:
        values = runs[name].to_numpy()[own] - bounds[own] * (name == ID)
        part = part.append_column(name, pa.RunEndEncodedArray.from_arrays(ends, values))
    return part
