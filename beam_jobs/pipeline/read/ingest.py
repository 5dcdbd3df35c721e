"""Rows from a PCollection to blocks. They have no order, so their ids wait for the sort."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa

from beam_jobs import inputs
from beam_jobs.blocks.tallies import Portion
from beam_jobs.errors import JobError
from beam_jobs.job.run import Run
from beam_jobs.pipeline.read.collection import Renumber  # noqa: F401
from beam_jobs.pipeline.read.portions import PortionWriter
from beam_jobs.runtime.steps import Stage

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
