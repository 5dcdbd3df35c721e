"""What the layouts share in making the records of one shard."""

import abc
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_jobs.blocks import Streams
from beam_jobs.blocks.cells import Stream
from beam_jobs.blocks.tallies import Fitted
from beam_jobs.dataset.layouts import RecordLayout
from beam_jobs.dataset.manifest import Shard
from beam_jobs.dataset.write import serializing
from beam_jobs.dataset.write.shard_writer import ShardWriter
from beam_jobs.job import layouts
from beam_jobs.job.run import Run
from beam_jobs.pipeline.write import encoding, quality
from beam_jobs.pipeline.write.encoding import Encoded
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


class Builder(abc.ABC):
    def __init__(
        self, run: Run, task: Task, streams: Streams, fitted: Fitted, writer: ShardWriter
    ) -> None:
        self.run, self.task, self.fitted, self.writer = run, task, fitted, writer
        self.stream = Stream(run, streams, task.split)
        self.rows = 0  # each counted once, however many cells hold it
        self.quality = quality.Counts()

    @abc.abstractmethod
    def add_records(self, first: int, stop: int) -> None:
        """Writes these records of the split, and notes their ids in the index."""

    def finish(self) -> None:  # noqa: B027
        """Writes what a layout keeps beside the shard and its index."""

    def encode(self, table: pa.Table, counted: np.ndarray) -> dict[str, Encoded]:
        """`counted` are the rows of the table that were read, and that no other shard counts."""
        run, archive = self.run, self.fitted.archive
        encoded = encoding.encode(run, archive, table, self.fitted.features)
        self.quality += quality.count(run, archive, table, encoded, counted)
        return encoded

    def write(self, columns: serializing.Columns, records: int) -> None:
        parts, lengths = serializing.serialize(columns, records)
        layouts.check_record(self.task.layout, int(lengths.max()))
        self.writer.add_records(parts, lengths)
