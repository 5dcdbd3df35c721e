"""Turns typed batches, from files or from a PCollection, into blocks of good and of bad rows."""

import dataclasses
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import blocks
from beam_jobs.blocks import ID, ORIGIN, Block, keys
from beam_jobs.blocks.tallies import FileRows, Portion
from beam_jobs.inputs import START, Batch, feature_column
from beam_jobs.job.run import Run
from beam_jobs.transforms.arrays.ranges import offsets


class PortionWriter:
    def __init__(self, run: Run, key: tuple[int, ...], split: int, starts_file: bool) -> None:
        self._run, self._key = run, key
        self._rows = self._source_rows = self._bad_rows = 0
        self._is_torn = False
        self._last_file = -1 if starts_file else key[0]
        self._last_origin = -1
        self._file_rows: Counter[int] = Counter()
        self._file_source_rows: Counter[int] = Counter()
        self._left_out: Counter[str] = Counter()
        self._first_empty: int | None = None
        self._text_bytes: Counter[str] = Counter()
        self._numeric_keys = dict.fromkeys(run.columns_named("key/"), True)
        self._warnings: dict[str, None] = {}
        self._good = _BlockBuffer(run, "read", split, key)
        self._bad = _BlockBuffer(run, "rejected", split, key)
        self._step_starts = _BlockBuffer(run, "steps", split, key)

    @property
    def is_past_limit(self) -> bool:
        """Whether the job must fail whatever the other portions hold."""
        limit = self._run.job.bad_rows
        return self._is_torn or (not limit.is_fraction and self._bad_rows > limit.max)

    def add(self, batch: Batch) -> None:
        self._warnings |= dict.fromkeys(batch.warnings)
        count = len(batch.files)
        if not count:
            return
        steps = np.ones(count, np.int64) if batch.steps is None else batch.steps
        bounds = offsets(steps)
        is_bad = np.zeros(count, bool)
        is_bad[batch.bad["index"].to_numpy()] = True

        table, is_kept = batch.table, ~(is_bad | batch.filtered)
        runs = self._runs(batch, bounds, is_bad, is_kept)
        if START in table.column_names:
            table = table.drop_columns(START)
        if not is_kept.all():
            self._set_aside(batch, steps, is_bad)
            table = table.filter(np.repeat(is_kept, steps))
        if batch.steps is not None and not batch.continues:
            self._note_steps(bounds, (steps == 0) & ~batch.filtered)
        if table.num_rows:
            self._good.add(self._with_keys_and_text_noted(table), runs)
        self._count(batch, bounds)

    def finish(self, file_sha256: dict[int, str | None], is_complete: bool = True) -> Portion:
        return Portion(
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
            numeric_keys=tuple(self._numeric_keys.values()),
            text_bytes=dict(self._text_bytes),
            warnings=tuple(self._warnings),
            is_complete=is_complete,
        )

    def _runs(
        self, batch: Batch, bounds: np.ndarray, is_bad: np.ndarray, is_kept: np.ndarray
    ) -> pa.Table:
        """The stretches of the kept rows in which ids count up within one series."""
        starts = self._series_starts(batch, bounds, is_bad)
        origins = np.append(self._last_origin, self._rows + starts)
        self._last_origin = int(origins[-1])
        changes = bounds[1 + np.flatnonzero(is_kept[1:] != is_kept[:-1])]
        edges = np.unique(np.concatenate([[0], starts, changes, bounds[-1:]]))
        firsts = edges[:-1]
        runs = {"rows": np.diff(edges), ID: self._rows + firsts}
        if self._run.has_origin:
            runs[ORIGIN] = origins[starts.searchsorted(firsts, "right")]
        return pa.table(runs).filter(is_kept[bounds.searchsorted(firsts, "right") - 1])

    def _series_starts(self, batch: Batch, bounds: np.ndarray, is_bad: np.ndarray) -> np.ndarray:
        """Among all rows, so that a series still starts where its first row is left out."""
        starts = np.zeros(0, np.int64)
        if START in batch.table.column_names:
            flags = blocks.column(batch.table, START)
            if flags.null_count:
                # An unreadable flag may have been set. A needless cut harms less than a merge.
                flags = pc.coalesce(flags, pa.array(np.repeat(is_bad, np.diff(bounds))))
            starts = np.flatnonzero(flags.to_numpy(zero_copy_only=False))
        if self._run.job.sequence.series_per_file:
            opens_file = np.diff(batch.files, prepend=self._last_file) != 0
            starts = np.union1d(starts, bounds[:-1][opens_file])
            self._last_file = int(batch.files[-1])
        return starts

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

    def _note_steps(self, bounds: np.ndarray, is_empty: np.ndarray) -> None:
        self._step_starts.add(pa.table({ID: self._rows + bounds[:-1]}))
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
        for name, was_numeric in self._numeric_keys.items():
            text = keys.canonical(blocks.column(table, name))
            table = table.set_column(table.schema.get_field_index(name), name, text)
            self._numeric_keys[name] = was_numeric and keys.are_numbers(text)
        for spec in self._run.specs:
            if spec.loaded_dtype == "string":
                lengths = pc.binary_length(blocks.elements(table, feature_column(spec.name)))
                self._text_bytes[spec.name] += pc.sum(lengths).as_py() or 0
        return table


class _BlockBuffer:
    def __init__(self, run: Run, stage: str, split: int, key: tuple[int, ...]) -> None:
        self._run, self._stage, self._split, self._key = run, stage, split, key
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
        if self._size >= self._run.tuning.block_bytes:
            self._flush()

    def finish(self) -> tuple[Block, ...]:
        self._flush()
        return tuple(self._blocks)

    def _flush(self) -> None:
        if not self._tables:
            return
        table = pa.concat_tables(self._tables)
        count = max(1, self._size // self._run.tuning.block_bytes)
        step = -(-table.num_rows // count)
        for start in range(0, table.num_rows, step):
            part, place = table.slice(start, step), (*self._key, len(self._blocks))
            if self._runs:
                part = _with_runs(part, pa.concat_tables(self._runs), start)
            block = blocks.write_block(self._run, self._stage, self._split, place, part)
            size = self._size * part.num_rows // table.num_rows
            self._blocks.append(dataclasses.replace(block, size=max(size, 1)))
        self._tables, self._runs, self._size = [], [], 0


def _with_runs(part: pa.Table, runs: pa.Table, start: int) -> pa.Table:
    """Adds ids and origins as `BlockReader` takes them. In full, they would outweigh a token."""
    bounds = offsets(runs["rows"].to_numpy(), -start)
    own = np.flatnonzero((bounds[1:] > 0) & (bounds[:-1] < part.num_rows))
    ends = bounds[own + 1].clip(max=part.num_rows)
    for name in runs.column_names[1:]:
        values = runs[name].to_numpy()[own] - bounds[own] * (name == ID)
        part = part.append_column(name, pa.RunEndEncodedArray.from_arrays(ends, values))
    return part
