"""Fetches the rows at given positions of a stream, with their resets and their target rows."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import ID, SEGMENT, BlockReader, Streams
from beam_jobs.job.run import Run
from transforms.arrays.ranges import cover

ABSENT = -1
_OPEN_BLOCKS = 64


class Stream:
    """The blocks of one split, read as one long table."""

    def __init__(self, run: Run, streams: Streams, split: int) -> None:
        ordered, self._starts = streams.of_split(split), streams.starts(split)
        self._open = functools.lru_cache(_OPEN_BLOCKS)(lambda n: BlockReader(run, ordered[n]))
        self.length = int(self._starts[-1])

    def read(self, starts: np.ndarray, stops: np.ndarray) -> pa.Table:
        ranges = zip(starts.tolist(), stops.tolist(), strict=True)
        return blocks.to_table(page for bounds in ranges for page in self._pages(*bounds))

    def _pages(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        number = int(self._starts.searchsorted(start, side="right")) - 1
        while start < stop:
            first, end = self._starts[number : number + 2].tolist()
            yield from self._open(number).pages(start - first, min(stop, end) - first)
            start, number = end, number + 1


@dataclass(frozen=True)
class Cells:
    """A table of real rows, and for each cell the number of its row in there, or ABSENT."""

    table: pa.Table
    rows: np.ndarray
    target_rows: dict[int, np.ndarray]  # by shift
    starts_series: np.ndarray


def fetch_cells(run: Run, stream: Stream, positions: np.ndarray) -> Cells:
    """`positions` is flat, lane after lane, with -1 for padding; not all of it is padding."""
    is_real = positions >= 0
    real = positions[is_real]
    # A position past either end is clamped here and found to be absent below.
    distances = [0, *run.shifts, *([-1] if run.has_segments else [])]
    wanted = np.concatenate([np.clip(real + d, 0, stream.length - 1) for d in distances])
    starts, stops, found = cover(wanted)
    table = stream.read(starts, stops)
    rows_at = dict(zip(distances, np.split(found, len(distances)), strict=True))
    segments = blocks.column(table, SEGMENT).to_numpy() if run.has_segments else None

    def in_same_series(distance: int) -> np.ndarray:
        is_inside = (real + distance >= 0) & (real + distance < stream.length)
        if segments is None:
            return is_inside
        return is_inside & (segments[rows_at[distance]] == segments[rows_at[0]])

    is_row = blocks.column(table, ID).to_numpy() >= 0
    renumbered = None
    if not is_row.all():  # the padding of `align_series`
        table, renumbered = table.filter(is_row), np.where(is_row, np.cumsum(is_row) - 1, ABSENT)

    def spread(rows: np.ndarray, is_present: np.ndarray | np.bool_ = np.True_) -> np.ndarray:
        result = np.full(len(positions), ABSENT)
        result[is_real] = np.where(
            is_present, rows if renumbered is None else renumbered[rows], ABSENT
        )
        return result

    starts_series = np.zeros(len(positions), bool)
    starts_series[is_real] = ~in_same_series(-1)
    targets = {shift: spread(rows_at[shift], in_same_series(shift)) for shift in run.shifts}
    return Cells(table, spread(rows_at[0]), targets, starts_series)


def attach_targets(cells: Cells) -> pa.Table:
    """The cells' rows, each with the columns of its target rows, so that it can be shuffled."""
    table = own = cells.table.take(cells.rows)
    for shift, rows in cells.target_rows.items():
        later = cells.table.take(np.where(rows == ABSENT, cells.rows, rows))
        for name in own.column_names:
            table = table.append_column(f"+{shift}/{name}", later.column(name))
        table = table.append_column(f"+{shift}", pa.array(rows != ABSENT))
    return table


def fetch_attached(run: Run, stream: Stream, positions: np.ndarray) -> Cells:
    """`fetch_cells` for consecutive positions of a stream that `attach_targets` made."""
    wide = stream.read(positions[:1], positions[-1:] + 1)
    names = [name for name in wide.column_names if not name.startswith("+")]
    rows = np.arange(wide.num_rows)
    tables, targets = [wide.select(names)], {}
    for shift in run.shifts:
        is_present = blocks.column(wide, f"+{shift}").to_numpy(zero_copy_only=False)
        targets[shift] = np.where(is_present, rows + len(tables) * len(rows), ABSENT)
        tables.append(wide.select([f"+{shift}/{name}" for name in names]).rename_columns(names))
    return Cells(
        pa.concat_tables(tables).combine_chunks(), rows, targets, np.zeros(len(rows), bool)
    )
