"""Pads each series to a multiple of time_depth, so that all start on a window's first step."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import ID, SEGMENT, Block, Streams, cells
from beam_jobs.job.run import Run
from beam_jobs.pipeline.arrange.rewrite import Placed
from beam_jobs.transforms.sequence import series

STAGE = "align"


def pad(run: Run, placed: Placed, streams: Streams) -> Iterator[Block]:
    block, first = placed
    table, stream = blocks.read_block(run.work, block), cells.Stream(run, streams, block.split)
    segments = table[SEGMENT].to_numpy() if run.has_segments else np.zeros(1)
    (start, _), (_, stop) = stream.series_around(np.array([first, first + block.rows - 1]))
    bounds = np.r_[start - first, np.flatnonzero(np.diff(segments)) + 1, stop - first]
    places, length = series.aligned_places(bounds, block.rows, run.alignment)
    ids, is_inserted = table[ID].to_numpy(), cells.find_inserted(table)
    # Short series can swell a block many times over, so it is written in parts.
    step = max(block.rows, run.tuning.block_bytes * block.rows // block.size)
    for start in range(0, length, step):
        positions = np.arange(start, min(start + step, length))
        rows = np.searchsorted(places, positions, side="right") - 1  # padding copies the row before
        is_row, part = places[rows] == positions, table.take(rows)
        marks = {ID: np.where(is_row, ids[rows], -1), cells.INSERTED: is_row & is_inserted[rows]}
        for name in marks.keys() & part.column_names:
            part = part.set_column(part.schema.get_field_index(name), name, pa.array(marks[name]))
        yield blocks.write_block(run.work, STAGE, block.split, (*block.place, start), part)
    run.work.advance(STAGE, block.rows)
