"""Pads each series to a multiple of time_depth, so that all start on a window's first step."""

from collections.abc import Iterator, Sequence

import apache_beam as beam
import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import ID, SEGMENT, Block
from beam_jobs.dataset.layouts.draft import numbers
from beam_jobs.job.work import WorkFolder
from beam_jobs.pipeline.links import LinkBlocks, LinkedBlock
from beam_jobs.runtime.tasks import CollectStreams, Deal, Do, Given
from beam_jobs.transforms.sequence.bounds import aligned_places

_STAGE = "align"


class AlignSeries(beam.PTransform):
    """Pads each series to a multiple of `multiple` rows. It takes and gives `Streams`.

    Padding is a copy of the row before it, with the id -1.
    """

    def __init__(self, work: Given[WorkFolder], multiple: int) -> None:
        super().__init__()
        self._work, self._multiple = work, multiple

    def expand(self, streams: beam.PCollection) -> beam.PCollection:
        return (
            streams
            | LinkBlocks(self._work)
            | Do(list_blocks, self._work)
            | Deal()
            | Do(pad_block, self._work, self._multiple)
            | CollectStreams()
        )


def list_blocks(
    work: WorkFolder, linked: Sequence[LinkedBlock]
) -> Iterator[tuple[int, LinkedBlock]]:
    work.expect(_STAGE, sum(each.block.rows for each in linked))
    return enumerate(linked)


def pad_block(work: WorkFolder, linked: LinkedBlock, multiple: int) -> Iterator[Block]:
    block, table = linked.block, blocks.read_block(work, linked.block)
    openings = np.flatnonzero(np.diff(numbers(table, SEGMENT))) + 1
    bounds = np.r_[-linked.rows_before, openings, block.rows + linked.goes_on]
    places, length = aligned_places(bounds, block.rows, multiple)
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
