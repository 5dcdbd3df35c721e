"""Where ordered rows break into series, and which split each goes to."""

from fractions import Fraction

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import ID, ORIGIN, keys
from beam_jobs.job import thresholds
from beam_jobs.job.run import Run
from beam_jobs.job.thresholds import ORDER_COLUMN
from transforms.arrays import exact, hashing
from transforms.sequence import ordering, series, splits
from transforms.sequence.series import Beyond


def order_values(table: pa.Table) -> np.ndarray:
    return exact.from_arrow(blocks.column(table, ORDER_COLUMN))


def breaks(run: Run, table: pa.Table, changes: np.ndarray) -> np.ndarray:
    """True where the series' key `changes`, and after each step beyond `max_gap`."""
    gap = thresholds.max_gap(run.job, run.columns)
    if gap is None:
        return changes
    return changes | np.append(False, exact.steps_exceed(order_values(table), gap))


def split_numbers(run: Run, table: pa.Table, changes: np.ndarray, beyond: Beyond) -> np.ndarray:
    """For a job that has a `split` section."""
    rule = run.job.split
    assert rule
    if (starts := thresholds.split_starts(run.job, run.columns)) is not None:
        cuts, values = (keys.as_table(keys.order_keys(t, ORDER_COLUMN)) for t in (starts, table))
        by_value = np.argsort(ordering.order_codes(cuts))
        return np.append(0, by_value + 1)[ordering.range_numbers(values, cuts.take(by_value))]
    fractions = [Fraction(share) for share in (rule.fractions or {}).values()]
    if rule.by == "time":
        return splits.by_rank(*series.ranks_and_lengths(changes, beyond), fractions)
    if rule.by == "row":
        return splits.by_hash(hashing.mix(blocks.column(table, ID).to_numpy()), fractions)
    hashes = np.zeros(table.num_rows, np.uint64)
    for name in keys.series_columns(run):
        key = blocks.column(table, name)
        own = hashing.mix(key.to_numpy()) if name == ORIGIN else hashing.hash_keys(key)
        hashes = hashing.mix(hashes ^ own)
    return splits.by_hash(hashes, fractions)
