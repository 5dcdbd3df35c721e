"""Rows from a PCollection to blocks. They have no order, so their ids wait for the sort."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from beam_jobs import blocks, inputs
from beam_jobs.blocks import ID, Block, Streams
from beam_jobs.blocks.tallies import Portion
from beam_jobs.errors import JobError
from beam_jobs.job.run import Run
from beam_jobs.pipeline.read.portions import PortionWriter
from beam_jobs.runtime.steps import Stage, collect

_MOST_DICTS = 100_000
_DICT_VALUE_BYTES = 64  # about what one value of a dict takes in memory


class Ingest(Stage):
    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        budget = self.run.tuning.block_bytes
        values = sum(column.size for column in self.run.columns)
        dict_bytes = max(budget // _MOST_DICTS, values * _DICT_VALUE_BYTES // 4)
        batches = rows | beam.BatchElements(
            min_batch_size=budget,
            max_batch_size=budget,
            element_size_fn=lambda element: max(getattr(element, "nbytes", dict_bytes), 1),
        )
        return self.each(batches, ingest)


class Renumber(Stage):
    def expand(self, streams: beam.PCollection) -> beam.PCollection:
        return self.gather(collect, self.each(self.spread(streams, first_ids), renumber))


def ingest(run: Run, elements: Sequence[Any]) -> Iterator[Portion]:
    # A retry may batch differently, so each attempt writes under a name of its own.
    writer = PortionWriter(run, (0, uuid.uuid4().int >> 65), split=0, starts_file=False)
    for table in _tables(run, elements):
        writer.add(inputs.convert_table(run.columns, table))
    yield writer.finish({})


def _tables(run: Run, elements: Sequence[Any]) -> Iterator[pa.Table]:
    dicts = []
    for element in elements:
        if isinstance(element, pa.RecordBatch | pa.Table):
            yield pa.table(element)
        elif isinstance(element, Mapping):
            dicts.append(element)
        else:
            raise JobError(
                f"WriteDataset takes dicts or RecordBatches, not {type(element).__name__}."
            )
    if dicts:
        names = [source for column in run.columns for source in column.source_names]
        yield inputs.rows_to_table(dicts, list(dict.fromkeys(names)))


def first_ids(run: Run, streams: Streams) -> Iterator[tuple[Block, int]]:
    starts = (streams.starts(0) + run.job.ids.start).tolist()
    return zip(streams.blocks, starts[:-1], strict=True)


def renumber(run: Run, task: tuple[Block, int]) -> Iterator[Block]:
    block, first_id = task
    table = blocks.read_block(run, block)
    ids = pa.array(np.arange(first_id, first_id + block.rows))
    table = table.set_column(table.schema.get_field_index(ID), ID, ids)
    yield blocks.write_block(run, "renumber", block.split, block.place, table)
