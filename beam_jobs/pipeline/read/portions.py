"""Turns typed batches, from files or from a PCollection, into blocks of good and of bad rows."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import blocks
from beam_jobs.blocks import ID, ORIGIN, Block, keys
from beam_jobs.blocks.tallies import FileRows, Portion
from beam_jobs.inputs import START, Batch, feature_column
from beam_jobs.job.run import Run


class PortionWriter:
    def __init__(self, run: Run, key: tuple[int, ...], split: int, starts_file: bool) -> None:
        self._run, self._key, self._split = run, key, split
        self._rows = 0
        self._rejected = 0
        self._last_file = -1 if starts_file else key[0]
        self._last_origin = -1
        self._file_rows: Counter[int] = Counter()
        self._text_bytes: Counter[str] = Counter()
        self._numeric_keys = dict.fromkeys(run.columns_named("key/"), True)
        self._warnings: dict[str, None] = {}
        self._good = _BlockBuffer(run, "read", split, key)
        self._bad = _BlockBuffer(run, "rejected", split, key)

    @property
    def is_past_limit(self) -> bool:
        """Whether the job must fail whatever the other portions hold."""
        limit = self._run.job.bad_rows
        return not limit.is_fraction and self._rejected > limit.max

    def add(self, batch: Batch) -> None:
        table, count = batch.table, batch.table.num_rows
        self._warnings |= dict.fromkeys(batch.warnings)
        if not count:
            return
        ids = np.arange(self._rows, self._rows + count)
        self._rows += count
        starts_file = np.diff(batch.files, prepend=self._last_file) != 0
        self._last_file = int(batch.files[-1])
        bounds = np.union1d(np.flatnonzero(starts_file), [0, count])
        self._file_rows.update(
            dict(zip(batch.files[bounds[:-1]].tolist(), np.diff(bounds).tolist(), strict=True))
        )
        table = table.append_column(ID, pa.array(ids))
        if self._run.has_origin:
            table = self._with_origins(table, ids, starts_file)
        if batch.bad.num_rows:
            table = self._reject(table, batch.bad, ids)
        if table.num_rows:
            self._note_keys_and_text(table)
            self._good.add(table)

    def finish(self, file_sha256: dict[int, str | None], is_complete: bool = True) -> Portion:
        numbers = sorted({*self._file_rows, *file_sha256})
        return Portion(
            key=self._key,
            files=tuple(FileRows(n, self._file_rows[n], file_sha256.get(n)) for n in numbers),
            blocks=self._good.finish(),
            last_origin=self._last_origin,
            rejects=self._bad.finish(),
            numeric_keys=tuple(self._numeric_keys.values()),
            text_bytes=dict(self._text_bytes),
            warnings=tuple(self._warnings),
            is_complete=is_complete,
        )

    def _with_origins(self, table: pa.Table, ids: np.ndarray, starts_file: np.ndarray) -> pa.Table:
        """Before bad rows go, so that a series still starts where its first row is rejected."""
        starts = starts_file & self._run.job.sequence.series_per_file
        if START in table.column_names:
            starts |= blocks.column(table, START).fill_null(False).to_numpy(zero_copy_only=False)
            table = table.drop_columns(START)
        origins = np.maximum.accumulate(np.where(starts, ids, self._last_origin))
        self._last_origin = int(origins[-1])
        return table.append_column(ORIGIN, pa.array(origins))

    def _reject(self, table: pa.Table, bad: pa.Table, ids: np.ndarray) -> pa.Table:
        rows = blocks.column(bad, "index").to_numpy()
        self._rejected += len(rows)
        self._bad.add(bad.drop_columns("index").append_column(ID, pa.array(ids[rows])))
        is_good = np.ones(len(ids), bool)
        is_good[rows] = False
        return table.filter(is_good)

    def _note_keys_and_text(self, table: pa.Table) -> None:
        for name, was_numeric in self._numeric_keys.items():
            self._numeric_keys[name] = was_numeric and keys.are_numbers(table.column(name))
        for spec in self._run.specs:
            if spec.loaded_dtype == "string":
                lengths = pc.binary_length(blocks.elements(table, feature_column(spec.name)))
                self._text_bytes[spec.name] += pc.sum(lengths).as_py() or 0


class _BlockBuffer:
    def __init__(self, run: Run, stage: str, split: int, key: tuple[int, ...]) -> None:
        self._run, self._stage, self._split, self._key = run, stage, split, key
        self._tables: list[pa.Table] = []
        self._size = 0
        self._blocks: list[Block] = []

    def add(self, table: pa.Table) -> None:
        self._tables.append(table)
        self._size += table.nbytes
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
            place = (*self._key, len(self._blocks))
            part = table.slice(start, step)
            self._blocks.append(
                blocks.write_block(self._run, self._stage, self._split, place, part)
            )
        self._tables, self._size = [], 0
