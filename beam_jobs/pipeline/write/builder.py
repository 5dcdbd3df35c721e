"""What the layouts share in making the records of one shard."""

import abc
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_jobs.blocks import Streams
from beam_jobs.blocks.cells import Stream
from beam_jobs.blocks.tallies import Fitted
from beam_jobs.dataset.layouts import RecordLayout
from beam_jobs.dataset.write import serializing
from beam_jobs.dataset.write.shard_writer import ShardWriter
from beam_jobs.job import layouts
from beam_jobs.job.run import Run
from beam_jobs.pipeline.write import encoding
from beam_jobs.pipeline.write.encoding import Encoded
from transforms.sequence.cursors import Layout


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


class Builder(abc.ABC):
    def __init__(
        self, run: Run, task: Task, streams: Streams, fitted: Fitted, writer: ShardWriter
    ) -> None:
        self.run, self.task, self.fitted, self.writer = run, task, fitted, writer
        self.stream = Stream(run, streams, task.split)
        self.rows = 0  # each counted once, however many cells hold it
        self.missing: Counter[str] = Counter()
        self.unknown: Counter[str] = Counter()

    @abc.abstractmethod
    def add_records(self, first: int, stop: int) -> None:
        """Writes these records of the split, and notes their ids in the index."""

    def finish(self) -> None:  # noqa: B027
        """Writes what a layout keeps beside the shard and its index."""

    def encode(self, table: pa.Table, counted: np.ndarray) -> dict[str, Encoded]:
        """`counted` are the rows of the table that were read, and that no other shard counts."""
        archive = self.fitted.archive
        encoded = encoding.encode(self.run, archive, table, self.fitted.features)
        for spec in self.run.specs:
            if (missing := encoding.find_missing(table, spec)) is not None:
                self.missing[spec.name] += int(missing[counted].sum())
            if spec.has_vocabulary:
                unknown = encoding.find_unknown(self.run, table, spec, encoded[spec.name], archive)
                self.unknown[spec.name] += int(unknown[counted].sum())
        return encoded

    def write(self, columns: serializing.Columns, records: int) -> None:
        parts, lengths = serializing.serialize(columns, records)
        layouts.check_record(self.task.layout, int(lengths.max()))
        self.writer.add_records(parts, lengths)
