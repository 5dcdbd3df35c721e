"""Rewrites each split for `samples.pack`: sample after sample, each padded to the context.

A task packs one group of positions, so no worker sees the lengths of all series.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import blocks
from beam_jobs.blocks import ID, SEGMENT, Block, Streams
from beam_jobs.blocks.stream import Stream, StreamReader
from beam_jobs.config.layouts import Samples
from beam_jobs.dataset.layouts.packs import RESET
from beam_jobs.job.work import WorkFolder
from beam_jobs.pipeline.links import LinkBlocks, LinkedBlock
from beam_jobs.runtime.tasks import CollectStreams, Deal, Do, Given
from beam_jobs.transforms.arrays.ranges import cover
from beam_jobs.transforms.rows import tables
from beam_jobs.transforms.sequence import packing

STAGE = "pack"
_BLOCKS_READ_WHOLE = 4  # a larger group is read piece by piece


class Pack(beam.PTransform):
    """Packs each split's series into samples of one length. It takes and gives `Streams`."""

    def __init__(self, work: Given[WorkFolder], samples: Samples) -> None:
        super().__init__()
        self._work, self._samples = work, samples

    def expand(self, streams: beam.PCollection) -> beam.PCollection:
        return (
            streams
            | LinkBlocks(self._work)
            | Do(plan_groups, self._work, self._samples.context)
            | Deal()
            | Do(pack_group, self._work, self._samples)
            | CollectStreams()
            | beam.Map(_with_extents, beam.pvalue.AsSingleton(streams))
        )


def _with_extents(packed: Streams, before: Streams) -> Streams:
    """The packed streams with their old extents, as the number of series still sizes a shard."""
    return replace(packed, extents=before.extents)


@dataclass(frozen=True)
class Group:
    """The positions of a split in which the pieces of one task start."""

    first: int
    stop: int
    end: int  # no piece reaches further
    stream: Stream  # with the blocks up to there
    series_start: int  # of the series that the first of those blocks begins with


def plan_groups(
    work: WorkFolder, linked: Sequence[LinkedBlock], context: int
) -> Iterator[tuple[str, Group]]:
    streams = Streams.of(each.block for each in linked)
    rows_before = {each.block.order: each.rows_before for each in linked}
    work.expect(STAGE, sum(block.rows for block in streams.blocks))
    for split in sorted({block.split for block in streams.blocks}):
        stream = Stream.of(streams, split)
        for first, stop in packing.groups(stream.length, context):
            end = min(stop + context, stream.length)
            own = stream.around(np.array([first]), np.array([end]), ())
            start = int(own.starts[0]) - rows_before[own.blocks[0].order]
            yield f"{split}-{first}", Group(first, stop, end, own, start)


def pack_group(work: WorkFolder, group: Group, samples: Samples) -> Iterator[Block]:
    """Packs a group's pieces into samples, and writes them as blocks.

    Padding has the id and the segment -1, and else the values of some row.
    """
    context, stream = samples.context, StreamReader(work, group.stream)
    usual = group.stream.blocks[0]
    step = max(work.block_bytes * usual.rows // usual.size, 1)
    bounds = _series_bounds(stream, group, step)
    packed = packing.pack(bounds, (group.first, group.stop), context, str(samples.pack))
    is_small = group.end - group.first <= _BLOCKS_READ_WHOLE * step
    whole = stream.read(np.array([group.first]), np.array([group.end])) if is_small else None

    together = max(step // context, 1)
    for first in range(0, packed.sample_count, together):
        positions, firsts = packed.positions(first, first + together, context)
        is_padding = positions < 0
        positions[is_padding] = positions[0]
        if whole is None:
            starts, stops, rows = cover(positions)
            table = stream.read(starts, stops).take(rows)
        else:
            table = whole.take(positions - group.first)
        resets = np.zeros(len(positions), bool)
        resets[firsts] = np.isin(positions[firsts], bounds)
        table = _with_padding(table, is_padding).append_column(RESET, pa.array(resets))
        block = blocks.write_block(work, STAGE, usual.split, (group.first, first), _as_runs(table))
        yield replace(block, size=table.nbytes)  # as it is read back
    work.advance(STAGE, group.stop - group.first)


def _series_bounds(stream: StreamReader, group: Group, step: int) -> np.ndarray:
    """Where the series in a group's blocks start, and then the group's end."""
    bounds = [np.array([group.series_start])]
    for first in range(int(group.stream.starts[0]), group.end, step):
        ends = np.array([first]), np.array([min(first + step + 1, group.end)])
        segments = stream.read(*ends, [SEGMENT])[SEGMENT].to_numpy()
        bounds.append(first + 1 + np.flatnonzero(segments[1:] != segments[:-1]))
    return np.concatenate([*bounds, [group.end]])


def _with_padding(table: pa.Table, is_padding: np.ndarray) -> pa.Table:
    for name, blank in ((ID, -1), (SEGMENT, -1), ("inserted", False)):
        if name in table.column_names:
            values = np.where(is_padding, blank, table[name].to_numpy())
            table = table.set_column(table.column_names.index(name), name, pa.array(values))
    return table


def _as_runs(table: pa.Table) -> pa.Table:
    """Stores labels as runs. In full, a token's labels would take eight times its own bytes."""
    names = (SEGMENT, tables.SERIES_ID)
    labels = {name: pc.run_end_encode(blocks.column(table, name)) for name in names}
    return blocks.with_runs_of_ids(tables.with_columns(table, labels))
