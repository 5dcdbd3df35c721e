"""Pads each series to a multiple of time_depth, so that all start on a window's first step."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import ID, SEGMENT, Block, cells
from beam_jobs.job.run import Run
from beam_jobs.pipeline.arrange import joints
from beam_jobs.pipeline.arrange.freeing import supersede
from beam_jobs.pipeline.arrange.joints import Joined
from beam_jobs.runtime.steps import Flow, Stage
from transforms.sequence import series
from transforms.sequence.series import Beyond, Ends

STAGE = "align"


class Align(Stage):
    def expand(self, streams: Flow) -> Flow:
        joined = self.spread(streams, functools.partial(joints.join_blocks, stage=STAGE))
        tasks = self.deal(self.gather(link_blocks, self.each(joined, survey)))
        return self.gather(supersede, self.each(tasks, pad), streams)


def survey(run: Run, joined: Joined) -> Iterator[tuple[Joined, Ends]]:
    yield joined, series.ends_of(_changes(run, joined))


def link_blocks(
    run: Run, surveys: Sequence[tuple[Joined, Ends]]
) -> Iterator[tuple[Joined, Beyond]]:
    ordered = sorted(surveys, key=lambda each: each[0].block.order)
    beyond = series.link([ends for _, ends in ordered])
    return zip((joined for joined, _ in ordered), beyond, strict=True)


def pad(run: Run, task: tuple[Joined, Beyond]) -> Iterator[Block]:
    assert run.job.windows
    joined, beyond = task
    block, depth = joined.block, run.job.windows.time_depth
    table = blocks.read_block(run, block)
    places, length = series.aligned_places(_changes(run, joined), beyond, depth)
    ids, is_inserted = blocks.column(table, ID).to_numpy(), cells.find_inserted(table)
    # Short series can swell a block many times over, so it is written in parts.
    step = max(block.rows, run.tuning.block_bytes * block.rows // block.size)
    for start in range(0, length, step):
        positions = np.arange(start, min(start + step, length))
        rows = np.searchsorted(places, positions, side="right") - 1  # padding copies the row before
        is_row, part = places[rows] == positions, table.take(rows)
        marks = {ID: np.where(is_row, ids[rows], -1), cells.INSERTED: is_row & is_inserted[rows]}
        for name in marks.keys() & part.column_names:
            part = part.set_column(part.schema.get_field_index(name), name, pa.array(marks[name]))
        yield blocks.write_block(run, STAGE, block.split, (*block.place, start), part)
    run.advance(STAGE, block.rows)


def _changes(run: Run, joined: Joined) -> np.ndarray:
    names = [SEGMENT] * run.has_segments
    return joints.changes(joints.read(run, joined, [ID, *names]), names, joined.previous is None)
