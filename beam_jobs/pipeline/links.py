"""Finds how series run on from one block into the next, so that a task needs no other blocks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa

from beam_jobs.blocks import SEGMENT, Block, BlockReader
from beam_jobs.dataset.layouts.draft import numbers
from beam_jobs.job.work import WorkFolder
from beam_jobs.runtime.tasks import Deal, Do, Gather, Given


class LinkBlocks(beam.PTransform):
    """Finds how series run on from one block into the next.

    It takes `Streams`, and gives one list that has a `LinkedBlock` for each block, in order.
    """

    def __init__(self, work: Given[WorkFolder]) -> None:
        super().__init__()
        self._work = work

    def expand(self, streams: beam.PCollection) -> beam.PCollection:
        return (
            streams
            | beam.FlatMap(lambda found: enumerate(found.blocks))
            | Deal()
            | Do(find_ends, self._work)
            | Gather()
            | Do(link_ends, self._work)
        )


class BlockEnds(NamedTuple):
    block: Block
    first_segment: int
    last_segment: int
    last_rows: int  # the block's rows of its last series


class LinkedBlock(NamedTuple):
    block: Block
    rows_before: int  # of its first series, in earlier blocks
    goes_on: bool  # whether its last series goes on in the next block


def find_ends(work: WorkFolder, block: Block) -> Iterator[BlockEnds]:
    pages = BlockReader(work, block).pages(0, block.rows)
    segments = np.concatenate([numbers(pa.table(page), SEGMENT) for page in pages])
    yield BlockEnds(
        block, int(segments[0]), int(segments[-1]), int((segments == segments[-1]).sum())
    )


def link_ends(work: WorkFolder, found: Sequence[BlockEnds]) -> Iterator[list[LinkedBlock]]:
    ordered, before, linked = sorted(found, key=lambda ends: ends.block.order), 0, []
    for number, ends in enumerate(ordered):
        goes_on = any(
            (later.block.split, later.first_segment) == (ends.block.split, ends.last_segment)
            for later in ordered[number + 1 : number + 2]
        )
        linked.append(LinkedBlock(ends.block, before, goes_on))
        is_one_series = ends.first_segment == ends.last_segment
        before = ends.last_rows + before * is_one_series if goes_on else 0
    yield linked
