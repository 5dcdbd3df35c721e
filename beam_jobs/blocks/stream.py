"""A split's blocks as one long table, from which the rows at any positions can be read."""

import bisect
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_jobs import blocks, storage
from beam_jobs.blocks import ID, SEGMENT, Block, BlockReader, Streams
from beam_jobs.dataset.layouts.draft import ABSENT, Cells, numbers
from beam_jobs.job.work import WorkFolder
from beam_jobs.transforms.arrays.ranges import cover

_OPEN_BLOCKS = 64
_READS_AHEAD = 5


@dataclass(frozen=True)
class Stream:
    """The blocks of a split, or those of them that one task reads."""

    length: int  # of the whole split
    blocks: Sequence[Block]
    starts: np.ndarray  # the position of each block

    @classmethod
    def of(cls, streams: Streams, split: int) -> "Stream":
        starts = streams.starts(split)
        return cls(int(starts[-1]), streams.of_split(split), starts[:-1])

    def around(self, starts: np.ndarray, stops: np.ndarray, shifts: Sequence[int]) -> "Stream":
        """The blocks that `StreamReader.cells` needs for the positions in these ranges."""
        distances = np.array([0, -1, *(min(shift, self.length) for shift in shifts)])[:, None]
        firsts, lasts = (
            self.starts.searchsorted((ends + distances).clip(0, self.length - 1), "right") - 1
            for ends in (starts, stops - 1)
        )
        spans = set(zip(firsts.ravel().tolist(), lasts.ravel().tolist(), strict=True))
        needed = sorted({number for first, last in spans for number in range(first, last + 1)})
        return Stream(self.length, [self.blocks[n] for n in needed], self.starts[needed])


class StreamReader:
    """Reads the rows at any positions of a stream.

    `lane_stops` are the positions where a task's lanes end. It reads ahead as far as those.
    """

    def __init__(self, work: WorkFolder, stream: Stream, lane_stops: Iterable[int] = ()) -> None:
        # A local block is quick to open, and counts as memory for as long as it is mapped.
        self._open = functools.lru_cache(2 if storage.is_local(work.path) else _OPEN_BLOCKS)(
            lambda number: BlockReader(work, stream.blocks[number])
        )
        self._blocks, self._starts, self.length = stream.blocks, stream.starts, stream.length
        self._lanes: dict[int, pa.RecordBatch] = {}  # rows that were read ahead, by their start
        self._lane_stops = sorted(lane_stops)

    def read(
        self, starts: np.ndarray, stops: np.ndarray, columns: Sequence[str] | None = None
    ) -> pa.Table:
        """The rows in these ranges of positions, with one chunk for each column."""
        ranges = zip(starts.tolist(), stops.tolist(), strict=True)
        pages = self._lane_pages(ranges) if len(starts) > 1 else self._pages(*next(ranges))
        return blocks.to_table(pages if columns is None else (p.select(columns) for p in pages))

    def _lane_pages(self, ranges: Iterable[tuple[int, int]]) -> list[pa.RecordBatch]:
        """The rows of each lane's range, read ahead since reaching them costs more than copying."""
        earlier, self._lanes, pages = self._lanes, {}, []
        firsts = sorted(earlier)
        for start, stop in ranges:
            first = firsts[bisect.bisect(firsts, start) - 1] if firsts else start
            rows = earlier.pop(first, None)
            if rows is None or not first <= start < stop <= first + rows.num_rows:
                own = self._pages(start, self._stop_ahead(start, stop))
                # A copy, or each lane would keep a block mapped, with all its dictionaries.
                first, (rows,) = start, blocks.copied(blocks.to_table(own)).to_batches()
            self._lanes[first] = rows
            pages.append(rows[start - first : stop - first])
        return pages

    def _stop_ahead(self, start: int, stop: int) -> int:
        """Where reading ahead of a range ends. It stays within the lane, and opens no block."""
        lane, number = bisect.bisect_left(self._lane_stops, stop), self._number_at(stop - 1)
        if lane == len(self._lane_stops):
            return stop
        block_stop = int(self._starts[number]) + self._blocks[number].rows
        return min(start + _READS_AHEAD * (stop - start), self._lane_stops[lane], block_stop)

    def cells(self, positions: np.ndarray, shifts: Sequence[int]) -> Cells:
        """The rows at `positions`, and those that lie each of `shifts` later in the same series.

        `positions` is flat, lane after lane, with -1 for padding; not all of it is padding.
        """
        is_inside = positions >= 0
        inside = positions if is_inside.all() else positions[is_inside]
        are_attached = bool(shifts) and attached_name(shifts[0]) in self._names
        fetch = self._attached_cells if are_attached else self._cells_in_order
        found = fetch(inside, shifts)

        table, renumbered = found.table, None
        if (ids := numbers(table, ID)).min() < 0:  # padding within the stream is no row either
            is_row = (ids >= 0) | (numbers(table, "inserted") > 0)
            table = table.filter(is_row)
            renumbered = np.append(np.where(is_row, np.cumsum(is_row) - 1, ABSENT), ABSENT)

        def spread(values: np.ndarray, padding: int) -> np.ndarray:
            if inside is positions:
                return values
            padded = np.full(len(positions), padding, values.dtype)
            padded[is_inside] = values
            return padded

        def rows_of(rows: np.ndarray) -> np.ndarray:
            return spread(rows if renumbered is None else renumbered[rows], ABSENT)

        targets = {shift: rows_of(rows) for shift, rows in found.target_rows.items()}
        return Cells(table, rows_of(found.rows), targets, spread(found.starts_series, False))

    def _cells_in_order(self, positions: np.ndarray, shifts: Sequence[int]) -> Cells:
        has_segments = SEGMENT in self._names
        distances = list(dict.fromkeys([0, *shifts, *([-1] if has_segments else [])]))
        # A position past either end is clamped here, and found to be absent below.
        wanted = [(positions + min(d, self.length)).clip(0, self.length - 1) for d in distances]
        starts, stops, found = cover(np.concatenate(wanted))
        table = self.read(starts, stops)
        rows_at = dict(zip(distances, np.split(found, len(distances)), strict=True))
        segments = numbers(table, SEGMENT) if has_segments else None

        def in_same_series(distance: int) -> np.ndarray:
            reach = max(self.length - distance, 0)
            is_inside = positions > 0 if distance < 0 else positions < reach
            if segments is None:
                return is_inside
            return is_inside & (segments[rows_at[distance]] == segments[rows_at[0]])

        targets = {each: np.where(in_same_series(each), rows_at[each], ABSENT) for each in shifts}
        return Cells(table, rows_at[0], targets, ~in_same_series(-1))

    def _attached_cells(self, positions: np.ndarray, shifts: Sequence[int]) -> Cells:
        """The cells of a stream whose rows carry their targets, as `AttachTargets` leaves them."""
        starts, stops, rows = cover(positions)
        wide = self.read(starts, stops)
        names = [name for name in wide.column_names if not name.startswith("+")]
        tables, targets = [wide.select(names)], {}
        for shift in shifts:
            is_present = numbers(wide, attached_name(shift))[rows]
            targets[shift] = np.where(is_present, rows + len(tables) * wide.num_rows, ABSENT)
            later = [attached_name(shift, name) for name in names]
            chosen = [a if a in self._names else b for a, b in zip(later, names, strict=True)]
            tables.append(wide.select(chosen).rename_columns(names))
        table = pa.concat_tables(tables).combine_chunks()
        return Cells(table, rows, targets, np.zeros(len(rows), bool))

    def series_around(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The start and the stop of the series at each of the ascending `positions`.

        Segments ascend along a stream, so this is a binary search among blocks and then in one. It
        needs the whole stream.
        """
        if SEGMENT not in self._names:
            return np.zeros_like(positions), np.full_like(positions, self.length)

        @functools.cache
        def first_segment(number: int) -> int:
            return next(self._open(number).pages(0, 1))[SEGMENT][0].as_py()

        @functools.lru_cache(4)
        def segments(number: int) -> np.ndarray:
            pages = self._open(number).pages(0, self._blocks[number].rows)
            return numbers(blocks.to_table(pages, [SEGMENT]), SEGMENT)

        def start_of(segment: int) -> int:
            following = bisect.bisect_left(range(len(self._blocks)), segment, key=first_segment)
            number = max(following - 1, 0)
            return int(self._starts[number] + segments(number).searchsorted(segment))

        homes = self._starts.searchsorted(positions, side="right") - 1
        found = map(lambda n, row: segments(n)[row], homes, positions - self._starts[homes])
        bounds = np.array([(start_of(each), start_of(each + 1)) for each in found], np.int64)
        return bounds[:, 0], bounds[:, 1]

    @functools.cached_property
    def _names(self) -> set[str]:
        return set(next(self._open(0).pages(0, 1)).schema.names)

    def _number_at(self, position: int) -> int:
        return int(self._starts.searchsorted(position, side="right")) - 1

    def _pages(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        while start < stop:
            number = self._number_at(start)
            first = int(self._starts[number])
            if not first <= start < (end := first + self._blocks[number].rows):
                raise RuntimeError(f"The task was not given the block of position {start}.")
            yield from self._open(number).pages(start - first, min(stop, end) - first)
            start = end


def attached_name(shift: int, column: str = "") -> str:
    """The copy of a column of the row `shift` later; by default, whether there is that row."""
    return f"+{shift}/{column}"
