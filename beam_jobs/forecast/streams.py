"""Sorts, splits and aligns rows that fit into memory, as the stages do with blocks."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pyarrow as pa

from beam_jobs.forecast.reading import PATH_SPLIT
from beam_jobs.work import blocks, keys, thresholds
from beam_jobs.work.blocks import ID, ORIGIN
from beam_jobs.work.run import Run
from beam_jobs.work.thresholds import ORDER_COLUMN
from transforms import exact, hashing, ordering, series, splits
from transforms.series import Beyond


@dataclass(frozen=True)
class Stream:
    """A split's positions."""

    ids: np.ndarray  # -1 in the padding of `align_series`
    starts_series: np.ndarray

    @property
    def rows(self) -> int:
        return int((self.ids >= 0).sum())

    @property
    def series(self) -> int:
        return int(self.starts_series.sum())


def arrange(run: Run, table: pa.Table) -> list[Stream]:
    """One stream for each split. `shuffle` is left out, since it changes no count."""
    key_columns = [blocks.column(table, PATH_SPLIT), *_series_keys(run, table)]
    ranks = [key for name in run.columns_named("order/") for key in keys.order_keys(table, name)]
    order = np.argsort(ordering.order_codes(keys.as_table(key_columns + ranks)), kind="stable")
    placing = [ID, PATH_SPLIT, *keys.series_columns(run), *run.columns_named("order/")]
    table = table.select(placing).take(order)
    changes = series.key_changes([key.take(order) for key in key_columns], len(order))
    breaks = changes.copy()
    if (gap := thresholds.max_gap(run.job, run.columns)) is not None:
        breaks[1:] |= exact.steps_exceed(exact.from_arrow(blocks.column(table, ORDER_COLUMN)), gap)
    ids, segments = blocks.column(table, ID).to_numpy(), np.cumsum(breaks)
    numbers = _split_numbers(run, table, changes)
    own_rows = (numbers == number for number in range(len(run.job.split_names)))
    return [_stream(run, ids[own], segments[own]) for own in own_rows]


def _series_keys(run: Run, table: pa.Table) -> list[pa.Array]:
    """Keys that are all numbers compare as numbers, so that 7 and 7.0 are one series."""
    result = [blocks.column(table, ORIGIN)] if run.has_origin else []
    for name in run.columns_named("key/"):
        text = blocks.column(table, name)
        encoded = text.dictionary_encode()
        pairs = exact.from_text(encoded.dictionary)
        if np.isnan(pairs[:, 0]).any():
            result.append(text)
        else:
            result += (pa.array(half).take(encoded.indices) for half in pairs.T)
    return result


def _split_numbers(run: Run, table: pa.Table, changes: np.ndarray) -> np.ndarray:
    rule = run.job.split
    if rule is None:
        return blocks.column(table, PATH_SPLIT).to_numpy()
    if rule.fractions is None:
        starts = thresholds.split_starts(run.job, run.columns)
        cuts, values = (keys.as_table(keys.order_keys(t, ORDER_COLUMN)) for t in (starts, table))
        ascending = np.argsort(ordering.order_codes(cuts))
        return np.append(0, ascending + 1)[ordering.range_numbers(values, cuts.take(ascending))]
    shares = list(map(Fraction, rule.fractions.values()))
    if rule.by == "time":
        return splits.by_rank(*series.ranks_and_lengths(changes, Beyond()), shares)
    if rule.by == "row":
        return splits.by_hash(hashing.mix(table[ID].to_numpy()), shares)
    hashes = np.zeros(table.num_rows, np.uint64)
    if run.has_origin:
        hashes = hashing.mix(hashing.mix(table[ORIGIN].to_numpy()))
    for name in run.columns_named("key/"):
        hashes = hashing.mix(hashes ^ hashing.hash_keys(blocks.column(table, name)))
    return splits.by_hash(hashes, shares)


def _stream(run: Run, ids: np.ndarray, segments: np.ndarray) -> Stream:
    opens = np.diff(segments, prepend=-1) != 0
    windows = run.job.windows
    if not len(ids) or not windows or not windows.align_series:
        return Stream(ids, opens)
    changes = np.append(False, opens[1:])
    places, length = series.aligned_places(changes, Beyond(), windows.time_depth)
    stream = Stream(np.full(length, -1), np.zeros(length, bool))
    stream.ids[places], stream.starts_series[places] = ids, opens
    return stream
