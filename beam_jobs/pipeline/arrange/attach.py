"""Copies each row's targets beside it, before a shuffle parts them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import SEGMENT, Block, Streams, cells
from beam_jobs.blocks.cells import ABSENT, INSERTED
from beam_jobs.job.run import Run
from beam_jobs.pipeline.arrange.rewrite import Placed

STAGE = "attach"


def attach(run: Run, placed: Placed, streams: Streams) -> Iterator[Block]:
    """In the columns that `cells.fetch_attached` reads."""
    block, first = placed
    stream = cells.Stream(run, streams, block.split)
    fetched = cells.fetch_cells(run, stream, np.arange(first, first + block.rows))
    around = fetched.table.drop_columns([SEGMENT] if run.has_segments else [])
    table = around.take(fetched.rows)
    for shift, rows in fetched.target_rows.items():
        later, features = np.where(rows == ABSENT, fetched.rows, rows), run.features_ahead(shift)
        for name in around.column_names:
            if name == INSERTED or name.partition("/")[2] in features:
                table = table.append_column(f"+{shift}/{name}", around[name].take(later))
        table = table.append_column(f"+{shift}", pa.array(rows != ABSENT))
    run.work.advance(STAGE, block.rows)
    yield blocks.write_block(run.work, STAGE, block.split, (first,), table)
