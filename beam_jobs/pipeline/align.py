"""Pads each series to a multiple of time_depth, so that all start on a window's first step."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import ID, SEGMENT, Block, BlockReader, Streams
from beam_jobs.dataset.layouts.draft import numbers
from beam_jobs.job.work import WorkFolder
from beam_jobs.runtime.tasks import CollectStreams, Deal, Do, Given
from beam_jobs.transforms.sequence import series

_STAGE = "align"


class AlignSeries(beam.PTransform):
    """From `Streams` to `Streams`. Padding is a copy of the row before it, with the id -1.

    A series may span any number of blocks, so a first pass finds how each block starts and ends.
    """

    def __init__(self, work: Given[WorkFolder], multiple: int) -> None:
        super().__init__()
        self._work, self._multiple = work, multiple

    def expand(self, streams: beam.PCollection) -> beam.PCollection:
        return (
            streams
            | Do(list_blocks, self._work)
            | "DealEnds" >> Deal()
            | Do(find_ends, self._work)
            | "CollectEnds" >> beam.combiners.ToList()
            | Do(link_ends, self._work)
            | "DealBlocks" >> Deal()
            | Do(pad_block, self._work, self._multiple)
            | CollectStreams()
        )


class Ends(NamedTuple):
    block: Block
    first_segment: int
    last_segment: int
    last_rows: int  # the block's rows of its last series


class Padding(NamedTuple):
    block: Block
    rows_before: int  # of its first series, in earlier blocks
    goes_on: bool  # whether its last series goes on in the next block


def list_blocks(work: WorkFolder, streams: Streams) -> Iterator[tuple[int, Block]]:
    work.expect(_STAGE, sum(block.rows for block in streams.blocks))
    return enumerate(streams.blocks)


def find_ends(work: WorkFolder, block: Block) -> Iterator[Ends]:
    pages = BlockReader(work, block).pages(0, block.rows)
    segments = np.concatenate([numbers(pa.table(page), SEGMENT) for page in pages])
    yield Ends(block, int(segments[0]), int(segments[-1]), int((segments == segments[-1]).sum()))


def link_ends(work: WorkFolder, found: Sequence[Ends]) -> Iterator[tuple[int, Any]]:
    ordered, before = sorted(found, key=lambda ends: ends.block.order), 0
    for number, ends in enumerate(ordered):
        goes_on = any(
            (later.block.split, later.first_segment) == (ends.block.split, ends.last_segment)
            for later in ordered[number + 1 : number + 2]
        )
        yield number, Padding(ends.block, before, goes_on)
        is_one_series = ends.first_segment == ends.last_segment
        before = ends.last_rows + before * is_one_series if goes_on else 0


def pad_block(work: WorkFolder, padding: Padding, multiple: int) -> Iterator[Block]:
    block, table = padding.block, blocks.read_block(work, padding.block)
    openings = np.flatnonzero(np.diff(numbers(table, SEGMENT))) + 1
    bounds = np.r_[-padding.rows_before, openings, block.rows + padding.goes_on]
    places, length = series.aligned_places(bounds, block.rows, multiple)
    ids, is_inserted = numbers(table, ID), numbers(table, "inserted") > 0
    # Short series can swell a block many times over, so it is written in parts.
    step = max(block.rows, work.block_bytes * block.rows // block.size)
    for start in range(0, length, step):
        positions = np.arange(start, min(start + step, length))
        rows = np.searchsorted(places, positions, side="right") - 1
        is_row, part = places[rows] == positions, table.take(rows)
        marks = {ID: np.where(is_row, ids[rows], -1), "inserted": is_row & is_inserted[rows]}
        for name in marks.keys() & part.column_names:
            part = part.set_column(part.schema.get_field_index(name), name, pa.array(marks[name]))
        yield blocks.write_block(work, _STAGE, block.split, (*block.place, start), part)
    work.advance(_STAGE, block.rows)
