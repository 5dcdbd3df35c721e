"""Which split each of a block's ordered rows goes to."""

from fractions import Fraction

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import ORIGIN, Block, keys
from beam_jobs.job import thresholds
from beam_jobs.job.run import Run
from beam_jobs.pipeline.arrange import joints
from beam_jobs.transforms.arrays import exact, hashing
from beam_jobs.transforms.sequence import ordering, splits


def cut(
    run: Run, block: Block, firsts: pa.Table, outer: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Ascending rows, which may lie outside the block, and the split from each of them on.

    `firsts` has the `start` and the key of each of the block's series. The first of those starts,
    and the last one stops, at `outer`.
    """
    rule, starts = run.job.split, firsts["start"].to_numpy()
    if rule is None:
        return np.zeros(1, np.int64), np.array([block.split])
    fractions = [Fraction(share) for share in (rule.fractions or {}).values()]
    if rule.by == "series":
        return starts, splits.by_hash(_hash_series(run, firsts), fractions)
    if rule.by == "time" and fractions:
        return splits.by_share(np.r_[outer[0], starts[1:], outer[1]], fractions)
    if rule.by == "row":
        lots = blocks.read_block(run.work, block, [keys.lot_column(run)]).column(0).to_numpy()
        numbers = splits.by_hash(hashing.mix(lots), fractions)
    else:
        numbers = _by_starts(run, block)
    cuts = np.flatnonzero(np.diff(numbers, prepend=-1))
    return cuts, numbers[cuts]


def _hash_series(run: Run, firsts: pa.Table) -> np.ndarray:
    hashes = np.zeros(firsts.num_rows, np.uint64)
    for name in keys.series_columns(run):
        key = blocks.column(firsts, name)
        own = hashing.mix(key.to_numpy()) if name == ORIGIN else hashing.hash_keys(key)
        hashes = hashing.mix(hashes ^ own)
    return hashes


def _by_starts(run: Run, block: Block) -> np.ndarray:
    starts = thresholds.split_starts(run.job, run.columns)
    assert starts is not None
    table = blocks.read_block(run.work, block, run.columns_named("order/"))
    (name,) = starts.column_names
    if starts[name].type == exact.TYPE:
        table = pa.table({name: exact.to_arrow(joints.moments(run, table))})
    cuts, values = (keys.as_table(keys.order_keys(each, name)) for each in (starts, table))
    by_value = np.argsort(ordering.order_codes(cuts))
    return np.append(0, by_value + 1)[ordering.range_numbers(values, cuts.take(by_value))]
