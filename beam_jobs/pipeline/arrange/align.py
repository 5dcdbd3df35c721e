"""Pads each series to a multiple of time_depth, so that all start on a window's first step."""

import itertools
from collections.abc import Iterator, Sequence

import apache_beam as beam
import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import ID, SEGMENT, Block, Streams
from beam_jobs.job.run import Run
from beam_jobs.runtime.steps import Stage, collect
from transforms.sequence import series
from transforms.sequence.series import Beyond, Ends

STAGE = "align"

Task = tuple[Block, Beyond]


class Align(Stage):
    def expand(self, streams: beam.PCollection) -> beam.PCollection:
        surveys = self.each(self.spread(streams, list_blocks), survey)
        tasks = self.deal(self.gather(link_blocks, surveys))
        return self.gather(collect, self.each(tasks, pad))


def list_blocks(run: Run, streams: Streams) -> Sequence[Block]:
    run.expect(STAGE, sum(block.rows for block in streams.blocks))
    return streams.blocks


def survey(run: Run, block: Block) -> Iterator[tuple[Block, Ends]]:
    segments = _segments(run, blocks.read_block(run, block, [SEGMENT if run.has_segments else ID]))
    yield block, series.ends_of(segments, series.key_changes(segments, block.rows))


def link_blocks(run: Run, surveys: Sequence[tuple[Block, Ends]]) -> Iterator[Task]:
    ordered = sorted(surveys, key=lambda survey: survey[0].order)
    for _split, group in itertools.groupby(ordered, key=lambda survey: survey[0].split):
        own, ends = zip(*group, strict=True)
        yield from zip(own, series.link(ends), strict=True)


def pad(run: Run, task: Task) -> Iterator[Block]:
    assert run.job.windows
    block, beyond = task
    table = blocks.read_block(run, block)
    changes = series.key_changes(_segments(run, table), block.rows)
    places, length = series.aligned_places(changes, beyond, run.job.windows.time_depth)
    ids = blocks.column(table, ID).to_numpy()
    # Short series can swell a block many times over, so it is written in parts.
    step = max(block.rows, run.tuning.block_bytes * block.rows // block.size)
    for start in range(0, length, step):
        cells = np.arange(start, min(start + step, length))
        rows = np.searchsorted(places, cells, side="right") - 1  # padding copies the row before
        padded_ids = pa.array(np.where(places[rows] == cells, ids[rows], -1))
        part = table.take(rows).set_column(table.schema.get_field_index(ID), ID, padded_ids)
        yield blocks.write_block(run, STAGE, block.split, (*block.place, start), part)
    run.advance(STAGE, block.rows)


def _segments(run: Run, table: pa.Table) -> list[pa.Array]:
    return [blocks.column(table, SEGMENT)] if run.has_segments else []
