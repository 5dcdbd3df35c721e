"""How many rows `sequence.every` inserts, judged by a sample of an input that is in no order.

Such a sample spans its series, so most of the steps that it skips are among the unread rows.
"""

import numpy as np

from beam_jobs.blocks import ID, Streams, keys
from beam_jobs.job.run import Run
from beam_jobs.pipeline.arrange import complete, joints

_LEAST_DISORDER = 0.1


def inserted_per_row(run: Run, ordered: Streams, factor: float) -> float | None:
    """None if the sample can be taken as it is: each series came forwards, or backwards."""
    rows, steps, rises, falls, series = 0, 0.0, 0, 0, keys.series_columns(run)
    for joined in joints.join_blocks(run, ordered, complete.STAGE):
        (survey,) = complete.survey(run, joined)
        if survey.skips.misfit:  # no unread row can mend that
            return None
        table = joints.read(run, joined, [ID, *series])
        moves = np.diff(table[ID])[~joints.changes(table, series, joined.previous is None)]
        rises, falls = rises + (moves > 0).sum(), falls + (moves < 0).sum()
        rows, steps = rows + joined.block.rows, steps + joined.block.rows + survey.skips.total
    if min(rises, falls) <= _LEAST_DISORDER * (rises + falls):
        return None
    return max(steps / (rows * factor) - 1, 0)
