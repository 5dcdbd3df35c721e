"""Sorts, splits and aligns rows that fit into memory, as the stages do with blocks."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import ID, keys
from beam_jobs.job.run import Run
from beam_jobs.pipeline.arrange import splitting
from beam_jobs.tools.preview.reading import PATH_SPLIT
from transforms.sequence import ordering, series
from transforms.sequence.series import Beyond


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
    numeric = [keys.are_numbers(table[name]) for name in run.columns_named("key/")]
    key_columns = [blocks.column(table, PATH_SPLIT), *keys.series_keys(run, table, numeric)]
    ranks = [key for name in run.columns_named("order/") for key in keys.order_keys(table, name)]
    order = np.argsort(ordering.order_codes(keys.as_table(key_columns + ranks)), kind="stable")
    placing = [ID, PATH_SPLIT, *keys.series_columns(run), *run.columns_named("order/")]
    table = table.select(placing).take(order)
    changes = series.key_changes([key.take(order) for key in key_columns], len(order))
    ids = blocks.column(table, ID).to_numpy()
    segments = np.cumsum(splitting.breaks(run, table, changes))
    numbers = blocks.column(table, PATH_SPLIT).to_numpy()
    if run.job.split:
        numbers = splitting.split_numbers(run, table, changes, Beyond())
    own_rows = (numbers == number for number in range(len(run.job.split_names)))
    return [_stream(run, ids[own], segments[own]) for own in own_rows]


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
