"""Which rows of a split give a sample, and which rows each sample holds.

Rows are stored in spans: consecutive rows of one series. The spans of a series may lie in several
records, splits and days. `SeriesSpans` lays them end to end, so that a sample is a range of
positions.
"""

import functools
from dataclasses import dataclass

import numpy as np

from beam_jobs.transforms.arrays.ranges import offsets

_INDEXED_FROM = 1024  # positions at once; fewer would not repay making the index


@dataclass(frozen=True)
class Cut:
    """The sizes of a sample. Its own row is the first of its future, or else its last."""

    context: int
    horizon: int = 0
    shift: int = 1
    stride: int = 1
    edges: str = "drop"
    across_series: bool = False

    @property
    def lag(self) -> int:
        """Rows from the context's last row to the sample's own row."""
        return self.shift if self.horizon else 0

    @property
    def ahead(self) -> int:
        """Rows from a sample's own row to its last."""
        return max(self.horizon - 1, 0)

    @property
    def reaches_back(self) -> bool:
        return self.horizon > 0 and not self.across_series

    @property
    def rows_needed(self) -> int:
        """The length of the shortest series that gives a sample by itself."""
        return sum(self._needs())

    def _needs(self) -> tuple[int, int]:
        """Rows that must be there before a sample's own row, and from it on."""
        if self.edges == "drop":
            return self.lag + self.context - 1, self.ahead + 1
        return self.lag if self.edges == "repeat" else 0, 1

    def candidates(self, lengths: np.ndarray, earlier: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For series of `lengths`, with `earlier` rows: each one's first sample's row, and count.

        >>> [x.tolist() for x in Cut(3, horizon=2).candidates(np.array([6, 6]), np.array([0, 9]))]
        [[3, 0], [2, 5]]
        """
        before, after = self._needs()
        firsts = np.maximum(before - earlier, 0)
        return firsts, np.maximum((lengths - after - firsts) // self.stride + 1, 0)


class SeriesSpans:
    """Spans laid end to end, so that each unbroken series is one range of positions.

    The spans of a series have one number in `segments`, and are given in the order of time. `ages`
    is 0 for a span of the split itself, 1 for one of the split before it, and so on.

    >>> series = SeriesSpans(np.array([2, 3, 4]), np.array([7, 8, 7]), np.array([1, 0, 0]))
    >>> series.spans.tolist(), series.starts.tolist(), series.lengths.tolist()
    ([0, 2, 1], [0, 6, 9], [4, 3])
    """

    def __init__(self, rows: np.ndarray, segments: np.ndarray, ages: np.ndarray) -> None:
        self.ages = ages
        self.spans = np.argsort(segments, kind="stable")  # in the order of their positions
        self.bounds = offsets(rows[self.spans])  # the first position of each, and then the end
        self.opens = np.diff(segments[self.spans], prepend=-1) != 0  # whether it starts a series
        self.starts = self.bounds[np.append(self.opens, True)]  # of each series, and then the end
        own = offsets(np.where(self.ages == 0, rows, 0)[self.spans])
        self.lengths = np.diff(own[np.append(self.opens, True)])  # within the split

    def places(self, positions: np.ndarray) -> np.ndarray:
        """The place in `spans` of the span that holds each position."""
        stops = self.bounds[1:]
        if len(positions) < _INDEXED_FROM:
            return stops.searchsorted(positions, "right")
        bits, index = self._index
        places = index[positions >> bits]
        places += stops[places] <= positions
        if len(rest := (stops[places] <= positions).nonzero()[0]):
            places[rest] = stops.searchsorted(positions[rest], "right")
        return places

    @functools.cached_property
    def _index(self) -> tuple[int, np.ndarray]:
        """The place of every 2**bits-th position. It spares most positions a binary search."""
        bits = max(int(self.bounds[-1] // len(self.spans)).bit_length() - 1, 0)
        return bits, self.bounds[1:].searchsorted(np.arange(0, self.bounds[-1], 1 << bits), "right")

    def starts_split(self) -> np.ndarray:
        """For each place in `spans`, whether its series starts there or enters another split."""
        return self.opens | (np.diff(self.ages[self.spans], prepend=0) != 0)

    def split_stops(self) -> np.ndarray:
        """For each place in `spans`, the position at which its series leaves its split."""
        is_first = self.starts_split()
        return self.bounds[np.append(is_first, True)][is_first.cumsum()]


class Sampler:
    """The samples of a split, in the order in which their rows are stored.

    With `is_new`, a flag for each span, it has only the samples whose last row is in such a span.
    """

    def __init__(self, cut: Cut, series: SeriesSpans, is_new: np.ndarray | None = None) -> None:
        self.cut, self._starts, self.lengths = cut, series.starts, series.lengths
        if cut.across_series and len(series.lengths):
            self._starts, self.lengths = series.starts[[0, -1]], series.starts[-1:]
        reach = np.diff(self._starts) - self.lengths
        firsts, self._counts = cut.candidates(self.lengths, reach)
        self._firsts = self._starts[:-1] + reach + firsts

        # Each sample is counted under the span of its own row, or of its last.
        ahead = 0 if is_new is None else cut.ahead
        owners = (
            np.zeros(len(series.spans), int) if cut.across_series else series.opens.cumsum() - 1
        )
        earlier = self._count_before(series.bounds[:-1] - ahead, owners)
        counts = np.diff(offsets(self._counts)[owners] + earlier, append=self._counts.sum())
        places = np.empty_like(series.spans)
        places[series.spans] = np.arange(len(places))
        counts = counts[places] if is_new is None else counts[places] * is_new
        self.before = offsets(counts)  # the samples of the spans that are stored before each
        self._owners = owners[places]
        self._origins = (
            self._firsts[self._owners] + (earlier[places] - self.before[:-1]) * cut.stride
        )

    def __len__(self) -> int:
        return int(self.before[-1])

    @property
    def too_short(self) -> int:
        """How many series have rows in the split, but give no sample."""
        return int(((self._counts == 0) & (self.lengths > 0)).sum())

    @property
    def rows_after_last(self) -> int:
        """How many rows follow the last sample of their series, or are in a series without one."""
        ends = self._firsts + (self._counts - 1) * self.cut.stride + self.cut.ahead + 1
        return int(np.where(self._counts, (self._starts[1:] - ends).clip(0), self.lengths).sum())

    def locate(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Each sample's span, the position of its own row, and its series' start and stop."""
        spans = self.before[1:].searchsorted(indices, "right")
        owners, positions = self._owners[spans], self._origins[spans] + indices * self.cut.stride
        return spans, positions, self._starts[owners], self._starts[1:][owners]

    def _count_before(self, positions: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """How many samples of the series `owners` have their own row before `positions`."""
        steps = -((self._firsts[owners] - positions) // self.cut.stride)
        return steps.clip(0, self._counts[owners])
