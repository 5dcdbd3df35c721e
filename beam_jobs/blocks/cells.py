"""Fetches the rows at given positions of a stream, with their resets and their target rows."""

import bisect
import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import ID, SEGMENT, BlockReader, Streams
from beam_jobs.dataset.layouts.draft import ABSENT, Cells
from beam_jobs.inputs import feature_column
from beam_jobs.job.run import Run
from beam_jobs.transforms.arrays.ranges import cover

SERIES_ID = "series_id"  # the series' row in the dataset's table of keys
INSERTED = "inserted"  # by `sequence.every`; its id is -1, but unlike padding it is a row

_OPEN_BLOCKS = 64


def made_up_column(name: str) -> str:
    """True for each element of the feature that `fill: previous` put there."""
    return f"made_up/{name}"


def find_inserted(table: pa.Table) -> np.ndarray:
    if INSERTED not in table.column_names:
        return np.zeros(table.num_rows, bool)
    return blocks.column(table, INSERTED).to_numpy(zero_copy_only=False)


def find_made_up(run: Run, table: pa.Table, name: str) -> np.ndarray:
    """The rows in which a feature is no label: inserted, or filled by `mean` or `previous`."""
    found = find_inserted(table)
    feature = run.job.features.get(name)
    if feature is None or feature.fill not in ("mean", "previous"):
        return found
    is_null = blocks.elements(table, feature_column(name)).is_null()
    marks = is_null.to_numpy(zero_copy_only=False).reshape(table.num_rows, -1)
    if feature.fill == "previous":
        marks |= blocks.numbers(table, made_up_column(name))[0]
    return found | marks.any(axis=1)


class Stream:
    """The blocks of one split, read as one long table."""

    def __init__(self, run: Run, streams: Streams, split: int) -> None:
        ordered, self._starts = streams.of_split(split), streams.starts(split)
        self._open = functools.lru_cache(_OPEN_BLOCKS)(lambda n: BlockReader(run.work, ordered[n]))
        self._run = run
        self.length = int(self._starts[-1])

    def read(
        self, starts: np.ndarray, stops: np.ndarray, columns: list[str] | None = None
    ) -> pa.Table:
        ranges = zip(starts.tolist(), stops.tolist(), strict=True)
        pages = (page for bounds in ranges for page in self._pages(*bounds))
        return blocks.to_table(pages, columns)

    def series_around(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The start and the stop of the series at each of the ascending `positions`.

        Segments ascend along a stream, so this is a binary search among blocks and then in one.
        """
        if not self._run.has_segments:
            return np.zeros_like(positions), np.full_like(positions, self.length)

        @functools.cache
        def first_segment(number: int) -> int:
            return next(self._open(number).pages(0, 1))[SEGMENT][0].as_py()

        @functools.lru_cache(4)
        def segments(number: int) -> np.ndarray:
            pages = self._pages(*self._starts[number : number + 2].tolist())
            return blocks.column(blocks.to_table(pages, [SEGMENT]), SEGMENT).to_numpy()

        def start_of(segment: int) -> int:
            following = bisect.bisect_left(range(len(self._starts) - 1), segment, key=first_segment)
            number = max(following - 1, 0)
            return int(self._starts[number] + segments(number).searchsorted(segment))

        numbers = self._starts.searchsorted(positions, side="right") - 1
        found = map(lambda n, row: segments(n)[row], numbers, positions - self._starts[numbers])
        bounds = np.array([(start_of(each), start_of(each + 1)) for each in found], np.int64)
        return bounds[:, 0], bounds[:, 1]

    def _pages(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        number = int(self._starts.searchsorted(start, side="right")) - 1
        while start < stop:
            first, end = self._starts[number : number + 2].tolist()
            yield from self._open(number).pages(start - first, min(stop, end) - first)
            start, number = end, number + 1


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

    is_row = (blocks.column(table, ID).to_numpy() >= 0) | find_inserted(table)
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


def fetch_attached(run: Run, stream: Stream, positions: np.ndarray) -> Cells:
    """`fetch_cells` for consecutive positions of a stream whose rows carry their targets."""
    wide = stream.read(positions[:1], positions[-1:] + 1)
    names = [name for name in wide.column_names if not name.startswith("+")]
    rows = np.arange(wide.num_rows)
    tables, targets = [wide.select(names)], {}
    for shift in run.shifts:
        is_present = blocks.column(wide, f"+{shift}").to_numpy(zero_copy_only=False)
        targets[shift] = np.where(is_present, rows + len(tables) * len(rows), ABSENT)
        later = [f"+{shift}/{n}" if f"+{shift}/{n}" in wide.column_names else n for n in names]
        tables.append(wide.select(later).rename_columns(names))
    return Cells(
        pa.concat_tables(tables).combine_chunks(), rows, targets, np.zeros(len(rows), bool)
    )
