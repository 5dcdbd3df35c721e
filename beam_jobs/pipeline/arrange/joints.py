"""How each of the ordered rows follows the one before it.

These functions take a block's rows below one more, the row before the block, and give one value
for each row of the block. So the joint between two blocks needs no code of its own.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import blocks
from beam_jobs.blocks import ORIGIN, Block, BlockReader, Streams, cells, keys
from beam_jobs.job import thresholds
from beam_jobs.job.run import Run
from beam_jobs.transforms.arrays import exact
from beam_jobs.transforms.arrays.ranges import offsets


@dataclass(frozen=True)
class Joined:
    block: Block
    previous: Block | None  # in the same stream


def join_blocks(run: Run, streams: Streams, stage: str) -> Iterator[Joined]:
    run.work.expect(stage, sum(block.rows for block in streams.blocks))
    for previous, block in itertools.pairwise((None, *streams.blocks)):
        assert block
        yield Joined(block, previous if previous and previous.split == block.split else None)


def read(run: Run, joined: Joined, columns: Sequence[str]) -> pa.Table:
    """The block below the row before it."""
    own = BlockReader(run.work, joined.block).pages(0, joined.block.rows)
    return blocks.to_table([_row_before(run, joined), *own], columns)


def read_origins(run: Run, joined: Joined) -> tuple[np.ndarray, pa.Table]:
    """The rows at which the origin may change, and `read` of just those.

    Origins are stored by the run, and to spell them out would cost more than a token does.
    """
    block = joined.block
    if not run.has_origin:
        return np.zeros(1, np.int64), pa.table({ORIGIN: [0, 0]})
    pages = BlockReader(run.work, replace(block, first_id=None)).pages(0, block.rows)
    runs = [_as_runs(page[ORIGIN]) for page in pages]
    lengths = np.concatenate([np.diff(each.run_ends, prepend=0) for each in runs])
    origins = np.concatenate([each.values for each in runs])
    if block.first_id is not None:
        origins = np.where(origins < 0, block.earlier_origin, origins + block.first_id)
    table = pa.table({ORIGIN: np.append(_row_before(run, joined)[ORIGIN], origins)})
    return offsets(lengths)[:-1], table


def _as_runs(values: pa.Array) -> pa.RunEndEncodedArray:
    return values if isinstance(values, pa.RunEndEncodedArray) else pc.run_end_encode(values)


def _row_before(run: Run, joined: Joined) -> pa.RecordBatch:
    """For a stream's first block, any row stands in."""
    before = joined.previous or joined.block
    return next(BlockReader(run.work, before).pages(before.rows - 1, before.rows))


def changes(table: pa.Table, columns: Sequence[str], opens_stream: bool) -> np.ndarray:
    """True where a row differs from the one before it in any of `columns`."""
    found = np.zeros(table.num_rows - 1, bool)
    found[0] = opens_stream
    for name in columns:
        for key in keys.order_keys(table, name):
            found |= pc.not_equal(key[1:], key[:-1]).to_numpy(zero_copy_only=False)
    return found


def moments(run: Run, table: pa.Table) -> np.ndarray:
    """The exact values along which `max_gap` and `every` are measured."""
    first, *clock = (
        exact.from_arrow(blocks.column(table, column.name))
        for column in thresholds.time_columns(run.columns)
    )
    return exact.add(first, thresholds.since_midnight(clock[0])) if clock else first


def slack(run: Run, values: np.ndarray) -> np.ndarray:
    return exact.rounding(values, thresholds.time_columns(run.columns)[0].is_float32)


def gaps(run: Run, table: pa.Table) -> np.ndarray:
    """True after each step beyond `max_gap`."""
    gap = thresholds.max_gap(run.job, run.columns)
    if gap is None:
        return np.zeros(table.num_rows - 1, bool)
    values = moments(run, table)
    errors, is_real = slack(run, values), ~cells.find_inserted(table)
    return (exact.steps(values) > gap + errors[:-1] + errors[1:]) & is_real[:-1] & is_real[1:]
