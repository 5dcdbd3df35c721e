"""How many rows `sequence.every` inserts, judged by a sample of an input that is in no order.

Such a sample spans its series, so most of the steps that it skips are among the unread rows.
"""

import numpy as np

from beam_jobs import blocks
from beam_jobs.blocks import ID, Streams
from beam_jobs.job import thresholds
from beam_jobs.job.run import Run
from beam_jobs.transforms.rows import operation, tables

_LEAST_DISORDER = 0.1


def inserted_per_row(run: Run, ordered: Streams, factor: float) -> float | None:
    """None if the sample can be taken as it is: each series came forwards, or backwards."""
    parts = [(blocks.read_block(run.work, block), block.split) for block in ordered.blocks]
    table = tables.concat([operation.in_split(part, split, len(part)) for part, split in parts])
    series = thresholds.series_of(run.job, run.columns)
    grid = thresholds.grid_of(run.job, run.columns)
    steps, is_whole = grid.count_between(series.times_from(table, None))
    breaks = series.breaks(table, None)
    steps[breaks], is_whole[breaks] = 1, True
    if not is_whole.all() or (steps < 1).any():  # no unread row can mend that
        return None
    moves = np.delete(np.diff(tables.values(table, ID)), series.firsts(table)[1:] - 1)
    if min((moves > 0).sum(), (moves < 0).sum()) <= _LEAST_DISORDER * len(moves):
        return None
    return float(max(steps.sum() / (table.num_rows * factor) - 1, 0))
