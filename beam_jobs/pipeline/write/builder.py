"""What the layouts share in making the records of one shard."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import Streams, cells, provenance
from beam_jobs.blocks.cells import Stream
from beam_jobs.dataset import quality
from beam_jobs.dataset.layouts import RecordLayout
from beam_jobs.dataset.layouts.draft import Cells
from beam_jobs.dataset.manifest import Feature, Shard
from beam_jobs.dataset.records import serializing
from beam_jobs.dataset.records.writer import ShardWriter
from beam_jobs.inputs import feature_column
from beam_jobs.job import layouts, thresholds
from beam_jobs.job.fitted import Fitted, open_encoder
from beam_jobs.job.run import Run
from beam_jobs.transforms.sequence.cursors import Layout


@dataclass(frozen=True, slots=True)
class Task:
    """One of a split's `count` shards."""

    split: int
    number: int
    count: int
    layout: RecordLayout
    grid: Layout
    record_bytes: int

    @property
    def first(self) -> int:
        return self.number * self.grid.windows // self.count

    @property
    def stop(self) -> int:
        return (self.number + 1) * self.grid.windows // self.count


@dataclass(frozen=True)
class WrittenShard:
    split: int
    number: int
    shard: Shard
    rows: int
    ids: int  # the rows that were not inserted
    quality: quality.Counts


class Builder:
    """The `ShardDraft` that a layout writes one shard with."""

    def __init__(
        self,
        run: Run,
        task: Task,
        streams: Streams,
        fitted: Fitted,
        writer: ShardWriter,
        step: int,
    ) -> None:
        self.run, self.task, self.fitted, self.step = run, task, fitted, step
        self.grid, self.first, self.stop = task.grid, task.first, task.stop
        self.features: Mapping[str, Feature] = fitted.features
        self.stream, self.writer = Stream(run, streams, task.split), writer
        self.quality = quality.Counts()

    def chunks(self) -> Iterator[tuple[int, int]]:
        for first in range(self.first, self.stop, self.step):
            stop = min(first + self.step, self.stop)
            yield first, stop
            self.run.work.advance("write", stop - first)

    def read(self, starts: np.ndarray, stops: np.ndarray) -> pa.Table:
        return self.stream.read(starts, stops)

    def cells(self, positions: np.ndarray) -> Cells:
        job = self.run.job
        fetch = cells.fetch_attached if job.shuffle and job.targets else cells.fetch_cells
        return fetch(self.run, self.stream, positions)

    def encode(self, table: pa.Table, counted: np.ndarray) -> dict[str, np.ndarray | pa.Array]:
        work = self.run.work
        encoder = open_encoder(work, self.fitted, self.run.specs)
        encoded = encoder.encode(table)
        quality.check_finite(encoder, table, encoded, lambda id_: provenance.place_of(work, id_))
        self.quality += quality.count(encoder, table, encoded, counted)
        return encoded

    def made_up(self, table: pa.Table, name: str) -> np.ndarray:
        return cells.find_made_up(self.run, table, name)

    def times(self, table: pa.Table, feature: str) -> np.ndarray:
        """A feature has only a part of a time that is spread over two columns."""
        order = thresholds.time_columns(self.run.columns)
        if len(order) == 1:
            return blocks.numbers(table, feature_column(feature))[0][:, 0]
        date, clock = (blocks.numbers(table, column.name)[0] for column in order)
        return (date.sum(axis=1) + thresholds.since_midnight(clock)).round().astype(np.int64)

    def add_records(self, columns: serializing.Columns, count: int) -> None:
        parts, lengths = serializing.serialize(columns, count)
        layouts.check_record(self.task.layout, int(lengths.max()))
        self.writer.add_records(parts, lengths)

    def add_ids(self, ids: np.ndarray, first_cells: np.ndarray) -> None:
        self.writer.add_ids(ids, first_cells)


def part_path(run: Run, split: int, shard: int) -> str:
    """Where a shard's part for the layout's `finish_splits` waits."""
    return run.work.path_of(f"parts/{split}-{shard}")
