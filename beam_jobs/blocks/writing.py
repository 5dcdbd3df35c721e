"""Writes blocks as shards. A shard is a range of records, and so a range of rows for each lane."""

import contextlib
import functools
import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs import storage
from beam_jobs.blocks import Streams, provenance
from beam_jobs.blocks.provenance import InputCounts
from beam_jobs.blocks.stream import Stream, StreamReader
from beam_jobs.config import Job
from beam_jobs.dataset import quality
from beam_jobs.dataset.layouts import RecordLayout
from beam_jobs.dataset.layouts.draft import Cells
from beam_jobs.dataset.manifest import Feature, Shard
from beam_jobs.dataset.records import serializing
from beam_jobs.dataset.records.writer import ShardWriter
from beam_jobs.dataset.shards import shard_name
from beam_jobs.dataset.sources import sha256_of
from beam_jobs.inputs import Column
from beam_jobs.job import layouts, thresholds
from beam_jobs.job.fitted import Fitted, open_encoder
from beam_jobs.job.work import LostWorkError, PickledOnce, WorkFile, WorkFolder
from beam_jobs.transforms.encodings.specs import Specs
from beam_jobs.transforms.rows import measure_text, validity
from beam_jobs.transforms.rows.series import Series, row_times
from beam_jobs.transforms.sequence.cursors import RecordGrid

_STAGE = "write"
_WORKING_BYTES_PER_CELL = 64


@dataclass(frozen=True)
class Planning(PickledOnce):
    """What decides the layout and the shards, beside the rows."""

    job: Job
    columns: Sequence[Column]
    may_be_empty: bool  # whether a split may have no record


@dataclass(frozen=True)
class RecordPlan:
    """How the streams become records."""

    layout: RecordLayout
    record_bytes: int  # about
    shifts: list[int]  # of the targets
    grids: dict[str, RecordGrid]  # by split
    shards: dict[str, int]
    warnings: list[str]


@dataclass(frozen=True)
class ShardSettings(PickledOnce):
    """What the shards of a job have in common."""

    compression: str
    fills: dict[str, Any]  # by feature
    series: Series
    specs: Specs  # before fitting

    @classmethod
    def of(cls, job: Job, columns: Sequence[Column], specs: Specs) -> "ShardSettings":
        fills = {name: feature.fill for name, feature in job.features.items()}
        return cls(job.output.compression, fills, thresholds.series_of(job, columns), specs)


@dataclass(frozen=True)
class ShardTask:
    """The records `first` to `stop` of a split, with the blocks that hold their rows."""

    name: str
    split: str
    layout: RecordLayout
    grid: RecordGrid
    first: int
    stop: int
    records_at_once: int
    stream: Stream


@dataclass(frozen=True)
class WrittenShard:
    split: str
    shard: Shard
    part: WorkFile | None  # for the layout's `finish_splits`
    rows: int
    ids: int  # the rows that were not inserted
    counts: dict[str, int]  # `quality.Counts`


def plan_records(
    work: WorkFolder,
    streams: Streams,
    fitted: Fitted,
    counts: InputCounts,
    scanned: Streams,
    planning: Planning,
) -> Iterator[RecordPlan]:
    job, columns = planning.job, planning.columns
    next_id = job.ids.start + sum(counts.file_rows)
    text_bytes = counts.text_bytes | measure_text.mean_lengths(scanned.counts)
    layout = layouts.of_job(job, fitted.features, text_bytes, columns, next_id)
    size = layout.record_bytes(fitted.features, text_bytes)
    plan = RecordPlan(layout, size, _shifts(fitted.features), grids={}, shards={}, warnings=[])
    for number, name in enumerate(job.split_names):
        stream = StreamReader(work, Stream.of(streams, number))
        grid = plan.grids[name] = layout.grid(name, stream.length, stream.series_around)
        plan.warnings.extend(layouts.check_split(layout, name, grid, planning.may_be_empty))
        series = sum(extent.series for extent in streams.extents if extent.split == number)
        full_size = size + layout.series_bytes * series // max(grid.windows, 1)
        plan.shards[name] = layouts.shard_count(job, layout, grid.windows, full_size)
    work.expect(_STAGE, sum(grid.windows for grid in plan.grids.values()))
    yield plan


def _shifts(features: Mapping[str, Feature]) -> list[int]:
    return sorted({feature.shift for feature in features.values() if feature.shift is not None})


def list_shards(
    work: WorkFolder, plan: RecordPlan, streams: Streams
) -> Iterator[tuple[str, ShardTask]]:
    # Each chunk of records costs a remote store a request or two for each lane.
    budget = work.chunk_bytes * (1 if storage.is_local(work.path) else 2)
    for split_number, (split, grid) in enumerate(plan.grids.items()):
        stream, count = Stream.of(streams, split_number), plan.shards[split]
        for number in range(count):
            name = shard_name(split, number, count)
            first, stop = (grid.windows * each // count for each in (number, number + 1))
            own = stream.around(*grid.ranges(first, stop), plan.shifts)
            # The raw rows bound a chunk too, as they can be far larger than their encoding.
            row_bytes = sum(b.size for b in own.blocks) // sum(b.rows for b in own.blocks)
            raw_bytes = (row_bytes + _WORKING_BYTES_PER_CELL) * plan.layout.cells_per_record
            at_once = max(1, budget // max(plan.record_bytes, raw_bytes))
            yield name, ShardTask(name, split, plan.layout, grid, first, stop, at_once, own)


def write_shard(
    work: WorkFolder, task: ShardTask, settings: ShardSettings, fitted: Fitted
) -> Iterator[WrittenShard]:
    """Writes the shard and its index, unless an earlier attempt has left both intact."""
    marker = f"shards/{task.name}"
    if written := _find_intact(work, marker):
        work.advance(_STAGE, task.stop - task.first)
    else:
        work.save(marker, written := _write(work, task, settings, fitted))
    # A marker outlives its run, so only here do the paths get the run's name.
    path, index = (f"{work.run_name}/{name}" for name in (written.shard.path, written.shard.index))
    yield replace(written, shard=replace(written.shard, path=path, index=index))


def _find_intact(work: WorkFolder, marker: str) -> WrittenShard | None:
    with contextlib.suppress(LostWorkError, FileNotFoundError):
        written = work.load(marker, WrittenShard, checks_files=True)
        shard = written.shard
        expected = {shard.path: shard.sha256, shard.index: shard.index_sha256}
        if all(sha256_of(work.output_path(name)) == each for name, each in expected.items()):
            return written
    return None


def _write(
    work: WorkFolder, task: ShardTask, settings: ShardSettings, fitted: Fitted
) -> WrittenShard:
    path, index_path = f"{task.name}.tfrecord", f"index/{task.name}.index"
    with storage.create(work.output_path(path)) as file:
        writer = ShardWriter(file, settings.compression)
        draft = _Draft(work, task, settings, fitted, writer)
        rows, part = task.layout.write_shard(draft)
        writer.finish()
    index = writer.index.to_bytes()
    storage.write(work.output_path(index_path), index)
    shard = Shard(
        path=path,
        records=task.stop - task.first,
        bytes=writer.size,
        sha256=writer.sha256,
        tail=writer.tail.hex(),
        index=index_path,
        index_sha256=hashlib.sha256(index).hexdigest(),
        min_id=writer.index.min_id,
        max_id=writer.index.max_id,
    )
    kept = work.write(f"parts/{task.name}", lambda file: file.write(part)) if part else None
    return WrittenShard(task.split, shard, kept, rows, writer.index.count, dict(draft.counts))


class _Draft:
    """The `ShardDraft` that a layout is given."""

    def __init__(
        self,
        work: WorkFolder,
        task: ShardTask,
        settings: ShardSettings,
        fitted: Fitted,
        writer: ShardWriter,
    ) -> None:
        self._work, self._task, self._settings = work, task, settings
        self._fitted, self._writer = fitted, writer
        _, stops = task.grid.ranges(task.first, task.stop)
        reach = max(_shifts(fitted.features), default=0)
        self._stream = StreamReader(work, task.stream, (stop + reach for stop in stops.tolist()))
        self.grid, self.first, self.stop = task.grid, task.first, task.stop
        self.features: Mapping[str, Feature] = fitted.features
        self.counts = quality.Counts()

    def chunks(self) -> Iterator[tuple[int, int]]:
        for first in range(self.first, self.stop, self._task.records_at_once):
            stop = min(first + self._task.records_at_once, self.stop)
            yield first, stop
            self._work.advance(_STAGE, stop - first)

    def read(self, starts: np.ndarray, stops: np.ndarray) -> pa.Table:
        return self._stream.read(starts, stops)

    def cells(self, positions: np.ndarray) -> Cells:
        return self._stream.cells(positions, _shifts(self.features))

    def encode(self, table: pa.Table, counted: np.ndarray) -> dict[str, np.ndarray | pa.Array]:
        encoder = open_encoder(self._work, self._fitted, self._settings.specs)
        values = encoder.encode(table)
        quality.check_finite(
            encoder, table, values, functools.partial(provenance.place_of, self._work)
        )
        self.counts += quality.count(encoder, table, values, counted)
        return values

    def made_up(self, table: pa.Table, name: str) -> np.ndarray:
        fills, found = self._settings.fills, np.zeros(table.num_rows, bool)
        sources = self.features[name].computed_from
        for source in fills.keys() & ([name] if sources is None else sources):
            found |= validity.made_up(table, source, fills[source])
        return found

    def invalid(self, table: pa.Table) -> np.ndarray:
        return validity.invalid_inserted(table, self._settings.fills)

    def times(self, table: pa.Table) -> np.ndarray:
        return row_times(self._settings.series, table)

    def add_records(self, columns: serializing.Columns, count: int) -> None:
        parts, lengths = serializing.serialize(columns, count)
        layouts.check_record(self._task.layout, int(lengths.max()))
        self._writer.add_records(parts, lengths)

    def add_ids(self, ids: np.ndarray, first_cells: np.ndarray) -> None:
        self._writer.index.add_ids(ids, first_cells)


@dataclass(frozen=True)
class SplitTotals:
    """The sums over some shards of one split, with what the manifest lists of each."""

    rows: int
    ids: int
    counts: quality.Counts
    shards: list[tuple[Shard, WorkFile | None]]  # each with its part

    @classmethod
    def of(cls, written: WrittenShard) -> "SplitTotals":
        counts = Counter(written.counts)
        return cls(written.rows, written.ids, counts, [(written.shard, written.part)])

    @classmethod
    def add(cls, totals: Iterable["SplitTotals"]) -> "SplitTotals":
        rows, ids, counts, shards = 0, 0, quality.Counts(), []
        for each in totals:
            rows, ids = rows + each.rows, ids + each.ids
            counts.update(each.counts)
            shards += each.shards
        return cls(rows, ids, counts, shards)
