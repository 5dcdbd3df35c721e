"""Rows from a PCollection. They become files; having no order, they get their ids once sorted."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import ID, Block, Streams
from beam_jobs.inputs import InputFile, memory
from beam_jobs.job.run import Run
from beam_jobs.runtime.steps import Flow, Stage


class Spill(Stage):
    """From lists of elements to the one list of files that hold them."""

    def expand(self, batches: Flow) -> Flow:
        return self.gather(list_files, self.each(batches, spill))


class Renumber(Stage):
    def expand(self, streams: Flow) -> Flow:
        return self.gather(
            replace_blocks, self.each(self.spread(streams, first_ids), renumber), streams
        )


def spill(run: Run, elements: Sequence[Any]) -> Iterator[InputFile]:
    for table in memory.tables_of_elements(elements, run.source_names):
        yield memory.write_file(run.scratch("rows"), [table])


def list_files(run: Run, files: Sequence[InputFile]) -> Iterator[list[InputFile]]:
    """The largest comes first, as the sample that shapes are taken from."""
    ordered = sorted(
        files or [memory.write_file(run.scratch("rows"), [])], key=lambda f: (-f.size, f.path)
    )
    yield [dataclasses.replace(file, number=number) for number, file in enumerate(ordered)]


def first_ids(run: Run, streams: Streams) -> Iterator[tuple[Block, int]]:
    starts = (streams.starts(0) + run.job.ids.start).tolist()
    return zip(streams.blocks, starts[:-1], strict=True)


def renumber(run: Run, task: tuple[Block, int]) -> Iterator[Block]:
    block, first_id = task
    table = blocks.read_block(run, block)
    ids = pa.array(np.arange(first_id, first_id + block.rows))
    table = table.set_column(table.schema.get_field_index(ID), ID, ids)
    run.release(block.name)
    yield blocks.write_block(run, "renumber", block.split, block.place, table)


def replace_blocks(
    run: Run, renumbered: Sequence[Block], before: Sequence[Streams]
) -> Iterator[Streams]:
    yield dataclasses.replace(before[0], blocks=Streams.of(renumbered).blocks)
